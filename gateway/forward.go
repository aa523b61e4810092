package gateway

import (
	"errors"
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
	// lanAgeing is how long a quiet address counts as on the LAN, as on a Linux bridge.
	lanAgeing = 5 * time.Minute
	// floodBurst is twice what an agent allows itself, so that the gateway stops the
	// broadcasts only of one that does not keep to its limit.
	floodBurst = 500 * time.Millisecond
	// refusalLasts is how long an engine repeats a refusal without asking again, so
	// that a flood of refused frames cannot keep it on the lock.
	refusalLasts = 10 * time.Millisecond
)

// forwarding is what the forwarders of one epoch share. They use it without a lock.
type forwarding struct {
	table       *mactable.Table
	senders     *mactable.Senders
	lan         *mactable.Sightings
	lanFlood    ratelimit.Limiter
	memberFlood []ratelimit.Limiter // by seat number
	latest      atomic.Pointer[view]
}

// view is a copy of what the forwarders need of the state under the lock.
type view struct {
	own    *mactable.Endpoint
	limits dataplane.Limits
	floods bool // some member may have silent guests, so unknown unicast is flooded
}

func newForwarding(table *mactable.Table, senders *mactable.Senders, seats int, seed uint64) *forwarding {
	f := &forwarding{table: table, senders: senders, lan: mactable.NewSightings(seed, lanAgeing), memberFlood: make([]ratelimit.Limiter, seats)}
	f.lanFlood.SetRate(uint32(ctrlproto.DefaultGrant().FloodLimit))
	return f
}

func (f *forwarding) setView(v view) {
	if old := f.latest.Load(); old == nil || *old != v {
		f.latest.Store(new(v))
	}
}

// destinations is the part of a route.Table that a gateway uses.
type destinations interface {
	ToMember(seat *mactable.Seat, queue int, priority eth.Priority) ib.Dest
	ToGroup(origin ib.Tag) ib.Dest
}

// learner changes the table for a forwarder.
type learner interface {
	// learn gives a source address to a member or, if at is nil, to the LAN. It fails as
	// ctrlproto.Gateway.Learn does.
	learn(key mactable.Key, at *mactable.Member) error
}

// refusal is the last source address that could not be learned.
type refusal struct {
	key    mactable.Key
	at     *mactable.Member
	reason drop.Reason
	until  time.Duration
}

// appliesTo reports whether another frame would be refused too. A member that is at its
// MAC limit is refused any new address.
func (r *refusal) appliesTo(now time.Duration, key mactable.Key, at *mactable.Member) bool {
	return now < r.until && r.at == at && (r.key == key || r.reason == drop.MACLimit && key != at.Key())
}

// forwarder is the gateway's forwarding rules, for one engine. It is a dataplane.Policy.
type forwarder struct {
	*forwarding
	routes  destinations
	learner learner
	queue   int
	refused refusal

	// For the batch.
	view
	now    time.Duration
	from   ib.Addr        // of the last datagram
	sender *mactable.Seat // the member at from, or nil
}

func (f *forwarder) Begin(now time.Duration) dataplane.Limits {
	f.view, f.now, f.sender = *f.latest.Load(), now, nil
	return f.limits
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
		return dataplane.Routed(f.routes.ToGroup(f.own.Tag))
	}
	switch seat, onLAN := f.locate(dst); {
	case seat != nil:
		return dataplane.Routed(f.routes.ToMember(seat, f.queue, frame.Priority()))
	case onLAN:
		return ib.Dest{}, drop.Local
	case !f.floods:
		return ib.Dest{}, drop.UnknownUnicast
	case !f.lanFlood.Allow(f.now, floodBurst):
		return ib.Dest{}, drop.Storm
	}
	return dataplane.Routed(f.routes.ToGroup(f.own.Tag))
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
	if f.refused.appliesTo(f.now, key, to) {
		return f.refused.reason
	}
	err := f.learner.learn(key, to)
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
		f.from, f.sender = d.From, f.senders.Find(&d.From)
		if f.sender == nil {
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
		f.lan.Forget(src)
	}
	verdict := dataplane.Verdict{Deliver: true}
	if frame.Dst().IsGroup() {
		// A guest's first frame passes even in a storm: the LAN learns its place from that
		// frame, and the guest may send no other.
		if !f.mayFlood(floodBurst) && !isNew {
			return dataplane.Verdict{}, drop.Storm
		}
		if d.Multicast {
			return verdict, drop.None
		}
		return relayed(verdict, f.routes.ToGroup(member.Endpoint.Tag))
	}
	switch seat, onLAN := f.locate(mactable.MakeKey(vlan, frame.Dst())); {
	case seat == f.sender:
		return dataplane.Verdict{}, drop.Local
	case seat != nil:
		return relayed(dataplane.Verdict{}, f.routes.ToMember(seat, f.queue, frame.Priority()))
	case !f.floods || onLAN:
		return verdict, drop.None
	case !f.mayFlood(floodBurst / 2): // the other half is kept for the member's ARP and DHCP
		return verdict, drop.Storm // the LAN still gets its copy
	}
	return relayed(verdict, f.routes.ToGroup(member.Endpoint.Tag))
}

func (f *forwarder) mayFlood(burst time.Duration) bool {
	return f.memberFlood[f.sender.Number()].Allow(f.now, burst)
}

func relayed(verdict dataplane.Verdict, to ib.Dest) (_ dataplane.Verdict, reason drop.Reason) {
	verdict.Relay, reason = dataplane.Routed(to)
	return verdict, reason
}
