package vport

import (
	"sync/atomic"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/mactable"
)

// peer is a member's or a gateway's endpoint, with the route to it.
type peer struct {
	seat     *mactable.Seat
	endpoint mactable.Endpoint
	route    *route
}

// Peers turns the table's answers into destinations. Its To methods are for the
// engines: they need no lock, and neither block nor allocate. Their result has no
// handle while its route is not made.
type Peers struct {
	routes *routes
	tag    ib.Tag
	global bool // this end needs a GRH, whatever the other does

	members   []atomic.Pointer[peer] // by seat number
	gateway   atomic.Pointer[peer]
	broadcast atomic.Pointer[route]
}

func newPeers(routes *routes, tag ib.Tag, global bool) *Peers {
	return &Peers{routes: routes, tag: tag, global: global, members: make([]atomic.Pointer[peer], ctrlproto.MaxSeats)}
}

// ToMember returns the way from one of the port's queues to a member.
func (ps *Peers) ToMember(seat *mactable.Seat, queue int, priority eth.Priority) ib.Dest {
	if p := ps.members[seat.Number()].Load(); p != nil && p.seat == seat {
		return ps.to(p, queue, priority)
	}
	return ib.Dest{}
}

// ToGateway returns the way from one of a vNIC's queues to its gateway.
func (ps *Peers) ToGateway(queue int, priority eth.Priority) ib.Dest {
	if p := ps.gateway.Load(); p != nil {
		return ps.to(p, queue, priority)
	}
	return ib.Dest{}
}

// to always pairs a queue with the same one of the peer's, so a flow that the
// kernel hashed to it stays in order. The tag spreads senders over the peer's queues.
func (ps *Peers) to(p *peer, queue int, priority eth.Priority) ib.Dest {
	e := &p.endpoint
	at := (uint32(ps.tag>>8) + uint32(queue)) % uint32(e.Queues)
	return ib.Dest{Handle: ps.routes.handle(p.route, priority), QPN: e.Data[at], Tag: e.Tag}
}

// ToAll returns the way to the broadcast group, for a frame that began at origin.
func (ps *Peers) ToAll(origin ib.Tag) ib.Dest {
	if r := ps.broadcast.Load(); r != nil {
		return ib.Dest{Handle: ps.routes.handle(r, 0), QPN: ib.MulticastQPN, Tag: origin}
	}
	return ib.Dest{}
}

// OnMember follows a table: give it to the machine.
func (ps *Peers) OnMember(seat *mactable.Seat, present bool) {
	if !present {
		ps.replace(&ps.members[seat.Number()], nil)
		return
	}
	ps.replace(&ps.members[seat.Number()], &peer{seat: seat, endpoint: seat.Member().Endpoint})
}

// SetGateway follows a host's gateway, and returns a channel that is closed once
// the route to it is made.
func (ps *Peers) SetGateway(e mactable.Endpoint) <-chan struct{} {
	p := &peer{endpoint: e}
	ps.replace(&ps.gateway, p)
	return p.route.made
}

// SetGlobal says whether all datagrams from this end need a GRH.
func (ps *Peers) SetGlobal(global bool) {
	if global == ps.global {
		return
	}
	ps.global = global
	reroute := func(at *atomic.Pointer[peer]) {
		if p := at.Load(); p != nil {
			ps.replace(at, &peer{seat: p.seat, endpoint: p.endpoint})
		}
	}
	reroute(&ps.gateway)
	for i := range ps.members {
		reroute(&ps.members[i])
	}
}

func (ps *Peers) replace(at *atomic.Pointer[peer], p *peer) {
	if p != nil {
		e := &p.endpoint
		p.route = ps.routes.hold(ib.Route{LID: e.LID, GID: e.GID, Global: e.Global || ps.global})
	}
	if old := at.Swap(p); old != nil {
		ps.routes.release(old.route)
	}
}

func (ps *Peers) setBroadcast(group ib.Group) {
	ps.routes.fabricMTU.Store(uint32(group.MTU))
	var r *route
	if group != (ib.Group{}) {
		r = ps.routes.hold(group.Route())
	}
	if old := ps.broadcast.Swap(r); old != nil {
		ps.routes.release(old)
	}
}
