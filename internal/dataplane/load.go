package dataplane

import "time"

const (
	// loadWindow is how long the load is watched before it is judged.
	loadWindow = 20 * time.Millisecond
	// floodLasts is how long an engine counts as flooded after it last was.
	floodLasts = 250 * time.Millisecond
	// An engine should sleep for one part in leastSleep of the time, and is flooded once it is
	// mostOwed behind with that. The slack is for several TCP streams, which keep it awake in spells.
	leastSleep = 20
	mostOwed   = 10 * time.Millisecond
	// It also is by more than floodRate packets a second, if their mean length is below floodLen.
	floodRate = 50_000
	floodLen  = 4 << 10

	// A wake-up costs about as much as a large frame. So while more than bulkRate bytes a second
	// pass, an engine that runs out of work pauses for bulkPause and lets frames gather, as an
	// adapter moderates its interrupts. The kernel's timer slack adds up to 50 µs.
	bulkRate  = 2_000_000_000 / 8
	bulkPause = 60 * time.Microsecond
)

// load is what an engine has done since the start of a window, and how it was judged before.
type load struct {
	start, slept   time.Duration
	packets, bytes int // a large frame is one packet

	owed         time.Duration // of sleep
	floodedUntil time.Duration
	bulk         bool
}

func (l *load) add(length int) {
	l.packets++
	l.bytes += length
}

// judge starts a new window when it is time.
func (l *load) judge(now time.Duration) {
	length := now - l.start
	if length < loadWindow {
		return
	}
	l.owed = min(max(l.owed+length/leastSleep-l.slept, 0), mostOwed)
	manySmall := time.Duration(l.packets)*(time.Second/floodRate) > length && l.bytes < l.packets*floodLen
	if manySmall || l.owed == mostOwed {
		l.floodedUntil = now + floodLasts
	}
	l.bulk = time.Duration(l.bytes)*(time.Second/bulkRate) > length
	l.start, l.slept, l.packets, l.bytes = now, 0, 0, 0
}

func (l *load) isFlooded(now time.Duration) bool { return now < l.floodedUntil }
