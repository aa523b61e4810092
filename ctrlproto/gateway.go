package ctrlproto

import (
	"math/rand/v2"
	"slices"
	"time"

	"eoib/eth"
	"eoib/ib"
	"eoib/mactable"
)

// solicitedEvery bounds the adverts that solicitations cause.
const solicitedEvery = 20 * time.Millisecond

// GatewayConfig sets up a Gateway.
type GatewayConfig struct {
	Network   Network
	Partition ib.PKey
	Name      string
	Priority  Priority
	// Endpoint's control QP sends every packet, and takes solicitations and joins.
	Endpoint mactable.Endpoint
	// SessionQPN takes the members' packets, so that no flood of joins crowds them out.
	SessionQPN ib.QPN
	MTU        eth.MTU
	FabricMTU  ib.MTU
	Timers     Timers
	// MaxMembers and MaxMACs are at most the constants of those names. Assigned
	// MACs count towards MaxMACs, but are never refused for it.
	MaxMembers, MaxMACs int
	// Rand must be unpredictable wherever keys are used.
	Rand *rand.Rand
	// OnMember is as in mactable.Options. It is called in the middle of a step, so prefer
	// Output.Members.
	OnMember func(*mactable.Seat, bool)
}

// Gateway is the gateway's state machine. It admits nobody until SetPolicy, and
// advertises its uplink as down until SetUplink.
type Gateway struct {
	outbox
	config  GatewayConfig
	epoch   epoch
	groups  Groups
	journal journal
	senders *mactable.Senders

	policy Policy
	pinned map[eth.MAC]bool

	sessions map[mactable.MemberID]*session
	assigned map[eth.MAC]*session
	byLID    map[ib.LID][]*session
	ended    map[mactable.MemberID]joinOrder
	probed   []*session
	bridging int // how many members may have guests

	flaps    map[mactable.Key]*flap
	refusals refusals

	uplinkUp, draining bool
	advertised         time.Duration
	advertAt           time.Duration
	probeAt            time.Duration
	swept              time.Duration
	last               time.Duration // the latest time that it was told
}

// NewGateway starts a new epoch, with an empty table.
func NewGateway(now time.Duration, config GatewayConfig) *Gateway {
	id := config.Network.gatewayID(config.Endpoint.GID.GUID(), config.Name)
	g := &Gateway{
		config:   config,
		epoch:    epoch(config.Rand.Uint64() | 1),
		groups:   config.Network.discovery(config.Partition).of(id, config.FabricMTU),
		senders:  mactable.NewSenders(config.Rand.Uint64()),
		sessions: map[mactable.MemberID]*session{},
		assigned: map[eth.MAC]*session{},
		byLID:    map[ib.LID][]*session{},
		ended:    map[mactable.MemberID]joinOrder{},
		flaps:    map[mactable.Key]*flap{},
		advertAt: now, probeAt: never, swept: now, last: now,
	}
	g.refusals.budget.SetRate(refusalsPerSecond)
	table := mactable.New(mactable.Options{
		MaxMembers: config.MaxMembers, MaxEntries: config.MaxMACs + config.MaxMembers,
		Seed: config.Rand.Uint64(), OnMember: g.reportMembers(config.OnMember),
	})
	g.journal = newJournal(table, func(m message) { g.broadcast(g.groups.Table, g.epoch, m) })
	return g
}

// Table returns the table, which only the machine may write.
func (g *Gateway) Table() *mactable.Table { return g.journal.table }

// Senders returns the index of members by address, which only the machine may write.
func (g *Gateway) Senders() *mactable.Senders { return g.senders }

// Groups returns the groups that the gateway needs joined.
func (g *Gateway) Groups() Groups { return g.groups }

// Floods reports whether any member bridges addresses other than its own.
func (g *Gateway) Floods() bool { return g.bridging > 0 }

// Deadline returns when Tick is next due.
func (g *Gateway) Deadline() time.Duration {
	return min(g.advertAt, g.probeAt, g.journal.deadline())
}

// Tick does what is due.
func (g *Gateway) Tick(now time.Duration) {
	g.advance(now)
	if now-g.swept >= g.config.Timers.Heartbeat {
		g.sweep(now)
	}
	if now >= g.probeAt {
		g.probeHolders(now)
	}
	g.journal.tick(now)
	if now >= g.advertAt {
		g.advertise(now, false)
	}
}

// advance moves the gateway's clock on. If the gateway was paused it could not hear its
// members, so that time does not count towards their expiry.
func (g *Gateway) advance(now time.Duration) {
	if stall := now - g.last; stall > probeAfter(g.config.Timers.Heartbeat) {
		for _, s := range g.sessions {
			s.heard += stall
		}
	}
	g.last = now
}

