package vport

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"eoib/ib"
	"eoib/internal/drop"
	"eoib/internal/fabric"
)

// resetEvery paces the resets of a QP that keeps failing.
const resetEvery = 50 * time.Millisecond

// mendedQP hides a QP's faults from its loop: it counts what they cost, resets the
// QP, and follows the port's binding. It meets dataplane.QP.
type mendedQP struct {
	fabric.QP
	port   *atomic.Pointer[binding]
	drops  *drop.Counters
	log    *zap.Logger
	bound  *binding
	broken bool
	reset  time.Time

	// Sends, from the oldest: those that a reset ended, those that the QP has, and
	// those that were never posted.
	forgotten, unreaped, skipped int
}

func (q *mendedQP) fail(err error) {
	if err != nil && !q.broken {
		q.broken = true
		q.log.Warn("resetting a queue pair", zap.Uint32("qpn", uint32(q.Number())), zap.Error(err))
	}
}

// obstacle returns why nothing can be sent now.
func (q *mendedQP) obstacle() drop.Reason {
	switch wanted := q.port.Load(); {
	case wanted.closed:
		return drop.PortDown
	case q.broken || wanted != q.bound:
		return drop.SendError
	}
	return drop.None
}

func (q *mendedQP) Post(sends []ib.Send) {
	if reason := q.obstacle(); reason != drop.None {
		q.drops.Add(reason, len(sends))
		q.skipped += len(sends)
		return
	}
	q.unreaped += len(sends)
	q.fail(q.QP.Post(sends))
}

func (q *mendedQP) Reap() (n int) {
	if q.unreaped > 0 && !q.broken {
		var err error
		n, err = q.QP.Reap()
		q.unreaped -= n
		q.fail(err)
	}
	if q.unreaped == 0 {
		q.forgotten, q.skipped = q.forgotten+q.skipped, 0
	}
	n, q.forgotten = n+q.forgotten, 0
	return n
}

// Receive is where the QP is reset, since only here is no payload on loan.
func (q *mendedQP) Receive(into []ib.Received) int {
	wanted := q.port.Load()
	if !wanted.closed && (q.broken || wanted != q.bound) {
		q.mend(wanted)
	}
	if q.broken {
		return 0
	}
	n, err := q.QP.Receive(into)
	if q.fail(err); wanted.closed {
		q.drops.Add(drop.PortDown, n)
		return 0
	}
	return n
}

func (q *mendedQP) mend(wanted *binding) {
	if q.broken && time.Since(q.reset) < resetEvery {
		return
	}
	q.reset = time.Now()
	if err := q.Reset(wanted.index); err != nil {
		q.fail(err)
		return
	}
	q.drops.Add(drop.SendError, q.unreaped)
	q.forgotten, q.unreaped, q.skipped = q.forgotten+q.unreaped+q.skipped, 0, 0
	q.bound, q.broken = wanted, false
}

func (q *mendedQP) Arm(sends bool) int {
	if q.obstacle() == drop.None {
		if q.fail(q.QP.Arm(sends)); !q.broken {
			return q.FD()
		}
	}
	return -1
}

func (q *mendedQP) Disarm(signalled bool) { q.fail(q.QP.Disarm(signalled)) }
