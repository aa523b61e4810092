package ctrlproto

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"eoib/eth"
	"eoib/mactable"
)

// imports is the peers' members in a gateway's own table.
//
// Whatever changes a member or a key, here or in a peer's table, only marks it as stale.
// reconcile then works out from all the tables what this one should say of it. So the
// result does not depend on the order in which the news came.
type imports struct {
	members      map[mactable.MemberID]*imported
	staleMembers map[mactable.MemberID]bool
	staleKeys    map[mactable.Key]bool
	// crowdedOut has the members of which something was left out for want of room.
	crowdedOut map[mactable.MemberID]bool
}

// imported is what this gateway's policy allows a peer's member.
type imported struct {
	grant  Grant
	ownMAC eth.MAC // that this gateway would assign it
	// claimBy is set for a member that has said that it moved to a peer. It stays until then
	// although the peer's table does not have it yet.
	claimBy time.Duration
}

// Why a peer's member is reached over the LAN. Each follows a number of vNICs.
const (
	declinedRelease = "an agent of an older release: upgrade it"
	declinedPolicy  = "a port, VLAN or MAC that this gateway's policy does not allow"
	declinedRoom    = "no room under --max-vnics, --max-macs or mac-limit"
)

func newImports() imports {
	return imports{map[mactable.MemberID]*imported{}, map[mactable.MemberID]bool{}, map[mactable.Key]bool{}, map[mactable.MemberID]bool{}}
}

func (i *imports) markStale(seat *mactable.Seat) {
	i.staleMembers[seat.Member().ID] = true
	for _, key := range seat.Keys() {
		i.staleKeys[key] = true
	}
}

// follow marks what a change to a table is about to touch.
func (i *imports) follow(c change, table *mactable.Table) {
	switch c.operation {
	case putMember, putPeerMember:
		i.staleMembers[c.member.ID] = true
	case removeMember:
		if seat := table.Seat(c.id); seat != nil {
			i.markStale(seat)
		}
	case putEntry, putPeerEntry, removeEntry:
		i.staleKeys[c.key] = true
	}
}

// record makes a change that concerns a local member. The caller must reconcile afterwards.
func (g *Gateway) record(now time.Duration, c change) sequence {
	if len(g.peers) > 0 {
		g.imports.follow(c, g.Table())
	}
	return g.journal.record(now, c)
}

// applyPeers makes a change to the copy of a peer's table.
func (g *Gateway) applyPeers(now time.Duration, p *peer, c change) {
	g.imports.follow(c, p.table)
	switch c.operation {
	case putMember:
		if _, known := p.claimed[c.member.ID]; !known {
			p.claimed[c.member.ID] = now
		}
	case putPeerMember:
		delete(p.claimed, c.member.ID)
	case removeMember:
		delete(p.claimed, c.id)
		g.followRemoval(now, p, c)
	case putEntry:
		g.followMove(now, p, c)
	default:
	}
	c.apply(now, p.table)
}

// followMove gives up a local guest that a peer has just learned at one of its own members.
// The guest may send only unicast, which the LAN does not show to this gateway.
func (g *Gateway) followMove(now time.Duration, p *peer, c change) {
	here, there, to := g.Table().Lookup(c.key), p.table.Lookup(c.key).Seat, g.Table().Seat(c.id)
	switch {
	case here.Seat == nil || !here.Seat.Member().IsLocal():
	case to == nil || to.Member().Peer.ID != p.gateway.id || g.declineKey(to, c.key) == declinedPolicy:
	case there != nil && there.Member().IsLocal(): // the peer only repeats itself
	case now-here.Since() < doubtAfter(p.gateway.advert.heartbeat): // the peer's claim may be the older
	case g.mayMove(now, c.key):
		g.record(now, change{operation: removeEntry, key: c.key})
	}
}

// followRemoval passes on what reconcile cannot see: that a peer has denied a member, or
// that the member has moved to a third gateway.
func (g *Gateway) followRemoval(now time.Duration, p *peer, c change) {
	seat := g.Table().Seat(c.id)
	if seat == nil || seat.Member().Peer.ID != p.gateway.id {
		return
	}
	if next := g.peerByID(c.movedTo.ID); next != nil {
		g.journal.record(now, change{operation: removeMember, id: c.id, movedTo: next.name()})
		g.awaitClaim(now, seat, next)
	} else if !c.lingers && c.movedTo.ID == 0 {
		g.removeImport(now, seat, false)
	}
}

// awaitClaim keeps a member that has moved to a peer until that peer's table lists it.
func (g *Gateway) awaitClaim(now time.Duration, seat *mactable.Seat, p *peer) {
	g.imports.members[seat.Member().ID] = &imported{claimBy: now + p.keepFor}
	g.imports.markStale(seat)
}

func (g *Gateway) removeImport(now time.Duration, seat *mactable.Seat, lingers bool) {
	id := seat.Member().ID
	for _, key := range seat.Keys() {
		g.imports.staleKeys[key] = true // another may claim it
	}
	g.unindexLID(seat)
	delete(g.imports.members, id)
	g.journal.record(now, change{operation: removeMember, id: id, lingers: lingers})
}

