package compat

import (
	"errors"
	"strings"
	"testing"

	"eoib/internal/admin"
	"eoib/internal/drop"
	"eoib/internal/lab"
	"eoib/internal/testenv"
)

func TestDoctorAmongReleasedDaemons(t *testing.T) {
	release, today := trees(t)
	n := newNetwork(t)
	daemons := []*lab.Daemon{n.gateway(release, "old"), n.gateway(today, "new")}
	daemons = append(daemons, n.host(release, 2).agent)
	// On the agent's own port, and with a wait that a busy machine cannot outlast.
	testenv.Eventually(t, func() error {
		report, err := daemons[2].Run(today.Path("eoibhost"), "doctor", "--fabric", n.Fabric(hostName(2)), "--key-file", n.keyFile, "--wait", "1m")
		check(t, err)
		if !strings.Contains(report, "old: its multicast is heard") || !strings.Contains(report, "new: 2048 bytes there and back") {
			return errors.New(report) // one may not have advertised while doctor listened
		}
		return nil
	})
	for _, d := range daemons {
		status, err := d.Status()
		check(t, err)
		if n := status.Drops[drop.ControlMalformed.String()]; n > 0 || status.State != admin.Forwarding {
			t.Errorf("%s is %s, and has dropped %d malformed messages", d.Process, status.State, n)
		}
	}
}
