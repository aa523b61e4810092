package dataplane

import (
	"testing"
	"time"
)

func TestWhatCountsAsAFlood(t *testing.T) {
	const packetsAtLimit = int(floodRate * loadWindow / time.Second)
	for name, c := range map[string]struct {
		packets, length int
		slept           time.Duration
		want            bool
	}{
		"idle":               {0, 0, loadWindow, false},
		"some small frames":  {packetsAtLimit, 64, loadWindow / 2, false},
		"many small frames":  {packetsAtLimit + 1, 1500, loadWindow / 2, true},
		"many large frames":  {2 * packetsAtLimit, 32 << 10, loadWindow / 2, false},
		"no time for a rest": {10, 64 << 10, loadWindow / 25, true},
	} {
		l := load{slept: c.slept}
		for range c.packets {
			l.add(c.length)
		}
		if l.isFlooded(loadWindow-1) || l.isFlooded(loadWindow) != c.want {
			t.Errorf("%s: want flooded to be %v, from the end of the window", name, c.want)
		}
		l.slept = floodLasts
		if l.isFlooded(loadWindow+floodLasts-1) != c.want || l.isFlooded(loadWindow+floodLasts) {
			t.Errorf("%s: a flood must count for %v after its end", name, floodLasts)
		}
	}
}

func TestBulkIsJudgedByTheLastWindow(t *testing.T) {
	const bytesAtLimit = int(bulkRate * loadWindow / time.Second)
	var l load
	for i, bytes := range []int{bytesAtLimit, bytesAtLimit + 1, 0} {
		l.add(bytes)
		l.isFlooded(time.Duration(i+1) * loadWindow)
		if l.bulk != (bytes > bytesAtLimit) {
			t.Errorf("%d bytes in a window count as bulk: %v", bytes, l.bulk)
		}
	}
}
