package dataplane

import "time"

const (
	// loadWindow is how long the load is watched before it is judged.
	loadWindow = 20 * time.Millisecond
	// floodLasts is how long an engine counts as flooded after it last was.
	floodLasts = 250 * time.Millisecond
	// An engine is flooded if it sleeps for less than one part in leastSleep of the time. It also
	// is by more than floodRate packets a second, if their mean length is below floodLen.
	leastSleep = 20
	floodRate  = 50_000
	floodLen   = 4 << 10

	// A wake-up costs about as much as a large frame. So while more than bulkRate bytes a second
	// pass, an engine that runs out of work pauses for bulkPause and lets frames gather, as an
	// adapter moderates its interrupts. The kernel's timer slack adds up to 50 µs.
	bulkRate  = 2_000_000_000 / 8
	bulkPause = 60 * time.Microsecond
)

// load is what an engine has done since the start of a window.
type load struct {
	start, slept   time.Duration
	packets, bytes int // a large frame is one packet
	floodedUntil   time.Duration
	bulk           bool // as of the last window
}

func (l *load) add(length int) {
	l.packets++
	l.bytes += length
}

// isFlooded also starts a new window when it is time.
func (l *load) isFlooded(now time.Duration) bool {
	if length := now - l.start; length >= loadWindow {
		manySmall := time.Duration(l.packets)*(time.Second/floodRate) > length && l.bytes < l.packets*floodLen
		if manySmall || l.slept < length/leastSleep {
			l.floodedUntil = now + floodLasts
		}
		*l = load{start: now, floodedUntil: l.floodedUntil, bulk: time.Duration(l.bytes)*(time.Second/bulkRate) > length}
	}
	return now < l.floodedUntil
}
