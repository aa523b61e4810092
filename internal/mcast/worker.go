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
	// maxLeaves is how often a leave is tried, about ten minutes in all. It bounds
	// the workers that pile up while the SA is away. The lock file stays, for the
	// next Run to find.
	maxLeaves = 160
)

// worker makes all the requests for one group, one at a time.
type worker struct {
	keeper *Keeper
	entry  *entry
	lock   *groupLock
	// mustLeave is set before a join, since one that timed out may have worked.
	mustLeave bool
	confirmed bool // joined under the lock, so it is enough to verify
	failures  int  // in a row
}

// run returns once the group is unwanted and left, or leaving has ended.
func (w *worker) run(joining, leaving context.Context) {
	defer w.lock.close()
	for leaving.Err() == nil {
		want, wanted, done := w.nextStep(joining.Err() != nil)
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

// nextStep says what to do next, and removes the entry if nothing is left to do.
func (w *worker) nextStep(stopping bool) (want ib.Group, wanted, done bool) {
	k, e := w.keeper, w.entry
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case <-e.wake: // the change that it signals is read below
		w.failures = 0
	default:
	}
	if e.rejoin {
		e.rejoin, w.confirmed = false, false
	}
	wanted = e.wanted && !stopping
	done = !wanted && (!w.mustLeave || w.failures >= maxLeaves)
	if done {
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
	if w.confirmed {
		if now, err := request(sa.Verify).ask(ctx, known); err == nil && checkMatch(now, want) == nil {
			w.report(want, now, nil)
			return nil
		}
	}
	// A process that holds the lock to leave may be stopped for good, so join even
	// without the lock. Its leave can undo that join, so join again once locked.
	lockErr := w.lock.share()
	w.mustLeave, w.confirmed = true, false
	joined, err := request(sa.Join).ask(ctx, want)
	if err != nil {
		if ctx.Err() == nil {
			w.report(want, known, err)
		}
		return err
	}
	if err := checkMatch(joined, want); err != nil {
		w.report(want, ib.Group{}, err)
		// To stay would keep the wrong group alive. A failed leave is tried again later.
		_ = w.leave(ctx, joined)
		return err
	}
	w.confirmed = lockErr == nil
	if errors.Is(lockErr, errBusy) {
		w.report(want, joined, nil)
	} else {
		w.report(want, joined, lockErr)
	}
	return lockErr
}

// report passes a result to the Keeper, unless what is wanted has changed since
// the request.
func (w *worker) report(asked, joined ib.Group, err error) {
	k, e := w.keeper, w.entry
	k.mu.Lock()
	defer k.mu.Unlock()
	if e.wanted && e.want == asked {
		k.report(e, joined, err)
	}
}

func (w *worker) leave(ctx context.Context, g ib.Group) error {
	w.confirmed = false
	err := w.lock.release(func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return w.keeper.sa.Leave(ctx, g)
	})
	w.mustLeave = err != nil
	return err
}
