package vnic

import (
	"sync/atomic"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/dataplane"
	"eoib/internal/drop"
	"eoib/internal/offload"
	"eoib/internal/ratelimit"
	"eoib/mactable"
)

const (
	// relayFor is how long a new source address goes through the gateway, so that
	// its frames never outrun the update that tells the other hosts of it.
	relayFor   = time.Second
	floodBurst = 250 * time.Millisecond
)

// forwarding is what a vNIC's forwarders share. They use it without a lock.
type forwarding struct {
	membership atomic.Pointer[ctrlproto.Membership] // nil with no gateway
	bridging   atomic.Bool                          // other stations may be behind the TAP
	flood      ratelimit.Limiter
}

// destinations is the part of a route.Table that a vNIC uses. Its default is the gateway.
type destinations interface {
	ToMember(seat *mactable.Seat, queue int, priority eth.Priority) ib.Dest
	ToDefault(queue int, priority eth.Priority) ib.Dest
	ToGroup(origin ib.Tag) ib.Dest
}

// forwarder is a vNIC's forwarding rules, for one engine. It is a dataplane.Policy.
type forwarder struct {
	*forwarding
	table  *mactable.Table
	routes destinations
	queue  int

	// For the batch.
	now time.Duration
	*ctrlproto.Membership
}

func (f *forwarder) Begin(now time.Duration) dataplane.Limits {
	f.now, f.Membership = now, f.membership.Load()
	if f.Membership == nil {
		return dataplane.Limits{}
	}
	return dataplane.Limits{MTU: f.Terms.MTU, FabricMTU: f.Terms.FabricMTU}
}

func (f *forwarder) FromEthernet(p *offload.Packet) (ib.Dest, drop.Reason) {
	if f.Membership == nil {
		return ib.Dest{}, drop.NotJoined
	}
	if f.Terms.Access != eth.Untagged {
		enterVLAN(p, f.Terms.Access)
	}
	frame := p.Frame()
	if !f.Member.VLANs.Admits(frame) {
		return ib.Dest{}, drop.VLAN
	}
	vlan := frame.VLAN()
	if f.Terms.OwnMACOnly && frame.Src() != f.Member.MAC {
		return ib.Dest{}, drop.ForeignMAC
	}
	src := f.table.Lookup(mactable.MakeKey(vlan, frame.Src()))
	own := f.isSelf(src.Seat)
	if own {
		src.Touch(f.now)
	}
	mustRelay := !f.Lost && (!own || f.now-src.Since() < relayFor)
	limited := f.Member.Endpoint.Limited

	var direct ib.Dest
	if frame.Dst().IsGroup() {
		if !f.flood.Allow(f.now, floodBurst) {
			return ib.Dest{}, drop.Storm
		}
		if !mustRelay && (!limited || f.Lost) {
			direct = f.routes.ToGroup(f.Member.Endpoint.Tag)
		}
	} else if dst := f.table.Lookup(mactable.MakeKey(vlan, frame.Dst())).Seat; dst != nil && !mustRelay {
		if f.isSelf(dst) {
			return ib.Dest{}, drop.Local
		}
		if !limited || !dst.Member().Endpoint.Limited {
			direct = f.routes.ToMember(dst, f.queue, frame.Priority())
		}
	}
	switch {
	case direct.Handle != nil:
		return direct, drop.None
	case f.Lost:
		return ib.Dest{}, drop.NoGateway
	}
	return dataplane.Routed(f.routes.ToDefault(f.queue, frame.Priority()))
}

// isSelf reports whether a seat is the vNIC's own.
func (f *forwarder) isSelf(seat *mactable.Seat) bool {
	return seat != nil && seat.Member().ID == f.Member.ID
}

// enterVLAN gives an access port's frame its tag, so that on the fabric every
// frame is as the uplink sees it.
func enterVLAN(p *offload.Packet, access eth.VLAN) {
	switch frame := p.Frame(); {
	case !frame.IsTagged():
		p.PushTag(eth.TypeVLAN, uint16(access))
	case frame.VLAN() == eth.Untagged:
		frame.SetVLAN(access)
	}
}

func (f *forwarder) Screen(d *ib.Received) drop.Reason {
	switch {
	case f.Membership == nil:
		return drop.NotJoined
	case d.Multicast && d.Tag == f.Member.Endpoint.Tag:
		return drop.Echo
	case !d.Multicast && d.Tag != f.Member.Endpoint.Tag:
		return drop.WrongTag
	}
	return drop.None
}

func (f *forwarder) FromFabric(d *ib.Received, frame eth.Frame) (dataplane.Verdict, drop.Reason) {
	src := f.table.Lookup(mactable.MakeKey(frame.VLAN(), frame.Src()))
	if f.isSelf(src.Seat) {
		src.Disown(f.now)
	}
	flooded := d.Multicast && !frame.Dst().IsGroup()
	if !f.Endpoint.Sent(&d.From) {
		// The table names one member that may use this source address in this VLAN.
		switch {
		case src.Seat == nil || flooded:
			return dataplane.Verdict{}, drop.Stranger
		case !src.Seat.Member().Endpoint.Sent(&d.From):
			return dataplane.Verdict{}, drop.ForeignMAC
		case !src.Seat.Member().VLANs.Admits(frame):
			return dataplane.Verdict{}, drop.VLAN
		}
	}
	switch {
	case flooded && (f.Terms.OwnMACOnly || !f.bridging.Load()):
		return dataplane.Verdict{}, drop.NotBridging
	case !f.Member.VLANs.Admits(frame):
		return dataplane.Verdict{}, drop.VLAN
	}
	return dataplane.Verdict{Deliver: true, Untag: f.Terms.Access != eth.Untagged}, drop.None
}
