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

const (
	// floodBurst is twice what an agent allows itself, so that the gateway stops the
	// broadcasts only of one that does not keep to its limit.
	floodBurst = 500 * time.Millisecond
	// refusalLasts is how long an engine repeats a refusal without asking again, so
	// that a flood of refused frames cannot keep it on the lock.
	refusalLasts = 10 * time.Millisecond
)

// refusal is the last source address that could not be moved.
type refusal struct {
	key    mactable.Key
	to     *mactable.Member
	reason drop.Reason
	until  time.Duration
}

// covers reports whether r answers for another frame too. A member that is at its
// limit is so for any new address.
func (r *refusal) covers(now time.Duration, key mactable.Key, to *mactable.Member) bool {
	return now < r.until && r.to == to && (r.key == key || r.reason == drop.MACLimit && key != to.Key())
}

// forwarder is the gateway's dataplane.Policy.
type forwarder struct {
	*tenancy
	vport   *vport.VPort
	queue   int
	table   *mactable.Table
	senders *mactable.Senders
	refused refusal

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
	switch seat, onLAN := f.locate(dst); {
	case seat != nil:
		return dataplane.Routed(f.port.ToMember(seat, f.queue, frame.Priority()))
	case onLAN:
		return ib.Dest{}, drop.Local
	case !f.floods:
		return ib.Dest{}, drop.UnknownUnicast
	case !f.lanFlood.Allow(f.now, floodBurst):
		return ib.Dest{}, drop.Storm
	}
	return dataplane.Routed(f.port.ToAll(f.own.Tag))
}

// locate finds a destination. A vNIC that has been quiet in one of its VLANs has
// no entry there, but is still reachable.
func (f *forwarder) locate(dst mactable.Key) (seat *mactable.Seat, onLAN bool) {
	if seat = f.table.Lookup(dst).Seat; seat != nil {
		return seat, false
	}
	if f.lan.Has(f.now, dst) {
		return nil, true
	}
	return f.senders.Assignee(dst), false
}

// move gives a source address to a member or, with none, to the LAN. It is the
// one place where an engine takes the lock: the table must have the address before
// the frame goes on, or the answer could outrun it.
func (f *forwarder) move(key mactable.Key, to *mactable.Member) drop.Reason {
	if f.refused.covers(f.now, key, to) {
		return f.refused.reason
	}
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
	reason := drop.ForeignMAC
	switch {
	case err == nil:
		return drop.None
	case errors.Is(err, ctrlproto.ErrMACLimit):
		reason = drop.MACLimit
	case errors.Is(err, ctrlproto.ErrFlapping):
		reason = drop.MACFlap
	}
	f.refused = refusal{key, to, reason, f.now + refusalLasts}
	return reason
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
	if !member.VLANs.Admits(frame) {
		return dataplane.Verdict{}, drop.VLAN
	}
	if d.Multicast && !frame.Dst().IsGroup() {
		return dataplane.Verdict{}, drop.BadHeader // only a gateway floods
	}
	src := mactable.MakeKey(vlan, frame.Src())
	isNew := f.table.Lookup(src).Seat != f.sender
	if isNew {
		if reason := f.move(src, member); reason != drop.None {
			return dataplane.Verdict{}, reason
		}
	}
	verdict := dataplane.Verdict{Deliver: true}
	if frame.Dst().IsGroup() {
		// A guest's first frame is how the LAN learns of it, and is not sent again.
		if !f.mayFlood(floodBurst) && !isNew {
			return dataplane.Verdict{}, drop.Storm
		}
		if d.Multicast {
			return verdict, drop.None
		}
		return relayed(verdict, f.port.ToAll(member.Endpoint.Tag))
	}
	switch seat, onLAN := f.locate(mactable.MakeKey(vlan, frame.Dst())); {
	case seat == f.sender:
		return dataplane.Verdict{}, drop.Local
	case seat != nil:
		return relayed(dataplane.Verdict{}, f.port.ToMember(seat, f.queue, frame.Priority()))
	case !f.floods || onLAN:
		return verdict, drop.None
	case !f.mayFlood(floodBurst / 2): // the rest of the burst is kept for its ARP and DHCP
		return verdict, drop.Storm // the LAN still gets its copy
	}
	return relayed(verdict, f.port.ToAll(member.Endpoint.Tag))
}

func (f *forwarder) mayFlood(burst time.Duration) bool {
	return f.seatFlood[f.sender.Number()].Allow(f.now, burst)
}

func relayed(verdict dataplane.Verdict, to ib.Dest) (_ dataplane.Verdict, reason drop.Reason) {
	verdict.Relay, reason = dataplane.Routed(to)
	return verdict, reason
}
