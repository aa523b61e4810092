package mcast

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"eoib/ib"
)

// A request that is lost just as the subnet manager returns costs its timeout
// and then the longest pause, which together stay well under ten seconds.
const (
	requestTimeout = 3 * time.Second
	verifyPeriod   = 3500 * time.Millisecond
	firstBackoff   = 100 * time.Millisecond
	maxBackoff     = 4 * time.Second
	// maxLeaves is some ten minutes' worth. It bounds the workers that pile up
	// while the SA is away; the lock file stays, for the next Run to find.
	maxLeaves = 160
)

// worker makes all the requests for one group, one at a time.
type worker struct {
	keeper *Keeper
	entry  *entry
	lock   *groupLock
	// owesLeave is set before a join, since one that timed out may have worked.
	owesLeave bool
	settled   bool // joined under the lock, so it is enough to verify
	failures  int  // in a row
}

// run returns once the group is unwanted and left, or leaving has ended.
func (w *worker) run(joining, leaving context.Context) {
	defer w.lock.close()
	for leaving.Err() == nil {
		want, wanted, done := w.orders(joining.Err() != nil)
		if done {
			return
		}
		var err error
		if wanted {
			err = w.keep(joining, want)
		} else if err = w.leave(leaving, want); err == nil {
			continue
		}
		pause := verifyPeriod
		if err == nil {
			w.failures = 0
		} else {
			pause = min(firstBackoff<<min(w.failures, 8), maxBackoff)
			w.failures++
		}
		// Jitter keeps a cluster from asking in step after a restart.
		select {
		case <-time.After(pause - rand.N(pause/3)):
		case <-w.entry.wake:
			w.failures = 0
		case <-leaving.Done():
		}
	}
}

// orders says what to do next, and retires the entry if that is nothing.
func (w *worker) orders(stopping bool) (want ib.Group, wanted, done bool) {
	k, e := w.keeper, w.entry
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case <-e.wake: // what it announced is read here
		w.failures = 0
	default:
	}
	if e.rejoin {
		e.rejoin, w.settled = false, false
	}
	wanted = e.wanted && !stopping
	if done = !wanted && (!w.owesLeave || w.failures >= maxLeaves); done {
		delete(k.entries, e.want.MGID)
	}
	return e.want, wanted, done
}

type request func(context.Context, ib.Group) (ib.Group, error)

func (r request) ask(ctx context.Context, g ib.Group) (ib.Group, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return r(ctx, g)
}

// keep verifies the membership, or else joins. An error asks for an early retry.
func (w *worker) keep(ctx context.Context, want ib.Group) error {
	sa := w.keeper.sa
	known, _ := w.keeper.Joined(want.MGID)
	if w.settled {
		if now, err := request(sa.Verify).ask(ctx, known); err == nil && suits(now, want) == nil {
			w.report(want, now, nil)
			return nil
		}
	}
	// A holder that is leaving may be stopped for good, so join without the lock
	// too. Its leave can undo that, hence one more join once the lock is had.
	lockErr := w.lock.share()
	w.owesLeave, w.settled = true, false
	joined, err := request(sa.Join).ask(ctx, want)
	if err != nil {
		if ctx.Err() == nil {
			w.report(want, known, err)
		}
		return err
	}
	if err := suits(joined, want); err != nil {
		w.report(want, ib.Group{}, err)
		// To stay would keep the wrong group alive. If this fails, it is still owed.
		_ = w.leave(ctx, joined)
		return err
	}
	w.settled = lockErr == nil
	if errors.Is(lockErr, errBusy) {
		w.report(want, joined, nil)
	} else {
		w.report(want, joined, lockErr)
	}
	return lockErr
}

// report drops the answer to a question that is no longer asked.
func (w *worker) report(asked, joined ib.Group, err error) {
	k, e := w.keeper, w.entry
	k.mu.Lock()
	defer k.mu.Unlock()
	if e.wanted && e.want == asked {
		k.report(e, joined, err)
	}
}

func (w *worker) leave(ctx context.Context, g ib.Group) error {
	w.settled = false
	err := w.lock.release(func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return w.keeper.sa.Leave(ctx, g)
	})
	w.owesLeave = err != nil
	return err
}
