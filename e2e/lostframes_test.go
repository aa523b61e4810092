package e2e

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/drop"
	"eoib/internal/offload"
	"eoib/internal/testenv"
)

func TestFullSizeQinQFramesGetOneWarningWithTheCure(t *testing.T) {
	const cure = "start the gateway with --mtu 1500, and run ip link set up0 mtu 1508"
	l := newLeaf(t, "")
	a := l.edge(stationA)
	check(t, l.LAN.IP("link set gw mtu 1508"))
	frames := []eth.Frame{
		sized(guestMAC(1), a.mac, 1, 1500, dot1ad(7)),
		sized(guestMAC(1), a.mac, 2, 1500, dot1ad(7), dot1q(8, 0)),
	}
	guest := l.qinqSender(a)
	guest.carry(sized(guestMAC(1), a.mac, 0, 1500, dot1q(7, 0)), l.cable)
	guest.send(frames...)
	dropped(t, l.gw, drop.Oversize, 2)
	awaitLog(t, l.gw, cure, 1)
	guest.send(frames...)
	dropped(t, l.gw, drop.Oversize, 4)
	looked := status(t, l.gw).Uptime
	testenv.Eventually(t, func() error {
		if status(t, l.gw).Uptime < looked+1.5 {
			return errors.New("the gateway has yet to look at its counters again")
		}
		return nil
	})
	check(t, l.gw.Stop())
	if n := strings.Count(l.gw.Log(), "802.1ad"); n != 1 {
		t.Errorf("%d warnings", n)
	}

	cured := l.gw.Daemon("eoibgw", "cured", append(l.leafFlags(""), "--uplink", "up0", "--mtu", "1500")...)
	check(t, l.gw.IP("link set up0 mtu 1508"), cured.Launch(), cured.Await(admin.Forwarding))
	for _, f := range frames {
		guest.insist(f, l.cable)
	}
}

// qinqSender returns a wire that can put full-size 802.1ad frames on a host's vNIC, as a VLAN
// device does. They are redirected from a veth with a larger MTU.
func (l leaf) qinqSender(h edge) *wire {
	l.t.Helper()
	check(l.t, h.IP("link add inner mtu 1508 up type veth peer name outer mtu 1508", "link set outer up"))
	mustRun(l.t, h.Namespace, "tc qdisc add dev outer ingress")
	mustRun(l.t, h.Namespace, "tc filter add dev outer ingress protocol all u32 match u32 0 0 action mirred egress redirect dev eoib0")
	return openWire(l.t, h.Namespace, "inner")
}

func TestAnOffloadThatCannotBeFinishedGetsOneWarningWithTheCure(t *testing.T) {
	l := newLeaf(t, "")
	testenv.Programs(t, "ethtool")
	a := l.edge(stationA)
	check(t, unix.SetsockoptInt(l.cable.fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
	// No protocol that the gateway knows has its checksum at an odd offset.
	packet := make(eth.Frame, offload.HeaderLen)
	offload.Header{Flags: offload.NeedsChecksum, ChecksumStart: 40, ChecksumOffset: 3}.Encode(packet)
	packet = append(packet, numbered(a.mac, guestMAC(1), 1)...)
	l.cable.send(packet)
	dropped(t, l.gw, drop.BadOffload, 1)
	awaitLog(t, l.gw, "ethtool -K IF tx off", 1)

	mustRun(t, l.LAN, "ethtool -K gw tx off")
	l.cable.send(packet)
	testenv.Eventually(t, func() error {
		if len(a.numbers(guestMAC(1))) == 0 {
			return errors.New("the frame is still lost")
		}
		return nil
	})
	if n := strings.Count(l.gw.Log(), "cannot follow"); n != 1 {
		t.Errorf("%d warnings", n)
	}
}
