package gateway

import (
	"errors"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/dataplane"
	"eoib/internal/drop"
	"eoib/internal/offload"
	"eoib/internal/vport"
	"eoib/mactable"
)

// floodBurst is twice what an agent allows itself, so that the gateway stops only
// one that does not keep to its limit.
const floodBurst = 500 * time.Millisecond

// forwarder is the gateway's dataplane.Policy.
type forwarder struct {
	*tenancy
	vport   *vport.VPort
	queue   int
	table   *mactable.Table
	senders *mactable.Senders

	// For the batch.
	now    time.Duration
	floods bool
	own    *mactable.Endpoint
	sender *mactable.Seat // of the datagram at from, or nil
	from   ib.Addr
}

func (f *forwarder) Begin(now time.Duration) dataplane.Limits {
	v := f.view.Load()
	f.now, f.floods, f.own, f.sender = now, v.floods, f.port.Endpoint(), nil
	return v.limits
}

func (f *forwarder) FromEthernet(p *offload.Packet) (ib.Dest, drop.Reason) {
	frame := p.Frame()
	vlan := frame.VLAN()
	if vlan > eth.MaxVLAN {
		return ib.Dest{}, drop.VLAN
	}
	src, dst := mactable.MakeKey(vlan, frame.Src()), mactable.MakeKey(vlan, frame.Dst())
	if f.table.Lookup(src).Seat != nil {
		if reason := f.move(src, nil); reason != drop.None {
			return ib.Dest{}, reason
		}
	}
	f.lan.Note(f.now, src)
	if frame.Dst().IsGroup() {
		return dataplane.Routed(f.port.ToAll(f.own.Tag))
	}
	switch seat := f.table.Lookup(dst).Seat; {
	case seat != nil:
		return dataplane.Routed(f.port.ToMember(seat, f.queue, frame.Priority()))
	case f.lan.Has(f.now, dst):
		return ib.Dest{}, drop.Local
	case !f.floods:
		return ib.Dest{}, drop.UnknownUnicast
	case !f.lanFlood.Allow(f.now, floodBurst):
		return ib.Dest{}, drop.Storm
	}
	return dataplane.Routed(f.port.ToAll(f.own.Tag))
}

// move gives a source address to a member or, with none, to the LAN. It is the
// one place where an engine takes the lock: the table must have the address before
// the frame goes on, or the answer could outrun it.
func (f *forwarder) move(key mactable.Key, to *mactable.Member) drop.Reason {
	var err error
	f.vport.View(func(now time.Duration) {
		before := f.machine.Deadline()
		if to == nil {
			err = f.machine.SeenOnLAN(now, key)
		} else if err = f.machine.Learn(now, to.ID, key); err == nil {
			f.lan.Forget(key)
		}
		if f.machine.Deadline() < before {
			f.port.Wake()
		}
	})
	switch {
	case err == nil:
		return drop.None
	case errors.Is(err, ctrlproto.ErrMACLimit):
		return drop.MACLimit
	case errors.Is(err, ctrlproto.ErrFlapping):
		return drop.MACFlap
	}
	return drop.ForeignMAC
}

func (f *forwarder) Screen(d *ib.Received) drop.Reason {
	switch {
	case d.Multicast && f.own.Sent(&d.From):
		return drop.Echo
	case f.sender == nil || f.from != d.From:
		if f.sender, f.from = f.senders.Find(&d.From), d.From; f.sender == nil {
			return drop.Stranger
		}
	}
	if !d.Multicast && d.Tag != f.own.Tag {
		return drop.WrongTag
	}
	return drop.None
}

func (f *forwarder) FromFabric(d *ib.Received, frame eth.Frame) (dataplane.Verdict, drop.Reason) {
	member, vlan := f.sender.Member(), frame.VLAN()
	if !member.VLANs.Contains(vlan) {
		return dataplane.Verdict{}, drop.VLAN
	}
	if d.Multicast && !frame.Dst().IsGroup() {
		return dataplane.Verdict{}, drop.BadHeader // only a gateway floods
	}
	if src := mactable.MakeKey(vlan, frame.Src()); f.table.Lookup(src).Seat != f.sender {
		if reason := f.move(src, member); reason != drop.None {
			return dataplane.Verdict{}, reason
		}
	}
	verdict := dataplane.Verdict{Deliver: true}
	if frame.Dst().IsGroup() {
		if !f.mayFlood() {
			return dataplane.Verdict{}, drop.Storm
		}
		if d.Multicast {
			return verdict, drop.None
		}
		return relayed(verdict, f.port.ToAll(member.Endpoint.Tag))
	}
	dst := mactable.MakeKey(vlan, frame.Dst())
	switch seat := f.table.Lookup(dst).Seat; {
	case seat == f.sender:
		return dataplane.Verdict{}, drop.Local
	case seat != nil:
		return relayed(dataplane.Verdict{}, f.port.ToMember(seat, f.queue, frame.Priority()))
	case !f.floods || f.lan.Has(f.now, dst):
		return verdict, drop.None
	case !f.mayFlood():
		return verdict, drop.Storm // the LAN still gets its copy
	}
	return relayed(verdict, f.port.ToAll(member.Endpoint.Tag))
}

func (f *forwarder) mayFlood() bool { return f.seatFlood[f.sender.Number()].Allow(f.now, floodBurst) }

func relayed(verdict dataplane.Verdict, to ib.Dest) (_ dataplane.Verdict, reason drop.Reason) {
	verdict.Relay, reason = dataplane.Routed(to)
	return verdict, reason
}
