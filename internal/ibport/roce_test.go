package ibport

import (
	"net/netip"
	"testing"

	"eoib/ib"
	"eoib/internal/fabric"
)

func TestOnlyAnUnconfiguredRoCEPortAwaitsItsAddress(t *testing.T) {
	for _, c := range []struct {
		link  fabric.LinkLayer
		state fabric.State
		gid   string
		want  bool
	}{
		{fabric.RoCE, fabric.Down, "::ffff:192.0.2.1", true},
		{fabric.RoCE, fabric.Active, "::", true},
		{fabric.RoCE, fabric.Active, "fe80::1", true},
		{fabric.RoCE, fabric.Active, "::ffff:192.0.2.1", false},
		{fabric.RoCE, fabric.Active, "2001:db8::1", false},
		{fabric.InfiniBand, fabric.Init, "fe80::1", false},
	} {
		attrs := fabric.Attrs{Link: c.link, State: c.state, GID: ib.GID(netip.MustParseAddr(c.gid).As16())}
		if got := awaitsAddress(attrs); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