// reconcile brings the stale members and keys up to date. It goes in order, so that a
// simulation can replay it.
func (g *Gateway) reconcile(now time.Duration) {
	i := &g.imports
	for len(i.staleMembers) > 0 {
		ids := slices.Sorted(maps.Keys(i.staleMembers))
		i.staleMembers = map[mactable.MemberID]bool{}
		for _, id := range ids {
			g.reconcileMember(now, id)
		}
	}
	if len(i.staleKeys) > 0 {
		keys := slices.Sorted(maps.Keys(i.staleKeys))
		i.staleKeys = map[mactable.Key]bool{}
		for _, key := range keys {
			g.reconcileKey(now, key)
		}
	}
}

func (g *Gateway) reconcileMember(now time.Duration, id mactable.MemberID) {
	seat := g.Table().Seat(id)
	seats := []*mactable.Seat{seat}
	var claimant *peer // of several, the one to which the member came last
	for _, p := range g.peers {
		delete(p.declined, id)
		seats = append(seats, p.table.Seat(id))
		if since, claims := p.claimed[id]; claims && p.table.Seat(id) != nil && (claimant == nil || since > claimant.claimed[id]) {
			claimant = p
		}
	}
	for _, s := range seats {
		if s != nil {
			for _, key := range s.Keys() {
				g.imports.staleKeys[key] = true
			}
		}
	}
	delete(g.imports.crowdedOut, id)

	switch old := g.imports.members[id]; {
	case g.sessions[id] != nil: // a peer never touches a local member
	case claimant != nil:
		if why := g.importMember(now, withPeer(claimant.table.Seat(id).Member(), claimant.name()), 0); why != "" {
			claimant.declined[id] = why
		}
	case old != nil && now < old.claimBy:
		g.importMember(now, new(*seat.Member()), old.claimBy)
	case seat != nil:
		g.removeImport(now, seat, true)
	}
}

// importMember puts a peer's member in the table, as far as the policy allows. Otherwise it
// removes the member, and says why.
func (g *Gateway) importMember(now time.Duration, m *mactable.Member, claimBy time.Duration) (declined string) {
	port, seat := m.Endpoint.GID.GUID(), g.Table().Seat(m.ID)
	grant, admitted := g.policy.grant(Subject{port, m.VNIC})
	m.VLANs, m.Host = commonVLANs(m.VLANs, grant.vlans()), cmp.Or(grant.Name, m.Host)
	switch members, _ := g.Table().Size(); {
	case !admitted || m.VLANs == eth.VLANSet{} || m.ID != g.config.Network.memberID(port, m.VNIC):
		declined = declinedPolicy
	case !m.AcceptsPeers:
		declined = declinedRelease
	case seat == nil && members >= g.config.MaxMembers:
		declined, g.imports.crowdedOut[m.ID] = declinedRoom, true
	}
	if declined != "" {
		if seat != nil {
			g.removeImport(now, seat, false)
		}
		return declined
	}

	g.imports.members[m.ID] = &imported{grant, cmp.Or(grant.MAC, g.config.Network.MAC(port, m.VNIC)), claimBy}
	m.Endpoint.Global = m.Endpoint.Global || g.sharesLID(&m.Endpoint)
	if seat != nil && *seat.Member() == *m {
		return ""
	}
	if seat != nil {
		g.unindexLID(seat)
	}
	g.journal.record(now, change{operation: putPeerMember, member: m})
	g.indexLID(g.Table().Seat(m.ID))
	g.markSharers(now, &m.Endpoint)
	return ""
}

// commonVLANs is empty if the result has too many ranges to be sent.
func commonVLANs(a, b eth.VLANSet) eth.VLANSet {
	var ranges []eth.VLANRange
	for x := range a.Ranges() {
		for y := range b.Ranges() {
			if first, last := max(x.First, y.First), min(x.Last, y.Last); first <= last {
				ranges = append(ranges, eth.VLANRange{First: first, Last: last})
			}
		}
	}
	common, _ := eth.NewVLANSet(ranges...)
	return common
}

func (g *Gateway) reconcileKey(now time.Duration, key mactable.Key) {
	current := g.Table().Lookup(key).Seat
	if current != nil && current.Member().IsLocal() {
		g.markTaken(now, key, current.Member())
		return
	}
	owner, claims := g.claimsOn(key)
	if claims == 0 && current != nil && now < g.imports.members[current.Member().ID].claimBy {
		owner, claims = current, 1
	}
	// An address that two gateways claim takes the LAN until one gives it up.
	if claims == 1 && owner != nil {
		id, declined := owner.Member().ID, g.declineKey(owner, key)
		if declined == "" {
			if owner != current {
				g.journal.record(now, change{operation: putPeerEntry, key: key, id: id})
			}
			return
		}
		if p := g.peerByID(owner.Member().Peer.ID); p != nil {
			p.declined[id] = declined
		}
		if declined == declinedRoom {
			g.imports.crowdedOut[id] = true
		}
	}
	if current != nil {
		// While a peer still lists the key, its host goes on sending from it for a moment.
		g.journal.record(now, change{operation: removeEntry, key: key, lingers: claims > 0 && g.declineKey(current, key) != declinedPolicy})
	}
}

