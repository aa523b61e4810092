package mactable

import (
	"iter"

	"eoib/ib"
)

// Senders finds the member that a datagram came from, which a gateway needs in
// order to learn from it. Only Find may be called beside the writer.
type Senders struct{ index index }

// NewSenders returns an empty index. See Options.Seed.
func NewSenders(seed uint64) *Senders { return &Senders{index{seed: seed}} }

func (s *Senders) key(a *ib.Addr) uint64 {
	if a.GID == (ib.GID{}) {
		return 1<<40 | uint64(a.LID)<<24 | uint64(a.QPN)
	}
	return scatter(uint64(a.GID.GUID()), s.index.seed) ^ uint64(a.QPN) | 1<<63
}

// keys yields each form in which a datagram from e can show its source.
func (s *Senders) keys(e *Endpoint) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, qpn := range e.DataQPNs() {
			if !yield(s.key(&ib.Addr{QPN: qpn, GID: e.GID})) {
				return
			}
			if !e.Global && !yield(s.key(&ib.Addr{LID: e.LID, QPN: qpn})) {
				return
			}
		}
	}
}

// Find returns the seat whose member has the data QP from, or nil.
func (s *Senders) Find(from *ib.Addr) *Seat {
	if seat := s.index.get(s.key(from)).Seat; seat != nil && seat.Member().Endpoint.Sent(from) {
		return seat
	}
	return nil
}

// Add indexes a member's present endpoint. It takes over addresses that others
// had: LIDs and QPNs are reused, and the latest word is the right one.
func (s *Senders) Add(seat *Seat) {
	for key := range s.keys(&seat.Member().Endpoint) {
		if s.index.get(key).Seat != seat {
			s.index.put(key, seat, 0)
		}
	}
}

// Remove forgets a member's present endpoint.
func (s *Senders) Remove(seat *Seat) {
	for key := range s.keys(&seat.Member().Endpoint) {
		if s.index.get(key).Seat == seat {
			s.index.remove(key)
		}
	}
}
