package vnic

import (
	"testing"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/dataplane/policytest"
	"eoib/mactable"
)

// The stations of the tables below. The vNIC's own tag is 1.
var (
	gateway  = policytest.Endpoint(9)
	self     = policytest.Member("self", 1)
	bob      = policytest.Member("bob", 2)
	ownGuest = eth.MAC{0x52, 0x54, 0, 0, 0, 1}
	bobGuest = eth.MAC{0x52, 0x54, 0, 0, 0, 2}
	unknown  = eth.MAC{0x52, 0x54, 0, 0, 0, 3}
	all      = eth.Broadcast()
	frame    = policytest.Frame
)

// rig is the forwarder of a vNIC that has been a member for an hour.
type rig struct {
	*forwarder
	fakeRoutes policytest.Routes
	clock      time.Duration
}

// What can be so before a frame comes.
type given []func(*rig)

func (g given) rig() *rig {
	table := mactable.New(mactable.Options{MaxMembers: 8, MaxEntries: 64})
	for guest, m := range map[eth.MAC]*mactable.Member{ownGuest: self, bobGuest: bob} {
		table.PutMember(m)
		table.Put(0, m.Key(), m.ID)
		table.Put(0, mactable.MakeKey(100, m.MAC), m.ID)
		table.Put(0, mactable.MakeKey(eth.Untagged, guest), m.ID)
	}
	r := &rig{clock: time.Hour}
	r.forwarder = &forwarder{forwarding: new(forwarding), table: table, routes: &r.fakeRoutes}
	r.membership.Store(&ctrlproto.Membership{Endpoint: gateway, Member: *self})
	for _, prepare := range g {
		prepare(r)
	}
	return r
}

func notJoined(r *rig)     { r.membership.Store(nil) }
func gatewayIsLost(r *rig) { r.membership.Load().Lost = true }
func justJoined(r *rig)    { r.clock = relayFor - 1 }
func isLimited(r *rig)     { r.membership.Load().Member.Endpoint.Limited = true }
func ownMACOnly(r *rig)    { r.membership.Load().Terms.OwnMACOnly = true }
func bridges(r *rig)       { r.bridging.Store(true) }

func inAccessVLAN100(r *rig) {
	m := r.membership.Load()
	m.Terms.Access, m.Member.VLANs = 100, eth.OnlyVLAN(100)
}

func bobIsLimited(r *rig) {
	changed := *bob
	changed.Endpoint.Limited = true
	r.table.PutMember(&changed)
}

func bobLostVLAN100(r *rig) {
	changed := *bob
	changed.VLANs = eth.OnlyVLAN(eth.Untagged)
	r.table.PutMember(&changed)
}

func noRouteTo(place string) func(*rig) {
	return func(r *rig) { r.fakeRoutes.Missing = []string{place} }
}

func hasFlooded(r *rig) {
	r.flood.SetRate(100)
	for r.flood.Allow(r.clock, floodBurst) { // each call takes a token
	}
}

