package ctrlproto

import (
	"slices"
	"time"

	"eoib/mactable"
)

const (
	// A host asks for what it lacks after a moment, in which another's request may
	// serve it too, and then at doubling intervals.
	firstAsk     = 20 * time.Millisecond
	askDoublings = 5
	// Announcements are single frames, so those that may have been lost are repeated.
	announceEvery  = 200 * time.Millisecond
	announceRounds = 3
)

// tenure is a host's time with one gateway, from one ACK.
type tenure struct {
	gateway *candidate
	ticket  ticket
	wish    Wish
	ack     *ack
	replica *replica
	counter counter // of the gateway's last unicast

	ready bool
	lost  bool
	ended bool // lost, and the gateway has forgotten the session: only a join helps

	heard, acked time.Duration
	refreshed    time.Duration
	refreshAt    time.Duration
	sweepAt      time.Duration

	askAt time.Duration
	asks  int

	unannounced   []mactable.Key
	announceAt    time.Duration
	announcements int
}

func (h *Host) beginTenure(now time.Duration, p Packet, m *ack) {
	a, old := h.attempt, h.tenure
	t := &tenure{
		gateway: a.gateway, ticket: ticket{m.member.ID, a.nonce}, wish: a.wish, counter: p.counter,
		replica: newReplica(h.table, m.member.ID, m.joined), ready: old != nil && old.ready,
		refreshed: longAgo, sweepAt: now + m.timers.Expiry, askAt: now + firstAsk/4,
		unannounced: h.held(), announceAt: now,
	}
	switch {
	case old == nil:
	case old.gateway.id != t.gateway.id:
		h.tell(old, &leave{old.ticket})
		h.table.Clear()
	case old.gateway == t.gateway && !old.lost:
		t.replica, t.sweepAt, t.unannounced = old.replica, old.sweepAt, nil
		t.replica.joined, t.replica.latest = m.joined, max(t.replica.latest, m.joined)
	}
	h.table.PutMember(m.member)
	h.table.Put(now, m.member.Key(), m.member.ID)
	a.gateway.failures = 0
	h.tenure, h.attempt, h.chooseAt, h.troubled = t, nil, now, longAgo
	h.acked(now, m)
}

// held returns the guests that are behind the vNIC, as far as the host knows.
func (h *Host) held() []mactable.Key {
	seat := h.table.Seat(h.self)
	if seat == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(seat.Keys()), func(key mactable.Key) bool {
		return key == seat.Member().Key() || h.table.Lookup(key).Disowned()
	})
}

func (h *Host) dropTenure() {
	h.tenure = nil
	h.table.Clear()
}

func (h *Host) tell(t *tenure, m message) {
	to := t.gateway.endpoint.ControlAddr()
	to.QPN = t.ack.sessionQPN
	h.send(to, t.gateway.epoch, m)
}

func (h *Host) acked(now time.Duration, m *ack) {
	t := h.tenure
	t.ack, t.heard, t.acked, t.lost = m, now, now, false
	t.refreshAt = now + h.jitter(m.timers.Refresh)
}

func (h *Host) heartbeat(now time.Duration, m *advert) {
	t := h.tenure
	if m.gone {
		h.lose(now, true)
		return
	}
	t.heard = now
	t.replica.heard(m.oldest, m.latest)
	if t.lost || m.draining && now-t.acked >= probeEvery(m.heartbeat)/2 {
		h.refreshSoon(now)
	}
	h.checkReplica(now)
}

func (h *Host) refreshSoon(now time.Duration) {
	if h.tenure != nil {
		h.tenure.refreshAt = now
	}
}

func (h *Host) lose(now time.Duration, ended bool) {
	t := h.tenure
	t.lost, t.ended, h.chooseAt = true, t.ended || ended, now
}

// handleGateway takes a packet of the tenure's epoch.
func (h *Host) handleGateway(now time.Duration, p Packet) error {
	t := h.tenure
	// A gateway that was cut off has removed its members. A host that applied that
	// would forget peers that it can reach, so it first hears that it is still one.
	switch m := p.body.(type) {
	case *update:
		if !t.lost {
			t.replica.addUpdate(now, m)
		}
	case *chunk:
		if !t.lost {
			t.replica.addChunk(now, m)
		}
	case *ack:
		if !t.accepts(p, m.nonce) {
			return ErrStale
		}
		h.acked(now, m)
	case *probe:
		if !t.accepts(p, m.nonce) {
			return ErrStale
		}
		h.refreshSoon(now)
	case *refusal:
		if !t.accepts(p, m.nonce) {
			return ErrStale
		}
		h.lose(now, true)
		if m.Reason != Unknown {
			h.trouble, h.troubled = m.Trouble, now
			h.dropTenure()
			return nil
		}
	}
	h.checkReplica(now)
	return nil
}

