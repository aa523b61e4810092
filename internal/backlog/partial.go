package backlog

import (
	"slices"
	"time"

	"eoib/ib"
	"eoib/internal/largeframe"
)

const (
	// timeout is how long a partial frame waits. It is far shorter than the time in which a
	// sender's ids wrap.
	timeout = 50 * time.Millisecond
	// maxPartialFrames is how many senders may be in mid-frame at once.
	maxPartialFrames = 256
	// maxCopies bounds the memory for the datagrams of partial frames that may hold no more
	// receive buffers. It is allocated as it is first needed.
	maxCopies = 4096
)

// stream is datagrams that keep their order: the fabric may let one virtual lane, or
// multicast, overtake another.
type stream struct {
	from      ib.Addr
	sl        ib.SL
	multicast bool
}

func (s *stream) has(d *ib.Received) bool {
	return s.from == d.From && s.sl == d.SL && s.multicast == d.Multicast
}

// place is a datagram's version, id and index. The next of its frame has one more.
type place uint32

func placeOf(h *largeframe.Header) place {
	p := place(h.ID)<<8 | place(h.Index)
	if h.Large {
		p |= 1 << 24
	}
	return p
}

type partialFrame struct {
	stream
	next        place // of the datagram that it waits for
	first, last *Datagram
	buffers     int // that it holds
	started     time.Duration
}

// partialFrames has at most one for each stream.
type partialFrames struct {
	open          []partialFrame // the oldest first
	held, mayHold int            // receive buffers
	copies        int            // allocated
	spare         [][]byte
}

func (b *Backlog) begin(now time.Duration, first *Datagram, h *largeframe.Header) {
	if len(b.partial.open) == maxPartialFrames {
		b.discard(0)
	}
	b.partial.open = append(b.partial.open, partialFrame{stream{first.From, first.SL, first.Multicast}, placeOf(h) + 1, first, first, 1, now})
	b.partial.held++
}

// extend reports whether it took the datagram, as the next of its stream's partial frame. Any
// other datagram of that stream ends the frame.
func (b *Backlog) extend(received *ib.Received, h *largeframe.Header) bool {
	at := len(b.partial.open) - 1
	for at >= 0 && !b.partial.open[at].has(received) {
		at--
	}
	if at < 0 {
		return false
	}
	p := &b.partial.open[at]
	mustCopy := h.More && b.partial.held >= b.partial.mayHold
	if placeOf(h) != p.next || mustCopy && !b.partial.hasSpare() {
		b.discard(at)
		return false
	}
	d := b.keep(received)
	if mustCopy {
		last := len(b.partial.spare) - 1
		d.Payload, d.isCopy = b.partial.spare[last][:len(received.Payload)], true
		copy(d.Payload, received.Payload)
		b.partial.spare = b.partial.spare[:last]
		b.Refuse(received)
	} else {
		p.buffers++
		b.partial.held++
	}
	p.last.Next, p.last = d, d
	p.next++
	p.first.cost += int32(len(d.Payload))
	if !h.More {
		b.flows.push(b.partial.remove(at))
	}
	return true
}

func (p *partialFrames) hasSpare() bool {
	if len(p.spare) == 0 && p.copies < maxCopies {
		p.spare = append(p.spare, make([]byte, 0, ib.MTU4096))
		p.copies++
	}
	return len(p.spare) > 0
}

func (p *partialFrames) remove(at int) *Datagram {
	first := p.open[at].first
	p.held -= p.open[at].buffers
	p.open = slices.Delete(p.open, at, at+1)
	return first
}

func (b *Backlog) discard(at int) {
	b.recycle(b.partial.remove(at))
	b.lost++
}

// Expire discards the partial frames that have waited too long.
func (b *Backlog) Expire(now time.Duration) {
	for len(b.partial.open) > 0 && now-b.partial.open[0].started > timeout {
		b.discard(0)
	}
}