// claimsOn counts the peers' members that have a key. owner is the seat here of one of them,
// or nil if it was not taken.
func (g *Gateway) claimsOn(key mactable.Key) (owner *mactable.Seat, claims int) {
	for _, p := range g.peers {
		there := p.table.Lookup(key).Seat
		if there == nil || !there.Member().IsLocal() {
			continue
		}
		if here := g.Table().Seat(there.Member().ID); here == nil || here.Member().Peer.ID == p.gateway.id { // else the member has moved on
			owner, claims = here, claims+1
		}
	}
	return owner, claims
}

// declineKey says why a peer's member may not have a key in this table, or is empty.
func (g *Gateway) declineKey(seat *mactable.Seat, key mactable.Key) string {
	m, mac := seat.Member(), key.MAC()
	terms, current := g.imports.members[m.ID], g.Table().Lookup(key).Seat
	guests := seat.Guests() // with this key
	if current != seat {
		guests++
	}
	switch _, entries := g.Table().Size(); {
	case !m.VLANs.Contains(key.VLAN()), g.assigned[mac] != nil, g.pinned[mac] && mac != terms.grant.MAC, terms.grant.OwnMACOnly && mac != terms.ownMAC:
		return declinedPolicy
	case mac != m.MAC && 1+guests > terms.grant.MACLimit, current == nil && entries >= g.config.MaxMACs:
		return declinedRoom
	}
	return ""
}

// markTaken tells a local member which peers have one of its keys, at its present address.
func (g *Gateway) markTaken(now time.Duration, key mactable.Key, member *mactable.Member) {
	var takenBy gatewayList
	for _, p := range g.peers {
		if there := p.table.Lookup(key).Seat; there != nil && member.AcceptsPeers && there.Member().ID == member.ID {
			e := there.Member().Endpoint
			e.Global = member.Endpoint.Global // each gateway knows of other ports that share the LID
			if e == member.Endpoint {
				takenBy = takenBy.with(p.gateway.id)
			}
		}
	}
	if takenBy != g.journal.takenBy[key] {
		g.journal.record(now, change{operation: putEntry, key: key, id: member.ID, takenBy: takenBy})
	}
}

// peerEntrySeenOnLAN takes a frame from the uplink whose source is a peer's member's. Either
// the peer put it there, or the station has moved, and only the peer can tell which.
func (g *Gateway) peerEntrySeenOnLAN(now time.Duration, seat *mactable.Seat, key mactable.Key) {
	switch p := g.peerByID(seat.Member().Peer.ID); {
	case now < p.silentAt():
		if len(p.seenOnLAN) == 0 {
			p.seenAt = p.gateway.stamp
		}
		if len(p.seenOnLAN) < maxWithdrawn {
			p.seenOnLAN = append(p.seenOnLAN, key)
		}
	default:
		p.table.Remove(key)
		p.edited = true
		g.record(now, change{operation: removeEntry, key: key, lingers: true})
	}
}

// makeRoomForMember prepares the table for a new local member. If that was a peer's until
// now it keeps its entries, which are returned.
func (g *Gateway) makeRoomForMember(now time.Duration, id mactable.MemberID) []mactable.Key {
	if seat := g.Table().Seat(id); seat != nil {
		g.unindexLID(seat)
		delete(g.imports.members, id)
		return slices.Clone(seat.Keys())
	}
	if members, _ := g.Table().Size(); members >= g.config.MaxMembers {
		for seat := range g.Table().Seats() {
			if !seat.Member().IsLocal() {
				g.imports.staleMembers[seat.Member().ID] = true
				g.removeImport(now, seat, true)
				break
			}
		}
	}
	return nil
}

// makeRoomForEntry reports whether a local member may have one more entry. Peers' entries
// give way.
func (g *Gateway) makeRoomForEntry(now time.Duration) bool {
	full := func() bool {
		_, entries := g.Table().Size()
		return entries >= g.config.MaxMACs
	}
	if !full() || len(g.imports.members) == 0 {
		return !full()
	}
	for seat := range g.Table().Seats() {
		for !seat.Member().IsLocal() && len(seat.Keys()) > 0 {
			g.record(now, change{operation: removeEntry, key: seat.Keys()[len(seat.Keys())-1], lingers: true})
			if !full() {
				return true
			}
		}
	}
	return false
}

// retryImports looks again at what only time or room can change.
func (g *Gateway) retryImports(now time.Duration) {
	i := &g.imports
	members, entries := g.Table().Size()
	for id := range i.crowdedOut {
		seat := g.Table().Seat(id)
		if seat == nil && members < g.config.MaxMembers || i.members[id] != nil && entries < g.config.MaxMACs && 1+seat.Guests() < i.members[id].grant.MACLimit {
			i.staleMembers[id] = true
		}
	}
	for id, m := range i.members {
		if m.claimBy != 0 && now >= m.claimBy {
			i.staleMembers[id] = true
		}
	}
}
