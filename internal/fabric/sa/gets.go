package sa

import "sync"

// lostRoundsToStop is more than one, which an outage of the SA could explain.
const lostRoundsToStop = 2

// getHistory finds out whether a port's Gets of a membership are dropped on their way. The
// mlx4 driver does that for a virtual function, and logs a warning on the hypervisor for each.
// The sign is that no Get is ever answered, though joins between them are.
type getHistory struct {
	mu       sync.Mutex
	answered bool
	// A round is lost once a Get that began in it has timed out, and then a join is answered.
	lostRounds int
	timedOut   bool
}

// begin returns the round that a Get belongs to, or false if it should not be sent.
func (h *getHistory) begin() (round int, worthSending bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lostRounds, h.answered || h.lostRounds < lostRoundsToStop
}

func (h *getHistory) getAnswered() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answered = true
}

func (h *getHistory) getTimedOut(round int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timedOut = h.timedOut || round == h.lostRounds
}

func (h *getHistory) joinAnswered() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timedOut {
		h.lostRounds++
		h.timedOut = false
	}
}
