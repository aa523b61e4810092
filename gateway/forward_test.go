package gateway

import (
	"testing"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/dataplane/policytest"
	"eoib/mactable"
)

// The stations of the tables below. The gateway's tag is 9.
var (
	self    = policytest.Endpoint(9)
	alice   = policytest.Member("alice", 1)
	bob     = policytest.Member("bob", 2)
	carol   = inVLAN(policytest.Member("carol", 3), 100)
	guest   = eth.MAC{0x52, 0x54, 0, 0, 0, 1} // behind bob
	router  = eth.MAC{0x52, 0x54, 0, 0, 0, 2} // on the LAN
	printer = eth.MAC{0x52, 0x54, 0, 0, 0, 3} // on the LAN
	unknown = eth.MAC{0x52, 0x54, 0, 0, 0, 4}
	all     = eth.Broadcast()
	frame   = policytest.Frame
)

func inVLAN(m *mactable.Member, v eth.VLAN) *mactable.Member {
	m.VLANs = eth.OnlyVLAN(v)
	return m
}

// rig is a forwarder with three members. It is its own learner.
type rig struct {
	*forwarder
	fakeRoutes policytest.Routes
	clock      time.Duration
	refuse     error // the answer to each learn
	asked      int
}

func newRig() *rig {
	table, senders := mactable.New(mactable.Options{MaxMembers: 8, MaxEntries: 64}), mactable.NewSenders(1)
	for _, m := range []*mactable.Member{alice, bob, carol} {
		senders.Add(table.PutMember(m))
		table.Put(0, m.Key(), m.ID)
	}
	table.Put(0, mactable.MakeKey(eth.Untagged, guest), bob.ID)
	r := &rig{clock: time.Hour}
	r.forwarder = &forwarder{forwarding: newForwarding(table, senders, 8, 1), routes: &r.fakeRoutes, learner: r}
	r.setView(view{own: &self})
	r.lan.Note(r.clock, mactable.MakeKey(eth.Untagged, printer))
	return r
}

func (r *rig) learn(key mactable.Key, at *mactable.Member) error {
	r.asked++
	switch {
	case r.refuse != nil:
	case at == nil:
		r.table.Remove(key)
	default:
		r.table.Put(r.clock, key, at.ID)
	}
	return r.refuse
}

func (r *rig) fromLAN(f eth.Frame) string { return policytest.FromEthernet(r.forwarder, r.clock, f) }

func (r *rig) fromMember(m *mactable.Member, f eth.Frame) string {
	return policytest.FromFabric(r.forwarder, r.clock, policytest.Unicast(&m.Endpoint, &self), f)
}

// What can be so before a frame comes.
type given []func(*rig)

func somebodyBridges(r *rig) { r.setView(view{own: &self, floods: true}) }
func lanHasAged(r *rig)      { r.clock += lanAgeing }

func learningFails(err error) func(*rig) { return func(r *rig) { r.refuse = err } }
func noRouteTo(place string) func(*rig) {
	return func(r *rig) { r.fakeRoutes.Missing = []string{place} }
}

func lanHasFlooded(r *rig) {
	for r.lanFlood.Allow(r.clock, floodBurst) { // each call takes a token
	}
}

// aliceHasFlooded uses up that much of her burst.
func aliceHasFlooded(burst time.Duration) func(*rig) {
	return func(r *rig) {
		limiter := &r.memberFlood[r.table.Seat(alice.ID).Number()]
		limiter.SetRate(100)
		for limiter.Allow(r.clock, burst) { // each call takes a token
		}
	}
}

func (g given) rig() *rig {
	r := newRig()
	for _, prepare := range g {
		prepare(r)
	}
	return r
}

