package e2e

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

func TestOnlyGatewayRestartsAtOnce(t *testing.T) {
	c := newCluster(t)
	c.gw = c.openGateway("gw")
	// With other numbers of queues the hosts have unlike QPNs.
	c.a, c.b = c.host(stationA, "--queues", "1"), c.host(stationB, "--queues", "3")
	c.healthy()
	a, b := c.hostWire(c.a), c.hostWire(c.b)
	trickles := []*trickle{unicastTrickle(a, b), unicastTrickle(b, a)}
	for _, end := range []func() error{func() error { return c.gw.Stop() }, func() error { c.gw.Kill(); return nil }} {
		check(t, end(), c.gw.Launch())
		hearsAgain(t, c.gw, 2)
		trickles[0].outlast(300)
	}
	for _, f := range trickles {
		f.exactlyOnce()
	}
}

func TestPausedGatewaySendsNothingStale(t *testing.T) {
	for name, row := range map[string]struct{ tap, oneStays bool }{
		"uplink, all hosts move": {},
		"uplink, one host stays": {oneStays: true},
		"TAP, all hosts move":    {tap: true},
		"TAP, one host stays":    {tap: true, oneStays: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "bridge")
			if row.tap {
				c.gw = c.tapGateway("gw")
				c.plugBridge(c.gw, "gw")
			} else {
				c.gw = c.openGateway("gw")
			}
			c.a, c.b = c.quietHost("host2"), c.quietHost("host3")
			moving := []*lab.Daemon{c.a, c.b}
			if row.oneStays {
				check(t, c.sm.Cut("standby", "host3"))
				moving = moving[:1]
			}
			c.openGateway("standby", "--priority", "50")
			a, b, router := c.hostWire(c.a), c.hostWire(c.b), c.lanWire()

			// The traffic of the hosts that move ends during the pause, so that nothing of
			// theirs could put the LAN right afterwards.
			flood := startFlood(a, router.mac, a.mac)
			trickles := []*trickle{startTrickle(b, eth.Broadcast(), guestMAC(1), router), startTrickle(router, eth.Broadcast(), guestMAC(2), a, b)}
			for _, f := range trickles {
				f.arriving()
			}
			check(t, c.gw.Signal(syscall.SIGSTOP))
			servedBy(t, "standby", moving...)
			flood()
			trickles[0].stop()
			c.lanLearns(a.mac, "standby")
			a.fence(a.mac, []*wire{router})
			cable := openWire(t, c.LAN, "gw")
			check(t, c.gw.Signal(syscall.SIGCONT))

			hearsAgain(t, c.gw, 2-len(moving))
			trickles[1].neverTwice()
			if stale := slices.DeleteFunc(cable.heard(), func(f eth.Frame) bool { return f.Src() != a.mac }); len(stale) > 0 {
				t.Errorf("the gateway sent the LAN %d frames of a host that had left", len(stale))
			}
			router.carry(probe(a.mac, router.mac), a)
			router.insist(probe(b.mac, router.mac), b)
			router.insist(probe(guestMAC(1), router.mac), b)
		})
	}
}

// startFlood sends large frames, enough to fill a stopped gateway's queues, until it is stopped.
func startFlood(from *wire, dst, src eth.MAC) (stop func()) {
	const burst, most = 32, 50_000
	f, done := rawFrame(dst, src, typeTest+3, make([]byte, 1400)), make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for range most {
			for range burst {
				_, _ = unix.Write(from.fd, f) // a full queue is meant
			}
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		sender.Wait()
	})
	from.t.Cleanup(stop)
	return stop
}

func TestBroadcastsNeitherEchoNorDoubleInAHandover(t *testing.T) {
	c := newCluster(t)
	east, west := c.twoSides(allowAny, allowAny)
	hosts := []*lab.Daemon{east.Daemon, west.Daemon, c.edgeAvoiding("west", stationC).Daemon}
	for _, way := range []struct{ from, to side }{{east, west}, {west, east}} {
		goDirect(t, hosts...)
		wires := []*wire{c.lanWire()}
		for _, d := range hosts {
			wires = append(wires, c.hostWire(d))
		}
		// Only a frame that is on its way at the moment of a move can go wrong, so they come fast.
		var trickles []*trickle
		for i, from := range wires {
			trickles = append(trickles, startPacedTrickle(150*time.Microsecond, from, eth.Broadcast(), from.mac, slices.Concat(wires[:i], wires[i+1:])...))
		}
		trickles[0].arriving()
		check(t, way.from.gw.Stop())
		servedBy(t, way.to.name, hosts...)
		for _, f := range trickles {
			f.stop()
		}
		for i, f := range trickles {
			wires[i].insist(probe(eth.Broadcast(), f.src), f.to...)
			f.noneTwice()
			if back := wires[i].numbers(f.src); len(back) > 0 {
				t.Errorf("%s heard %d of its own broadcasts", wires[i].name, len(back))
			}
		}
		check(t, way.from.gw.Launch(), way.from.gw.Await(admin.Forwarding))
		awaitPeer(t, way.from.gw, way.to.name)
	}
}

func TestPausedAgentsStayWithTheirGateway(t *testing.T) {
	const lostAfter = 4 // seconds, under steadyTimers
	c := newCluster(t).start()
	standby := c.openGateway("standby", "--priority", "50", "--peer", "none") // or a stall of gw could move them
	hosts := []*lab.Daemon{c.a, c.b}
	hearsAgain(t, c.gw, 2)
	for _, d := range hosts {
		check(t, d.Signal(syscall.SIGSTOP))
	}
	testenv.Eventually(t, func() error {
		if members := roster(t, c.gw).Members; slices.ContainsFunc(members, func(m admin.Member) bool { return m.LastSeen < lostAfter+1 }) {
			return fmt.Errorf("the gateway has just heard one of %+v", members)
		}
		return nil
	})
	for _, d := range hosts {
		check(t, d.Signal(syscall.SIGCONT))
	}
	c.connected()
	for _, d := range hosts {
		if gateway := firstInterface(t, d).Gateway.Name; gateway != "gw" {
			t.Fatalf("%s has moved to %s", d.Name, gateway)
		}
	}
	c.healthy()
	neverLogged(t, c.gw, memberRemoved)
	neverLogged(t, standby, "vNIC joined")
}
