package ctrlproto

import (
	"cmp"
	"slices"
	"time"

	"eoib/ib"
	"eoib/mactable"
)

// maxCandidates bounds the gateways that a host remembers. Past epochs are among
// them, so that their adverts cannot be replayed.
const maxCandidates = 64

// candidate is one epoch of a gateway that a host has heard.
type candidate struct {
	id       gatewayID
	epoch    epoch
	advert   *advert
	endpoint mactable.Endpoint
	counter  counter
	heard    time.Duration
	weight   uint64 // in this host's rendezvous hash
	// superseded is set while another epoch of the gateway was heard last.
	superseded bool
	// After a failed join it is not asked again before retryAt. The wait doubles with failures.
	retryAt  time.Duration
	failures int
}

// health ranks what a gateway can do for a host. One that drains still beats one
// that has no uplink.
func (c *candidate) health() int {
	health := 0
	if c.advert.uplinkUp {
		health += 2
	}
	if !c.advert.draining {
		health++
	}
	return health
}

func (c *candidate) isAlive(now time.Duration) bool {
	return !c.superseded && !c.advert.gone && now-c.heard < lostAfter(c.advert.heartbeat)
}

func (c *candidate) owns(from ib.Addr, p Packet) bool {
	return p.epoch == c.epoch && from.GID.GUID() == c.endpoint.GID.GUID()
}

// hear records an advert, and returns nil if it is not news.
func (h *Host) hear(now time.Duration, from ib.Addr, p Packet, m *advert) *candidate {
	at := slices.IndexFunc(h.candidates, func(c *candidate) bool { return c.owns(from, p) })
	if at < 0 {
		h.makeRoom()
		network, id := h.config.Network, h.config.Network.gatewayID(from.GID.GUID(), m.name)
		weight := network.derive64("rendezvous", uint64(id)^uint64(h.self), "")
		at, h.candidates = len(h.candidates), append(h.candidates, &candidate{id: id, epoch: p.epoch, weight: weight})
	}
	c := h.candidates[at]
	if c.advert != nil && p.counter <= c.counter {
		return nil
	}
	c.advert, c.endpoint, c.counter, c.heard = m, located(m.endpoint, from), p.counter, now
	for _, other := range h.candidates {
		if other.id == c.id {
			other.superseded = other != c
		}
	}
	return c
}

// makeRoom forgets the gateway heard longest ago, but never the host's own.
func (h *Host) makeRoom() {
	if len(h.candidates) < maxCandidates {
		return
	}
	others := slices.DeleteFunc(slices.Clone(h.candidates), func(c *candidate) bool { return h.session != nil && h.session.gateway == c })
	oldest := slices.MinFunc(others, func(a, b *candidate) int { return cmp.Compare(a.heard, b.heard) })
	h.candidates = slices.DeleteFunc(h.candidates, func(c *candidate) bool { return c == oldest })
}

// best returns the gateway to ask, or nil. Among equals the rendezvous hash
// spreads the hosts, and moves only those of a gateway that is gone.
func (h *Host) best(now time.Duration) *candidate {
	var best *candidate
	for _, c := range h.candidates {
		if !c.isAlive(now) || now < c.retryAt {
			continue
		}
		if best == nil || cmp.Or(
			cmp.Compare(c.health(), best.health()),
			cmp.Compare(c.advert.priority, best.advert.priority),
			cmp.Compare(c.weight, best.weight),
		) > 0 {
			best = c
		}
	}
	return best
}

// backOff keeps the host from asking c again at once. The wait stays short, so that
// a host that was refused is in soon after the operator has allowed it.
func (h *Host) backOff(now time.Duration, c *candidate) {
	const first, doublings = 250 * time.Millisecond, 3
	c.retryAt = now + h.jitter(first<<min(c.failures, doublings))
	c.failures++
}