func TestFramesFromTheTAP(t *testing.T) {
	for _, row := range []struct {
		name  string
		given given
		frame eth.Frame
		want  string
	}{
		{"to a member", nil, frame(bob.MAC, self.MAC), "bob"},
		{"from a guest to a guest", nil, frame(bobGuest, ownGuest), "bob"},
		{"to any other station", nil, frame(unknown, self.MAC), "gateway"},
		{"to a member in a VLAN where it has been quiet", nil, frame(bob.MAC, self.MAC, 7), "gateway"},
		{"to a guest of its own", nil, frame(ownGuest, self.MAC), "same_port"},
		{"broadcast", nil, frame(all, self.MAC), "group as 1"},
		{"broadcast, too often", given{hasFlooded}, frame(all, self.MAC), "storm"},
		{"unicast in a storm", given{hasFlooded}, frame(bob.MAC, self.MAC), "bob"},

		{"from a new guest", nil, frame(bob.MAC, unknown), "gateway"},
		{"from a guest that the table has elsewhere", nil, frame(bob.MAC, bobGuest), "gateway"},
		{"to a member, in the first second", given{justJoined}, frame(bob.MAC, self.MAC), "gateway"},
		{"broadcast, in the first second", given{justJoined}, frame(all, self.MAC), "gateway"},

		{"from a limited member to a full one", given{isLimited}, frame(bob.MAC, self.MAC), "bob"},
		{"from a full member to a limited one", given{bobIsLimited}, frame(bob.MAC, self.MAC), "bob"},
		{"between limited members", given{isLimited, bobIsLimited}, frame(bob.MAC, self.MAC), "gateway"},
		{"a limited member's broadcast", given{isLimited}, frame(all, self.MAC), "gateway"},

		{"to a member, with no gateway", given{gatewayIsLost, justJoined}, frame(bob.MAC, self.MAC), "bob"},
		{"broadcast, with no gateway", given{gatewayIsLost, isLimited}, frame(all, self.MAC), "group as 1"},
		{"to the LAN, with no gateway", given{gatewayIsLost}, frame(unknown, self.MAC), "no_gateway"},
		{"before the join", given{notJoined}, frame(bob.MAC, self.MAC), "not_joined"},

		{"untagged on an access port", given{inAccessVLAN100}, frame(bob.MAC, self.MAC), "bob in VLAN 100"},
		{"with only a priority on an access port", given{inAccessVLAN100}, frame(bob.MAC, self.MAC, 0), "bob in VLAN 100"},
		{"in another VLAN on an access port", given{inAccessVLAN100}, frame(bob.MAC, self.MAC, 7), "forbidden_vlan"},
		{"from a guest that the policy forbids", given{ownMACOnly}, frame(bob.MAC, ownGuest), "foreign_mac"},

		{"to a member whose route is not made", given{noRouteTo("bob")}, frame(bob.MAC, self.MAC), "gateway"},
		{"broadcast before the group is joined", given{noRouteTo("group")}, frame(all, self.MAC), "gateway"},
		{"before the route to the gateway is made", given{noRouteTo("gateway")}, frame(unknown, self.MAC), "no_route"},
	} {
		r := row.given.rig()
		if got := policytest.FromEthernet(r.forwarder, r.clock, row.frame); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}

func TestFramesFromTheFabric(t *testing.T) {
	own, stranger := &self.Endpoint, policytest.Endpoint(8)
	fromGateway, fromBob, fromStranger := policytest.Unicast(&gateway, own), policytest.Unicast(&bob.Endpoint, own), policytest.Unicast(&stranger, own)
	gatewayToAll, bobToAll := policytest.Multicast(&gateway, &gateway), policytest.Multicast(&bob.Endpoint, &bob.Endpoint)
	for _, row := range []struct {
		name     string
		given    given
		datagram ib.Received
		frame    eth.Frame
		want     string
	}{
		{"from the LAN", nil, fromGateway, frame(self.MAC, unknown), "deliver"},
		{"from a member", nil, fromBob, frame(self.MAC, bob.MAC), "deliver"},
		{"from a member's guest", nil, fromBob, frame(ownGuest, bobGuest), "deliver"},
		{"from a member, relayed", nil, fromGateway, frame(self.MAC, bob.MAC), "deliver"},
		{"from a member, with no gateway", given{gatewayIsLost}, fromBob, frame(self.MAC, bob.MAC), "deliver"},
		{"the LAN's broadcast", nil, gatewayToAll, frame(all, unknown), "deliver"},
		{"a member's broadcast", nil, bobToAll, frame(all, bob.MAC), "deliver"},
		{"its own broadcast", nil, policytest.Multicast(own, own), frame(all, self.MAC), "own_echo"},
		{"its own broadcast, relayed", nil, policytest.Multicast(&gateway, own), frame(all, self.MAC), "own_echo"},

		{"flooded, to a vNIC that bridges", given{bridges}, gatewayToAll, frame(unknown, bob.MAC), "deliver"},
		{"flooded, to one that does not", nil, gatewayToAll, frame(unknown, bob.MAC), "not_bridging"},
		{"flooded, to one that may not", given{bridges, ownMACOnly}, gatewayToAll, frame(unknown, bob.MAC), "not_bridging"},
		{"flooded by a member", given{bridges}, bobToAll, frame(unknown, bob.MAC), "stranger"},

		{"from a MAC that is not in the table", nil, fromBob, frame(self.MAC, unknown), "stranger"},
		{"from a stranger with a member's MAC", nil, fromStranger, frame(self.MAC, bob.MAC), "foreign_mac"},
		{"meant for an earlier owner of the QP", nil, policytest.Unicast(&gateway, &stranger), frame(self.MAC, unknown), "wrong_tag"},
		{"before the join", given{notJoined}, fromGateway, frame(self.MAC, unknown), "not_joined"},

		{"in the access VLAN", given{inAccessVLAN100}, fromBob, frame(self.MAC, bob.MAC, 100), "deliver untagged"},
		{"outside the access VLAN", given{inAccessVLAN100}, gatewayToAll, frame(all, unknown), "forbidden_vlan"},
		{"outside the sender's VLANs", given{bobLostVLAN100}, fromBob, frame(self.MAC, bob.MAC, 100), "forbidden_vlan"},
	} {
		r := row.given.rig()
		if got := policytest.FromFabric(r.forwarder, r.clock, row.datagram, row.frame); got != row.want {
			t.Errorf("%s: got %q, want %q", row.name, got, row.want)
		}
	}
}

// The control protocol reads these marks, to withdraw quiet guests and to announce only those that are still here.
func TestAGuestIsMarkedWhereItWasLastSeen(t *testing.T) {
	r := given{}.rig()
	entry := r.table.Lookup(mactable.MakeKey(eth.Untagged, ownGuest))
	policytest.FromFabric(r.forwarder, r.clock, policytest.Multicast(&gateway, &gateway), frame(all, ownGuest))
	if !entry.Disowned() {
		t.Error("a guest that spoke on the LAN still counts as here")
	}
	policytest.FromEthernet(r.forwarder, 2*r.clock, frame(all, ownGuest))
	if entry.Disowned() || entry.Seen() != 2*r.clock {
		t.Errorf("a guest that spoke here was seen at %v, elsewhere: %v", entry.Seen(), entry.Disowned())
	}
}
