package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/fabric/sim"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

// inEveryMix runs a test under each tree's gateway. The test starts agents of both trees.
func inEveryMix(t *testing.T, test func(n network, gateway, other tree)) {
	release, today := trees(t)
	for gateway, other := range map[tree]tree{release: today, today: release} {
		t.Run("gateway of "+gateway.name, func(t *testing.T) {
			t.Parallel()
			test(newNetwork(t), gateway, other)
		})
	}
}

func TestTCPAndJumboFrames(t *testing.T) {
	inEveryMix(t, func(n network, same, other tree) {
		gw := n.gateway(same, "gw")
		hosts := []station{n.host(same, 2), n.host(other, 3), n.host(other, 4)}
		for i, host := range hosts {
			n.echo(host, "gateway")
			n.reaches(host, n.lan(), "-M", "do", "-s", "8972")
			n.connect(host, n.lan()).exchange()
			for _, peer := range hosts[:i] {
				n.echo(host, hostName(peer.number))
				n.echo(peer, hostName(host.number))
				n.reaches(host, peer, "-M", "do", "-s", "8972")
				n.bypasses(gw, n.connect(host, peer))
			}
		}
		for _, d := range []*lab.Daemon{gw, hosts[0].agent, hosts[1].agent, hosts[2].agent} {
			drops := n.iface(d).Drops
			for _, reason := range []string{"runt", "oversize", "bad_header", "bad_offload", "control_malformed", "control_version", "control_key"} {
				if drops[reason] > 0 {
					n.t.Errorf("%s has %d drops for %s", d.Process, drops[reason], reason)
				}
			}
		}
	})
}

// bypasses waits until a connection between two hosts carries data without the gateway.
func (n network) bypasses(gw *lab.Daemon, c connection) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		before := n.iface(gw).Traffic.Relayed
		c.exchange()
		if relayed := n.iface(gw).Traffic.Relayed - before; relayed > 0 {
			return fmt.Errorf("the gateway relayed %d frames", relayed)
		}
		return nil
	})
}

func TestAccessVLAN(t *testing.T) {
	inEveryMix(t, func(n network, same, other tree) {
		const vlan eth.VLAN = 100
		var policy []byte
		for _, number := range []lab.Station{2, 3} {
			policy = fmt.Appendf(policy, "[[host]]\nguid = %q\naccess-vlan = %d\n", sim.GUID(hostName(number)), vlan)
		}
		file := filepath.Join(n.Dir, "policy.toml")
		check(n.t, os.WriteFile(file, policy, 0o600))
		gw := n.gateway(same, "gw", "--config", file)
		a, b := n.host(same, 2), n.host(other, 3)
		n.bypasses(gw, n.connect(a, b))
		for _, host := range []station{a, b} {
			n.placed(vlan, n.mac(host), hostName(host.number), gw, a.agent, b.agent)
			// The LAN's own station is untagged, and so outside the VLAN.
			if _, err := host.Run("ping", "-n", "-c", "1", "-W", "0.3", n.lan().number.IPv4().String()); err == nil {
				n.t.Errorf("%s reaches the untagged LAN from VLAN %d", host.agent.Process, vlan)
			}
		}
	})
}

// placed waits until the daemons' tables have a MAC at a host or, if that is "", at none.
func (n network) placed(vlan eth.VLAN, mac eth.MAC, host string, daemons ...*lab.Daemon) {
	n.t.Helper()
	for _, d := range daemons {
		testenv.Eventually(n.t, func() error {
			entries, err := d.FDB()
			at := ""
			if i := slices.IndexFunc(entries, func(e admin.Entry) bool { return e.VLAN == vlan && e.MAC == mac }); i >= 0 {
				at = entries[i].Host
			}
			if err == nil && at != host {
				return fmt.Errorf("%s has %s of VLAN %d at %q, want %q", d.Process, mac, vlan, at, host)
			}
			return err
		})
	}
}

func TestAGuestMoves(t *testing.T) {
	inEveryMix(t, func(n network, same, other tree) {
		gw := n.gateway(same, "gw")
		a, b := n.host(same, 2), n.host(other, 3)
		for _, host := range []station{a, b} {
			check(n.t, host.IP("address flush dev eoib0", "link add br0 up type bridge mcast_snooping 0", "link set eoib0 master br0"), host.Address("br0", host.number))
		}
		vm, err := n.Namespace("vm")
		check(n.t, err)
		guest, mac := station{Namespace: vm, number: 100}, eth.MAC{0x52, 0x54, 0, 0, 0, 1}
		check(n.t, vm.Cable("eth0", a.Namespace, "guest"), vm.IP("link set eth0 mtu 9000 address "+mac.String()), vm.Address("eth0", guest.number),
			a.IP("link set guest mtu 9000 master br0"))
		connections := []connection{n.connect(guest, n.lan()), n.connect(guest, a), n.connect(guest, b)}
		for _, move := range []struct{ from, to station }{{a, b}, {b, a}} {
			check(n.t, move.from.IP("link set guest netns "+move.to.Name), move.to.IP("link set guest up master br0"))
			n.reaches(guest, n.lan())
			n.placed(eth.Untagged, mac, hostName(move.to.number), gw, a.agent, b.agent)
			for _, c := range connections {
				c.exchange()
			}
		}
	})
}

// The first gateway is killed. Then it comes back, and the second one drains.
func TestFailoverToTheOtherKindOfGateway(t *testing.T) {
	inEveryMix(t, func(n network, same, other tree) {
		first := n.gateway(same, "first")
		a, b := n.host(same, 2), n.host(other, 3)
		second := n.gateway(other, "second")
		connections := []connection{n.connect(a, n.lan()), n.connect(b, n.lan()), n.connect(a, b)}
		servedBy := func(gateway string) {
			n.t.Helper()
			for _, host := range []station{a, b} {
				testenv.Eventually(n.t, func() error {
					if i := n.iface(host.agent); i.State != admin.Forwarding || i.Gateway.Name != gateway {
						return fmt.Errorf("%s is %+v with gateway %+v, want %s", host.agent.Process, i.Health, i.Gateway, gateway)
					}
					return nil
				})
			}
			for _, c := range connections {
				c.exchange()
			}
		}
		servedBy("first")
		first.Kill()
		servedBy("second")

		check(n.t, first.Launch())
		check(n.t, first.Await(admin.Forwarding))
		// drain fails until the hosts have heard the first gateway again.
		testenv.Eventually(n.t, func() error {
			_, err := second.Ask("drain")
			return err
		})
		check(n.t, second.Wait())
		servedBy("first")
	})
}
