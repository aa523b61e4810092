package mcast

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"eoib/ib"
	"eoib/internal/fabric"
	"eoib/internal/fabric/sim"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func group(id int) ib.Group {
	return ib.Group{MGID: ib.MGID{0xFF, 0x12, 14: byte(id >> 8), byte(id)}, PKey: ib.DefaultPKey, QKey: 7, MTU: ib.MTU2048}
}

// rig is a simulated port on a fake clock.
type rig struct {
	*sim.Subnet
	t    *testing.T
	dir  string
	port fabric.Port
}

func scenario(t *testing.T, play func(r rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{t: t, dir: t.TempDir()}
		var err error
		r.Subnet, err = sim.OpenSubnet(r.dir)
		must(t, err)
		t.Cleanup(func() { must(t, r.Close()) })
		r.port = r.open("node")
		play(r)
	})
}

func (r rig) open(node string) fabric.Port {
	p, err := sim.Open(sim.Options{Dir: r.dir, Node: node})
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, p.Close()) })
	return p
}

// start runs a Keeper, and returns once it has done what it can at once.
func (r rig) start(sa fabric.SA, want ...ib.Group) (k *Keeper, stop func()) {
	k = NewKeeper(sa, r.port.LockDir(), sim.GUID("node"))
	k.Want(want...)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	synctest.Wait()
	return k, stop
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect fails unless the SA has just these groups, and k reports them as they are.
func (r rig) expect(k *Keeper, want ...ib.Group) {
	r.t.Helper()
	synctest.Wait()
	groups, err := r.Groups()
	must(r.t, errors.Join(err, k.Err()))
	if len(groups) != len(want) {
		r.t.Fatalf("the SA has %d groups, want %d", len(groups), len(want))
	}
	for _, g := range want {
		listed, err := r.port.Verify(r.t.Context(), g)
		if got, ok := k.Joined(g.MGID); err != nil || !ok || got != listed {
			r.t.Fatalf("joined %+v, but the SA says %+v, %v", got, listed, err)
		}
	}
	if files, _ := os.ReadDir(r.port.LockDir()); len(files) != len(want) {
		r.t.Fatalf("%d lock files for %d groups", len(files), len(want))
	}
}

func (r rig) expectErr(k *Keeper, want string) {
	r.t.Helper()
	if err := k.Err(); err == nil || !strings.Contains(err.Error(), want) {
		r.t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func (r rig) expectChanged(k *Keeper, want bool) {
	r.t.Helper()
	if got := len(k.Changed()) > 0; got != want {
		r.t.Fatalf("changed is %t", got)
	} else if got {
		<-k.Changed()
	}
}

func (r rig) joins() uint64 {
	n, err := r.JoinRequests()
	must(r.t, err)
	return n
}

// hookedSA lets a test delay or fail requests.
type hookedSA struct {
	fabric.SA
	afterJoin, beforeLeave func(context.Context, ib.Group) error
}

func (h hookedSA) Join(ctx context.Context, want ib.Group) (ib.Group, error) {
	g, err := h.SA.Join(ctx, want)
	if err == nil && h.afterJoin != nil {
		err = h.afterJoin(ctx, want)
	}
	return g, err
}

func (h hookedSA) Leave(ctx context.Context, g ib.Group) error {
	if h.beforeLeave != nil {
		if err := h.beforeLeave(ctx, g); err != nil {
			return err
		}
	}
	return h.SA.Leave(ctx, g)
}

func hang(ctx context.Context, _ ib.Group) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestFollowsTheWantedSet(t *testing.T) {
	scenario(t, func(r rig) {
		k, stop := r.start(r.port, group(1), group(2))
		r.expect(k, group(1), group(2))
		r.expectChanged(k, true)
		k.Want(group(1), group(2))
		pass(time.Minute)
		r.expectChanged(k, false)
		if n := r.joins(); n != 2 {
			r.t.Errorf("a quiet minute took %d joins", n)
		}
		k.Want(group(2), group(3))
		if _, ok := k.Joined(group(1).MGID); ok {
			r.t.Error("an unwanted group is reported")
		}
		r.expect(k, group(2), group(3))
		stop()
		r.expect(k)
	})
}

func TestSubnetManagerRestarts(t *testing.T) {
	scenario(t, func(r rig) {
		k, _ := r.start(r.port, group(1))
		r.expectChanged(k, true)
		must(r.t, r.RestartSM())
		pass(hostPace.verify)
		r.expect(k, group(1))
		r.expectChanged(k, true)

		must(r.t, r.RestartSM())
		k.Refresh()
		r.expect(k, group(1))

		before, _ := k.Joined(group(1).MGID)
		must(r.t, r.StopSM())
		pass(30 * time.Second)
		r.expectErr(k, "does not answer")
		if got, ok := k.Joined(group(1).MGID); !ok || got != before {
			r.t.Errorf("with the SA away the group is %+v, want %+v", got, before)
		}
		must(r.t, r.RestartSM())
		pass(hostPace.maxBackoff)
		r.expect(k, group(1))
	})
}

func TestRefreshJoinsEvenIfTheSAListsThePort(t *testing.T) {
	scenario(t, func(r rig) {
		k, _ := r.start(r.port, group(1))
		k.Refresh()
		r.expect(k, group(1))
		if n := r.joins(); n != 2 {
			r.t.Errorf("the SA has had %d joins, want 2", n)
		}
	})
}

func TestBacksOff(t *testing.T) {
	scenario(t, func(r rig) {
		must(r.t, r.RefuseJoins(true))
		k, _ := r.start(r.port, group(1))
		r.expectErr(k, "refuses")
		r.expectChanged(k, true)
		pass(time.Minute)
		r.expectChanged(k, false)
		if n := r.joins(); n < 23 || n > 36 {
			r.t.Errorf("a minute of refusals took %d joins", n)
		}
		must(r.t, r.RefuseJoins(false))
		pass(hostPace.maxBackoff)
		r.expect(k, group(1))
	})
}

func TestRefusesAGroupThatDiffers(t *testing.T) {
	for reason, change := range map[string]func(*ib.Group){
		"Q_Key 0x8, not 0x7":       func(g *ib.Group) { g.QKey = 8 },
		"MTU 1024, not 2048":       func(g *ib.Group) { g.MTU = ib.MTU1024 },
		"P_Key 0x8001, not 0xffff": func(g *ib.Group) { g.PKey = 0x8001 },
	} {
		scenario(t, func(r rig) {
			must(r.t, errors.Join(r.SetPKeys("node", 0xFFFF, 0x8001), r.SetPKeys("other", 0x8001, 0xFFFF)))
			other, theirs := r.open("other"), group(1)
			change(&theirs)
			_, err := other.Join(r.t.Context(), theirs)
			must(r.t, err)
			k, _ := r.start(r.port, theirs)
			k.Want(group(1))
			synctest.Wait()
			r.expectErr(k, reason)
			if _, ok := k.Joined(theirs.MGID); ok {
				r.t.Error("the group is reported as joined")
			}
			must(r.t, other.Leave(r.t.Context(), theirs))
			pass(hostPace.maxBackoff)
			r.expect(k, group(1))
		})
	}
}

func TestStuckRequests(t *testing.T) {
	scenario(t, func(r rig) {
		k, _ := r.start(hookedSA{SA: r.port, afterJoin: func(ctx context.Context, g ib.Group) error {
			if g == group(1) {
				return hang(ctx, g)
			}
			return nil
		}}, group(1))
		k.Want(group(1), group(2))
		synctest.Wait()
		if _, ok := k.Joined(group(2).MGID); !ok {
			r.t.Error("one group holds up another")
		}
		k.Want(group(2))
		pass(requestTimeout)
		r.expect(k, group(2)) // the join that got no answer had worked, and is undone
	})
}

func TestNextRunLeavesWhatTheLastCouldNot(t *testing.T) {
	scenario(t, func(r rig) {
		_, stop := r.start(hookedSA{SA: r.port, beforeLeave: hang}, group(1))
		start := time.Now()
		stop()
		if time.Since(start) != leaveTimeout {
			r.t.Errorf("stopping took %v", time.Since(start))
		}
		k, _ := r.start(r.port, group(2))
		r.expect(k, group(2))
	})
}

func TestNoGroupLeaks(t *testing.T) {
	scenario(t, func(r rig) {
		k, _ := r.start(r.port)
		for i := range 2000 {
			k.Want(group(i))
			synctest.Wait()
			switch i % 10 {
			case 3:
				must(r.t, r.StopSM())
			case 6:
				// Unlike a restart, this keeps what the failed leaves left behind.
				must(r.t, r.ResumeSM())
			}
			pass(10 * time.Millisecond)
		}
		k.Want()
		pass(hostPace.maxBackoff)
		r.expect(k)
		k.mu.Lock()
		defer k.mu.Unlock()
		if len(k.entries) != 0 {
			r.t.Errorf("%d entries remain", len(k.entries))
		}
	})
}

func TestOnlyTheLastHolderLeaves(t *testing.T) {
	scenario(t, func(r rig) {
		a, _ := r.start(r.port)
		b, _ := r.start(r.port)
		for range 200 {
			a.Want(group(1))
			b.Want(group(1))
			synctest.Wait()
			a.Want()
			r.expect(b, group(1))

			a.Want(group(1)) // a join races a leave
			b.Want()
			pass(2 * firstBackoff)
			r.expect(a, group(1))

			b.Want(group(1))
			synctest.Wait()
			a.Want() // two leave at once
			b.Want()
			pass(2 * firstBackoff)
			r.expect(a)
		}
	})
}

func TestJoinsPastAStoppedLeaver(t *testing.T) {
	scenario(t, func(r rig) {
		resume := make(chan struct{})
		leaver, _ := r.start(hookedSA{SA: r.port, beforeLeave: func(context.Context, ib.Group) error {
			<-resume
			return nil
		}}, group(1))
		leaver.Want()
		synctest.Wait()
		k, _ := r.start(r.port, group(1))
		r.expect(k, group(1))
		close(resume)
		pass(firstBackoff)
		r.expect(k, group(1))
	})
}
