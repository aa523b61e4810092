package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"eoib/internal/admin"
	"eoib/internal/fabric/sim"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

func (n network) subnet() *sim.Subnet {
	n.t.Helper()
	sm, err := sim.OpenSubnet(n.Subnet())
	check(n.t, err)
	n.t.Cleanup(func() { check(n.t, sm.Close()) })
	return sm
}

// await waits until a daemon's first interface is as wanted.
func (n network) await(d *lab.Daemon, want string, ok func(admin.Interface) bool) {
	n.t.Helper()
	testenv.Eventually(n.t, func() error {
		status, err := d.Status()
		if err == nil && !ok(status.Interfaces[0]) {
			return fmt.Errorf("%s: want %s, and have %+v", d.Process, want, status.Interfaces[0])
		}
		return err
	})
}

func TestReleasedAgentsLeaveAStandby(t *testing.T) {
	release, today := trees(t)
	n := newNetwork(t)
	sm, names, gateways := n.subnet(), []string{"east", "west"}, map[string]*lab.Daemon{}
	check(t, sm.Cut("east", "west"), sm.Cut("east", "host3"), sm.Cut("west", "host2"))
	var hosts []station
	for i, name := range names {
		box, err := n.Namespace(name)
		check(t, err)
		gw := box.Daemon("eoibgw", name, "--no-uplink", "--name", name, "--key-file", n.keyFile, "--heartbeat", "1s")
		gw.Binary, gateways[name] = today.Path("eoibgw"), gw
		number := lab.Station(2 + i)
		agent, err := n.HostFrom(release.Binaries, hostName(number), "--key-file", n.keyFile)
		check(t, err, gw.Launch())
		hosts = append(hosts, station{agent.Namespace, number, agent})
	}
	for _, host := range hosts {
		check(t, host.agent.Await(admin.UplinkDown), host.Address("eoib0", host.number))
	}

	check(t, sm.Heal("east", "west"), sm.Heal("east", "host3"), sm.Heal("west", "host2"))
	n.connect(hosts[0], hosts[1]).exchange()

	serving := n.iface(hosts[0].agent).Gateway.Name
	gateways[serving].Kill()
	for _, host := range hosts {
		n.await(host.agent, "the other gateway", func(i admin.Interface) bool { return i.State == admin.UplinkDown && i.Gateway.Name != serving })
		check(t, host.IP("neighbour flush all"))
	}
	n.connect(hosts[1], hosts[0]).exchange()
}

// Today's gateway, east, has one of today's agents. The far side has a released agent.
func TestTrafficToAReleaseTakesTheLAN(t *testing.T) {
	release, today := trees(t)
	for far, why := range map[tree]string{release: "it is of an older release", today: "an agent of an older release"} {
		t.Run("gateway of "+far.name, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t)
			sm := n.subnet()
			check(t, sm.Cut("west", "host2"), sm.Cut("east", "host3"))
			east := n.gateway(today, "east")
			n.gateway(far, "west")
			a, b := n.host(today, 2), n.host(release, 3)
			check(t, sm.Heal("west", "host2"), sm.Heal("east", "host3"))
			n.await(east, why, func(i admin.Interface) bool {
				return slices.ContainsFunc(i.Gateways, func(o admin.OtherGateway) bool { return strings.Contains(o.Why, why) })
			})
			// A direct path would be in use a second after the hosts were known.
			c, known := n.connect(a, b), n.uptime(east)
			testenv.Eventually(t, func() error {
				c.exchange()
				if since := n.uptime(east) - known; since < 2 {
					return fmt.Errorf("the hosts have talked for %.1f s", since)
				}
				return nil
			})
			before := n.iface(east).Traffic
			c.exchange()
			if after := n.iface(east).Traffic; after.FromFabricBytes-before.FromFabricBytes < 1<<20 || after.ToFabricBytes-before.ToFabricBytes < 1<<20 {
				t.Errorf("a mebibyte each way took the gateway's traffic from %+v to %+v", before, after)
			}
		})
	}
}

func (n network) uptime(d *lab.Daemon) admin.Seconds {
	n.t.Helper()
	status, err := d.Status()
	check(n.t, err)
	return status.Uptime
}
