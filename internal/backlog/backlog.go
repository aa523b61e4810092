// Package backlog holds the datagrams that an engine has received and not yet forwarded. It
// collects each frame's datagrams where the adapter put them, and hands the frames out
// by flow, so that a ping does not wait behind another flow's megabytes. It does no I/O,
// and one goroutine owns a Backlog.
package backlog

import (
	"time"

	"eoib/ib"
	"eoib/internal/largeframe"
	"eoib/internal/offload"
)

// Datagram is one that waits. The first of a frame's datagrams stands for the frame.
type Datagram struct {
	ib.Received
	// Next is the frame's next datagram, or nil.
	Next *Datagram

	isCopy bool // Payload is the Backlog's own memory, and the receive buffer was given back

	// For a frame's first datagram.
	flow      uint16
	cost      int32
	nextFrame *Datagram // in its flow, or else among the free
}

// Backlog is the datagrams of one queue pair.
type Backlog struct {
	unused  []Datagram // never used yet, and so not resident
	free    *Datagram
	room    int
	spent   []ib.Buffer
	lost    int
	flows   flowQueues
	partial partialFrames
}

// New returns a Backlog for a queue pair with this many receive buffers.
func New(buffers int) *Backlog {
	capacity := buffers + maxPartialFrames + maxCopies
	return &Backlog{
		unused: make([]Datagram, capacity), room: capacity, spent: make([]ib.Buffer, 0, 2*capacity),
		partial: partialFrames{open: make([]partialFrame, 0, maxPartialFrames), mayHold: buffers / 4},
	}
}

// Room returns how many datagrams may be added.
func (b *Backlog) Room() int { return b.room }

// Frames returns how many whole frames wait.
func (b *Backlog) Frames() int { return b.flows.frames }

// Add takes a datagram that largeframe.Parse split into h and rest.
func (b *Backlog) Add(now time.Duration, received *ib.Received, h *largeframe.Header, rest []byte) {
	if len(b.partial.open) > 0 && b.extend(received, h) {
		return
	}
	if h.Index > 0 {
		b.Refuse(received)
		b.lost++
		return
	}
	d := b.keep(received)
	d.flow, d.cost = uint16(offload.FlowHash(rest)>>(64-flowBits)), int32(max(len(rest), MinCost))
	if h.More {
		b.begin(now, d, h)
	} else {
		b.flows.push(d)
	}
}

// Refuse gives back the buffer of a datagram that was not added.
func (b *Backlog) Refuse(received *ib.Received) { b.spent = append(b.spent, received.Buffer) }

func (b *Backlog) keep(received *ib.Received) *Datagram {
	d := b.free
	if d != nil {
		b.free = d.nextFrame
	} else {
		d, b.unused = &b.unused[0], b.unused[1:]
	}
	b.room--
	d.Received, d.Next, d.nextFrame, d.isCopy = *received, nil, nil, false
	return d
}

// Next removes the frame whose turn it is, and returns it with its cost: its length, or MinCost
// if that is more. It needs Frames above 0. The datagrams are valid until the next Add, and their
// payloads until then or until the buffers from Spent are released.
func (b *Backlog) Next() (first *Datagram, cost int) {
	first = b.flows.pop()
	b.recycle(first)
	return first, int(first.cost)
}

func (b *Backlog) recycle(first *Datagram) {
	for d := first; d != nil; d = d.Next {
		if d.isCopy {
			b.partial.spare = append(b.partial.spare, d.Payload[:0])
		} else {
			b.spent = append(b.spent, d.Buffer)
		}
		d.nextFrame, b.free = b.free, d
		b.room++
	}
}

// Spent returns the receive buffers that are no longer needed, and how many partial frames and
// stray datagrams were discarded, both since its last call.
func (b *Backlog) Spent() (buffers []ib.Buffer, lost int) {
	buffers, lost = b.spent, b.lost
	b.spent, b.lost = b.spent[:0], 0
	return buffers, lost
}
