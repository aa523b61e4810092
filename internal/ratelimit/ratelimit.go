// Package ratelimit is a token bucket that takes no lock and reads no clock, so
// that the forwarding threads and the protocol's state machines can both use it.
package ratelimit

import (
	"sync/atomic"
	"time"
)

// Limiter holds events to a rate. Several goroutines may share one, and none waits.
// The zero value allows everything.
type Limiter struct {
	interval atomic.Int64 // between events
	// fullAt is when the bucket will be full again. Each event puts it off by one interval.
	fullAt atomic.Int64
}

// SetRate allows perSecond events a second, or any number if that is 0.
func (l *Limiter) SetRate(perSecond uint32) {
	var interval time.Duration
	if perSecond > 0 {
		interval = time.Second / time.Duration(perSecond)
	}
	l.interval.Store(int64(interval))
}

// Allow reports whether one more event may pass. The bucket holds as many as the
// rate allows in the time burst.
func (l *Limiter) Allow(now, burst time.Duration) bool {
	interval := l.interval.Load()
	for interval > 0 {
		fullAt := l.fullAt.Load()
		if fullAt > int64(now+burst) {
			return false
		}
		if l.fullAt.CompareAndSwap(fullAt, max(fullAt, int64(now))+interval) {
			break
		}
	}
	return true
}
