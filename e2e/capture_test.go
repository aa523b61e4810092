package e2e

import (
	"fmt"
	"strings"
	"testing"

	"eoib/internal/lab"
	"eoib/internal/testenv"
)

// printCapture starts a capture that prints its packets.
func printCapture(t *testing.T, d *lab.Daemon, flags ...string) *lab.Process {
	t.Helper()
	capture, err := d.Start(append([]string{d.Binary, "capture", "--admin", d.Socket}, flags...)...)
	check(t, err)
	return capture
}

func TestCaptureIsNarrowed(t *testing.T) {
	c := newCluster(t)
	c.gw = c.steadyGateway("gw", "--allow", guidOf("host2"), "--allow", guidOf("host3"), "--fabric-mtu", "1024")
	c.startHosts()
	c.turnedAway(c.applicant("unlisted"), "unlisted", "denied")
	lan, a, b := c.lanWire(), c.hostWire(c.a), c.hostWire(c.b)
	placed(t, 0, b.mac, "host3", c.a)
	frameTo := func(w *wire) string { return fmt.Sprintf("%s > %s", lan.mac, w.mac) }
	toB, aToB := frameTo(b), fmt.Sprintf("%s > %s", a.mac, b.mac)
	cases := []struct {
		daemon     *lab.Daemon
		flags      string
		want, none []string
	}{
		{c.gw, "--host host2", []string{frameTo(a), "refresh"}, []string{toB, "unlisted"}},
		{c.gw, "--host host2/eoib0 --control", []string{"refresh"}, []string{"EoIB", "unlisted"}},
		{c.gw, "--host " + guidOf("unlisted"), []string{"join of unlisted/eoib0", "refusal"}, []string{"EoIB", "refresh"}},
		{c.gw, "--mac " + a.mac.String(), []string{frameTo(a), "segment 1 (last)"}, []string{toB, "refresh"}},
		{c.a, "--host host3", []string{aToB}, []string{frameTo(a), "refresh"}},
		{c.a, "--host gateway", []string{frameTo(a), "refresh"}, []string{"unlisted"}},
	}
	var captures []*lab.Process
	for _, each := range cases {
		captures = append(captures, printCapture(t, each.daemon, strings.Fields(each.flags)...))
	}
	for i, each := range cases {
		testenv.Eventually(t, func() error {
			lan.send(sized(b.mac, lan.mac, 0, 1500), sized(a.mac, lan.mac, 0, 1500))
			a.send(numbered(b.mac, a.mac, 0))
			for _, words := range each.want {
				if err := contains(captures[i].Log(), words); err != nil {
					return fmt.Errorf("%s: %w", each.flags, err)
				}
			}
			return nil
		})
	}
	for i, each := range cases {
		for _, words := range each.none {
			if log := captures[i].Log(); strings.Contains(log, words) {
				t.Errorf("%s shows %q:\n%s", each.flags, words, log)
			}
		}
	}

	check(t, c.a.Stop(), c.a.Launch())
	testenv.Eventually(t, func() error { return contains(captures[1].Log(), "join of host2/eoib0") })

	for name, want := range map[string]string{"host9": `no host is known as "host9"`, "": "--host is empty"} {
		if _, err := c.gw.Ask("capture", "--host", name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--host %q: %v", name, err)
		}
	}
}