// accepts reports whether a unicast is of this session and new, and takes it as seen.
func (t *tenure) accepts(p Packet, nonce Nonce) bool {
	if t.ended || nonce != t.ticket.nonce || p.counter <= t.counter {
		return false
	}
	t.counter = p.counter
	return true
}

func (h *Host) checkReplica(now time.Duration) {
	t := h.tenure
	t.ready = t.ready || t.replica.following
	switch {
	case t.replica.evicted:
		h.lose(now, true)
	case t.replica.upToDate():
		t.askAt, t.asks = never, 0
	case t.askAt == never:
		t.askAt = now + h.jitter(firstAsk)
	}
}

// lostAt is when the gateway will have been silent, or deaf, for too long. A deaf
// one is given up before it expires its members, which the host must not apply.
func (t *tenure) lostAt() time.Duration {
	timers := t.ack.timers
	patience := lostAfter(timers.Heartbeat)
	return min(t.heard+patience, t.acked+min(timers.Refresh*5/4+patience, timers.Expiry))
}

func (t *tenure) nextRefresh() time.Duration {
	heartbeat := t.ack.timers.Heartbeat
	switch {
	case t.ended:
		return never
	case t.lost:
		return t.refreshAt
	}
	return min(t.refreshAt, max(t.heard+probeAfter(heartbeat), t.refreshed+probeEvery(heartbeat)))
}

// nextSweep waits for a whole table: only that shows what is unconfirmed.
func (t *tenure) nextSweep() time.Duration {
	if t.replica.following && t.replica.hasStale() {
		return t.sweepAt
	}
	return never
}

func (t *tenure) deadline() time.Duration {
	if t.lost {
		return t.nextRefresh()
	}
	return min(t.nextRefresh(), t.lostAt(), t.askAt, t.announceAt, t.nextSweep())
}

func (h *Host) keepTenure(now time.Duration) {
	t := h.tenure
	if !t.lost && now >= t.lostAt() {
		if now-t.heard < lostAfter(t.ack.timers.Heartbeat) {
			h.shun(now, t.gateway) // it is heard but does not hear: try another
		}
		h.lose(now, false)
	}
	if now >= t.nextRefresh() {
		h.refresh(now)
	}
	if t.lost {
		return
	}
	if now >= t.askAt {
		for _, request := range t.replica.requests(t.ticket) {
			h.tell(t, request)
		}
		t.asks = min(t.asks+1, askDoublings)
		t.askAt = now + h.jitter(firstAsk<<t.asks)
	}
	if now >= t.nextSweep() {
		t.replica.sweep()
	}
	if now >= t.announceAt {
		h.announce(now)
	}
}

func (h *Host) refresh(now time.Duration) {
	t := h.tenure
	m := &refresh{ticket: t.ticket, bridging: h.bridging, endpoint: h.config.Endpoint}
	if t.gateway.advert.draining {
		best := h.best(now)
		m.stranded = best == nil || best.health() <= t.gateway.health()
	}
	if seat := h.table.Seat(h.self); seat != nil {
		for _, key := range seat.Keys() {
			if key != seat.Member().Key() && now-h.table.Lookup(key).Seen() >= h.config.Ageing && len(m.withdrawn) < maxWithdrawn {
				m.withdrawn = append(m.withdrawn, key)
			}
		}
	}
	h.tell(t, m)
	retry := probeEvery(t.ack.timers.Heartbeat)
	if t.lost {
		retry = t.ack.timers.Refresh
	}
	t.refreshed, t.refreshAt = now, now+h.jitter(retry)
}

// announce covers the vNIC's own MAC each time, since nothing shows whether the
// LAN has heard it, and a guest's until the gateway has placed it.
func (h *Host) announce(now time.Duration) {
	t := h.tenure
	if t.announcements > 0 {
		t.unannounced = slices.DeleteFunc(t.unannounced, func(key mactable.Key) bool {
			e := h.table.Lookup(key)
			return e.Seat != nil && (e.Disowned() || t.replica.following && !t.replica.staleKeys[key])
		})
	}
	h.output.Announce = append(append(h.output.Announce, t.ack.member.Key()), t.unannounced...)
	t.announceAt = now + announceEvery
	if t.announcements++; t.announcements == announceRounds {
		t.announceAt, t.unannounced = never, nil
	}
}
