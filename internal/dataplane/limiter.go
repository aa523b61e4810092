package dataplane

import (
	"sync/atomic"
	"time"
)

// Limiter holds frames to a rate. Several engines may share one, and none waits.
// The zero value allows everything.
type Limiter struct {
	interval atomic.Int64 // between frames
	paidTo   atomic.Int64
}

// SetRate allows perSecond frames a second, or any number if that is 0.
func (l *Limiter) SetRate(perSecond uint32) {
	var interval time.Duration
	if perSecond > 0 {
		interval = time.Second / time.Duration(perSecond)
	}
	l.interval.Store(int64(interval))
}

// Allow reports whether one more frame may pass, where as many as the rate allows
// in burst may come at once.
func (l *Limiter) Allow(now, burst time.Duration) bool {
	interval := l.interval.Load()
	for interval > 0 {
		paidTo := l.paidTo.Load()
		if paidTo > int64(now+burst) {
			return false
		}
		if l.paidTo.CompareAndSwap(paidTo, max(paidTo, int64(now))+interval) {
			break
		}
	}
	return true
}
