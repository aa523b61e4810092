package gateway

import (
	"time"

	"eoib/internal/dataplane"
)

// catchUpSteps is enough to read both control QPs when they are full. It bounds the wait,
// which a flood of control packets would otherwise keep up.
const catchUpSteps = 2 * controlDepth / 64

// leaseKeeper renews the engines' lease. A gateway that was paused for long enough may have
// lost hosts to another, so it first reads all that they have told it.
type leaseKeeper struct {
	dataplane.Lease
	stepsLeft int // to catch up in; 0 while the lease holds
}

// step follows each step of the control loop. idle says that the step had no packets, and
// until is the machine's ForwardUntil. step reports whether the lease has just been restored.
func (l *leaseKeeper) step(now time.Duration, idle bool, until time.Duration) (restored bool) {
	switch {
	case l.stepsLeft == 0 && now >= l.Until:
		l.stepsLeft = catchUpSteps // this step's packets may be from before the pause
		return false
	case l.stepsLeft > 1 && !idle:
		l.stepsLeft--
		return false
	case l.stepsLeft > 0:
		l.stepsLeft, restored = 0, true
		l.Lapses++
	}
	l.Until = until
	return restored
}

func (l *leaseKeeper) isCatchingUp() bool { return l.stepsLeft > 0 }
