package mcast

import (
	"context"
	"sync"
	"testing"
	"time"

	"eoib/ib"
	"eoib/internal/fabric"
)

// Package ctrlsim tests a gateway's Keeper together with those of its hosts.

// verifyHook replaces an SA's Verify.
type verifyHook struct {
	fabric.SA
	verify func(context.Context, ib.Group) error
}

func (h verifyHook) Verify(ctx context.Context, g ib.Group) (ib.Group, error) {
	return ib.Group{}, h.verify(ctx, g)
}

func TestAnEventOvertakesAnUnansweredVerification(t *testing.T) {
	scenario(t, func(r rig) {
		asked := make(chan struct{}, 1)
		k, _ := r.start(verifyHook{r.port, func(ctx context.Context, g ib.Group) error {
			asked <- struct{}{}
			return hang(ctx, g)
		}}, group(1))
		<-asked
		must(r.t, r.RestartSM())
		k.Refresh()
		r.expect(k, group(1))
	})
}

func TestAGatewayThatCannotVerifyJoinsAndPromisesNothing(t *testing.T) {
	for _, verify := range []func(context.Context, ib.Group) error{hang, func(context.Context, ib.Group) error { return fabric.ErrCannotVerify }} {
		scenario(t, func(r rig) {
			k := NewKeeper(verifyHook{r.port, verify}, r.port.LockDir(), 1)
			k.VerifyForHosts()
			k.Want(group(1))
			var running sync.WaitGroup
			r.t.Cleanup(running.Wait)
			running.Go(func() { k.Run(r.t.Context()) })
			pass(time.Minute)
			must(r.t, r.RestartSM())
			pass(gatewayPace.verify + requestTimeout)
			r.expect(k, group(1))
			if g := k.Generation(); g != 0 {
				r.t.Errorf("its hosts would rest on generation %d", g)
			}
		})
	}
}