func (g *Gateway) sweep(now time.Duration) {
	g.swept = now
	for s := range g.eachSession {
		if now-s.heard >= g.config.Timers.Expiry {
			g.remove(now, s, "it fell silent")
		}
	}
	for id, order := range g.ended {
		if !g.isFresh(now, order.stamp) {
			delete(g.ended, id)
		}
	}
	g.forgetFlaps(now)
}

// eachSession yields in the table's order, which a simulation can replay.
func (g *Gateway) eachSession(yield func(*session) bool) {
	for seat := range g.Table().Seats() {
		if !yield(g.sessions[seat.Member().ID]) {
			return
		}
	}
}

func (g *Gateway) advertise(now time.Duration, gone bool) {
	c, e := &g.config, g.config.Endpoint
	e.Global = e.Global || g.sharesLID(&e)
	g.broadcast(g.groups.Discovery, g.epoch, &advert{
		uplinkUp: g.uplinkUp, draining: g.draining, gone: gone,
		priority: c.Priority, heartbeat: c.Timers.Heartbeat, stamp: stamp(now),
		oldest: g.journal.oldest, latest: g.journal.latest(), endpoint: e, name: c.Name,
	})
	g.advertised, g.advertAt = now, now+c.Timers.Heartbeat
	if g.draining {
		g.advertAt = now + probeEvery(c.Timers.Heartbeat)
	}
}

// Handle takes a packet that Open accepted. An error says why it was ignored.
func (g *Gateway) Handle(now time.Duration, from ib.Addr, p Packet) error {
	g.advance(now)
	switch m := p.body.(type) {
	case *solicit:
		g.advertAt = min(g.advertAt, g.advertised+solicitedEvery)
	case *join:
		return g.handleJoin(now, from, p, m)
	case memberMessage:
		return g.handleMember(now, from, p, m)
	case *echo:
		return g.answerEcho(g.Table(), from, m)
	}
	return nil
}

// Reject takes a packet that Open turned down, and notes a host that cannot be
// understood. It returns err, as a host's does.
func (g *Gateway) Reject(now time.Duration, from ib.Addr, p Packet, err error) error {
	trouble, ok := unreadable(p, err, "host")
	switch m := p.body.(type) {
	case *solicit:
		g.noteRefusal(now, Subject{from.GID.GUID(), m.vnic}, m.host, trouble)
	case nil:
		if ok {
			g.noteRefusal(now, Subject{Port: from.GID.GUID()}, "", trouble)
		}
	}
	return err
}

// SetPolicy puts a policy in force, and the keys that the codec now has. Members
// that it no longer admits are removed; others change only if their grant did.
func (g *Gateway) SetPolicy(now time.Duration, policy Policy, keys []Key) {
	g.policy, g.pinned = policy, policy.pinned()
	ids := keyIDs(keys)
	for s := range g.eachSession {
		if len(ids)+len(s.keys) > 0 && !slices.ContainsFunc(s.keys, func(id keyID) bool { return slices.Contains(ids, id) }) {
			g.remove(now, s, "it has no key that is still valid")
			continue
		}
		g.review(now, s)
	}
	g.journal.flush(now)
}

// SetUplink tells the gateway the state of its uplink, and the network's MTU.
func (g *Gateway) SetUplink(now time.Duration, up bool, mtu eth.MTU) {
	if up != g.uplinkUp {
		g.uplinkUp, g.advertAt = up, now
	}
	if mtu != g.config.MTU {
		g.config.MTU = mtu
		for s := range g.eachSession {
			g.review(now, s)
		}
	}
}

// SetEndpoint tells the gateway of its port's new address or membership.
func (g *Gateway) SetEndpoint(now time.Duration, e mactable.Endpoint) {
	if e != g.config.Endpoint {
		g.config.Endpoint, g.advertAt = e, now
	}
}

// SetDraining asks the members to move to another gateway, or stops asking.
func (g *Gateway) SetDraining(now time.Duration, draining bool) {
	g.draining, g.advertAt = draining, now
	for _, s := range g.sessions {
		s.stranded = false
	}
}

// Remaining returns how many members there are, and how many of those have said
// that they have no other gateway to drain to.
func (g *Gateway) Remaining() (members, stranded int) {
	for _, s := range g.sessions {
		if s.stranded {
			stranded++
		}
	}
	return len(g.sessions), stranded
}

// Stop tells the hosts that the gateway is gone, so that they need not wait to
// find out. They keep their tables. The machine must not be used afterwards but
// to Take.
func (g *Gateway) Stop(now time.Duration) { g.advertise(now, true) }