func TestFramesFromTheLAN(t *testing.T) {
	for _, row := range []struct {
		name  string
		given given
		frame eth.Frame
		want  string
	}{
		{"to a member", nil, frame(alice.MAC, router), "alice"},
		{"to a guest", nil, frame(guest, router), "bob"},
		{"to a member in its access VLAN", nil, frame(carol.MAC, router, 100), "carol"},
		{"to a member in a VLAN where it has been quiet", nil, frame(alice.MAC, router, 7), "alice"},
		{"to a member in a VLAN that it may not use", nil, frame(carol.MAC, router, 7), "unknown_unicast"},
		{"to a guest in another VLAN", nil, frame(guest, router, 7), "unknown_unicast"},
		{"broadcast", nil, frame(all, router), "group as 9"},
		{"multicast", nil, frame(eth.MAC{1, 0, 0x5E, 0, 0, 1}, router), "group as 9"},
		{"to the LAN", given{somebodyBridges}, frame(printer, router), "same_port"},
		{"to a station that the LAN has not shown lately", given{somebodyBridges, lanHasAged}, frame(printer, router), "group as 9"},
		{"known nowhere", nil, frame(unknown, router), "unknown_unicast"},
		{"known nowhere, while a vNIC bridges", given{somebodyBridges}, frame(unknown, router), "group as 9"},
		{"known nowhere, too often", given{somebodyBridges, lanHasFlooded}, frame(unknown, router), "storm"},
		{"broadcast, which has no limit", given{lanHasFlooded}, frame(all, router), "group as 9"},
		{"in the reserved VLAN", nil, frame(all, router, 4095), "forbidden_vlan"},
		{"from a guest that moved to the LAN", nil, frame(alice.MAC, guest), "alice"},
		{"from a guest that moves too often", given{learningFails(ctrlproto.ErrFlapping)}, frame(alice.MAC, guest), "mac_flap"},
		{"to a member whose route is not made", given{noRouteTo("alice")}, frame(alice.MAC, router), "no_route"},
		{"broadcast before the group is joined", given{noRouteTo("group")}, frame(all, router), "no_route"},
	} {
		if got := row.given.rig().fromLAN(row.frame); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}

func TestFramesFromTheFabric(t *testing.T) {
	stranger := policytest.Endpoint(8)
	fromAlice, fromCarol := policytest.Unicast(&alice.Endpoint, &self), policytest.Unicast(&carol.Endpoint, &self)
	aliceToAll := policytest.Multicast(&alice.Endpoint, &alice.Endpoint)
	for _, row := range []struct {
		name     string
		given    given
		datagram ib.Received
		frame    eth.Frame
		want     string
	}{
		{"to the LAN", given{somebodyBridges}, fromAlice, frame(printer, alice.MAC), "deliver"},
		{"to a member", nil, fromAlice, frame(bob.MAC, alice.MAC), "bob"},
		{"to a guest", nil, fromAlice, frame(guest, alice.MAC), "bob"},
		{"to a member in a VLAN where it has been quiet", nil, fromAlice, frame(bob.MAC, alice.MAC, 7), "bob"},
		{"to the sender", nil, fromAlice, frame(alice.MAC, unknown), "same_port"},
		{"broadcast that the member sent to the group", nil, aliceToAll, frame(all, alice.MAC), "deliver"},
		{"broadcast that the member left to the gateway", nil, fromAlice, frame(all, alice.MAC), "deliver + group as 1"},
		{"known nowhere", nil, fromAlice, frame(unknown, alice.MAC), "deliver"},
		{"known nowhere, while a vNIC bridges", given{somebodyBridges}, fromAlice, frame(unknown, alice.MAC), "deliver + group as 1"},
		{"known nowhere, too often", given{somebodyBridges, aliceHasFlooded(floodBurst / 2)}, fromAlice, frame(unknown, alice.MAC), "deliver + storm"},
		{"broadcast after too much unknown unicast", given{aliceHasFlooded(floodBurst / 2)}, aliceToAll, frame(all, alice.MAC), "deliver"},
		{"broadcast, too often", given{aliceHasFlooded(floodBurst)}, aliceToAll, frame(all, alice.MAC), "storm"},
		{"a new guest's broadcast in a storm", given{aliceHasFlooded(floodBurst)}, fromAlice, frame(all, unknown), "deliver + group as 1"},
		{"the gateway's own multicast", nil, policytest.Multicast(&self, &alice.Endpoint), frame(all, alice.MAC), "own_echo"},
		{"from no member", nil, policytest.Unicast(&stranger, &self), frame(printer, alice.MAC), "stranger"},
		{"meant for an earlier owner of the QP", nil, policytest.Unicast(&alice.Endpoint, &stranger), frame(printer, alice.MAC), "wrong_tag"},
		{"unicast that a member sent to the group", nil, aliceToAll, frame(bob.MAC, alice.MAC), "bad_header"},
		{"in the member's access VLAN", nil, fromCarol, frame(unknown, carol.MAC, 100), "deliver"},
		{"outside the member's VLANs", nil, fromCarol, frame(unknown, carol.MAC, 7), "forbidden_vlan"},
		{"from a MAC that the member may not use", given{learningFails(ctrlproto.ErrForeignMAC)}, fromAlice, frame(printer, bob.MAC), "foreign_mac"},
		{"from one MAC too many", given{learningFails(ctrlproto.ErrMACLimit)}, fromAlice, frame(printer, unknown), "mac_limit"},
		{"from a guest that moves too often", given{learningFails(ctrlproto.ErrFlapping)}, fromAlice, frame(printer, guest), "mac_flap"},
		{"to a member whose route is not made", given{noRouteTo("bob")}, fromAlice, frame(bob.MAC, alice.MAC), "no_route"},
		{"broadcast before the group is joined", given{noRouteTo("group")}, fromAlice, frame(all, alice.MAC), "deliver + no_route"},
	} {
		r := row.given.rig()
		if got := policytest.FromFabric(r.forwarder, r.clock, row.datagram, row.frame); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}

func TestAStationIsFoundWhereItLastSpoke(t *testing.T) {
	r := newRig()
	somebodyBridges(r)
	r.fromMember(alice, frame(all, printer))
	if got := r.fromLAN(frame(printer, router)); got != "alice" {
		t.Errorf("after a frame from behind alice: %q", got)
	}
	r.table.Remove(mactable.MakeKey(eth.Untagged, printer))
	if got := r.fromLAN(frame(printer, router)); got != "group as 9" {
		t.Errorf("once alice has withdrawn it: %q", got)
	}
	r.fromLAN(frame(all, guest))
	if got := r.fromMember(alice, frame(guest, alice.MAC)); got != "deliver" {
		t.Errorf("after a frame from the LAN: %q", got)
	}
}

func TestOnlyANewSourceTakesTheLockAndARefusedOneSeldom(t *testing.T) {
	r := newRig()
	r.fromMember(alice, frame(printer, alice.MAC))
	r.fromLAN(frame(alice.MAC, router))
	if r.asked != 0 {
		t.Fatalf("known sources asked %d times", r.asked)
	}
	r.refuse = ctrlproto.ErrMACLimit
	for n := range byte(100) {
		r.fromMember(alice, frame(printer, eth.MAC{6, 0, 0, 0, 0, n}))
	}
	if r.asked != 1 {
		t.Fatalf("100 MACs past the limit asked %d times", r.asked)
	}
	r.clock, r.refuse = r.clock+refusalLasts, nil
	if got := r.fromMember(alice, frame(printer, unknown)); got != "deliver" {
		t.Errorf("once there is room: %q", got)
	}
}
