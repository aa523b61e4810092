package compat

import (
	"os/exec"
	"strings"
	"testing"
)

func TestReleasedDaemonIsNotTakenToFilterACapture(t *testing.T) {
	release, today := trees(t)
	gw := newNetwork(t).gateway(release, "gw")
	capture := []string{"capture", "-c", "1", "--admin", gw.Socket}
	if out := today.run(t, "eoibgw", capture...); !strings.Contains(out, " LID ") {
		t.Errorf("with no filter, capture prints %q", out)
	}
	for _, flag := range []string{"--control", "--host=gw", "--mac=02:00:00:00:00:01"} {
		out, err := exec.Command(today.Path("eoibgw"), append(capture, flag)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "cannot narrow a capture") {
			t.Errorf("%s: %v, %s", flag, err, out)
		}
	}
}
