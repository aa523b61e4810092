package ethport

import (
	"fmt"
	"sync"
	"sync/atomic"

	"eoib/internal/offload"
)

// transport is a protocol whose frames can be merged.
type transport uint8

const (
	tcp transport = iota
	udp
	transports
)

func transportOf(merged offload.Write) transport {
	var h offload.Header
	h.Decode(merged.Parts[0])
	if h.GSO == offload.GSOUDP {
		return udp
	}
	return tcp
}

// maxRefusals is when merging is turned off: after this many merged writes in a row
// that the kernel refused, though it took the same frames singly.
const maxRefusals = 4

// merging learns which merged frames a port's kernel takes.
type merging struct {
	name     string
	warn     func(error)
	warned   sync.Once
	refusals [transports]atomic.Int32 // in a row; never reset once at maxRefusals
}

func (m *merging) allows(t transport) bool { return m.refusals[t].Load() < maxRefusals }

func (m *merging) forbid(t transport) { m.refusals[t].Store(maxRefusals) }

func (m *merging) accepted(writes []offload.Write) {
	for i := range writes {
		if len(writes[i].Frames) == 1 {
			continue
		}
		refusals := &m.refusals[transportOf(writes[i])]
		if n := refusals.Load(); n > 0 && n < maxRefusals {
			refusals.CompareAndSwap(n, 0)
		}
	}
}

func (m *merging) refused(w offload.Write) {
	if t := transportOf(w); m.refusals[t].Add(1) == maxRefusals {
		m.warned.Do(func() {
			m.warn(fmt.Errorf("write to %q: the kernel refuses merged %s frames, so they go singly, which is slower; Linux 6.2 and later take them",
				m.name, [...]string{tcp: "TCP", udp: "UDP"}[t]))
		})
	}
}
