package encap

import (
	"time"

	"eoib/eth"
	"eoib/ib"
)

const (
	// segmentTimeout is how long a partial frame waits. It is far shorter than the
	// time in which a sender's segment ids wrap.
	segmentTimeout = 50 * time.Millisecond
	// A frame's segments leave back to back, so few senders are ever in mid-frame.
	setBits    = 6
	ways       = 4
	bufferSize = eth.MaxFrameLen + fcsLen
)

// stream is datagrams that keep their order: the fabric may let one virtual lane,
// or multicast, overtake another.
type stream struct {
	from      ib.Addr
	sl        ib.SL
	multicast bool
}

type partial struct {
	stream
	frame   []byte // nil while unused
	next    Header
	started time.Duration
}

// Reassembler joins the segments that arrive at one queue pair, in fixed memory.
// It keeps one partial frame a sender, and anything but its next segment
// discards that. One goroutine owns a Reassembler.
type Reassembler struct {
	sets [1 << setBits][ways]partial
	open int
	free [][]byte
	lent [][]byte
	lost int
}

// NewReassembler allows for batch calls of Add between calls of Release.
func NewReassembler(batch int) *Reassembler {
	count := ways<<setBits + batch
	r := &Reassembler{free: make([][]byte, count), lent: make([][]byte, 0, batch)}
	memory := make([]byte, count*bufferSize)
	for i := range r.free {
		r.free[i] = memory[i*bufferSize:][:0:bufferSize]
	}
	return r
}

// Add takes a datagram that ParseHeader split into h and rest, and returns the
// frame that it completes, if any. An unsegmented frame is returned where it
// lies; a reassembled one is valid until Release.
func (r *Reassembler) Add(now time.Duration, d *ib.Received, h Header, rest []byte) (frame eth.Frame, whole bool) {
	if r.open == 0 && !h.isSegment() {
		return h.trimFCS(rest), true
	}
	key := stream{d.From, d.SL, d.Multicast}
	p := r.find(key)
	if p != nil && (p.next != h.place() || now-p.started > segmentTimeout || len(p.frame)+len(rest) > bufferSize) {
		r.discard(p)
		p = nil
	}
	if p == nil {
		switch {
		case !h.isSegment():
			return h.trimFCS(rest), true
		case h&indexMask != 0 || len(rest) > bufferSize:
			r.lost++
			return nil, false
		}
		p = r.begin(key, now)
	}
	p.frame, p.next = append(p.frame, rest...), h.next()
	if h&moreBit != 0 {
		return nil, false
	}
	frame, p.frame = p.frame, nil
	r.lent = append(r.lent, frame[:0])
	r.open--
	return h.trimFCS(frame), true
}

func (r *Reassembler) set(key stream) *[ways]partial {
	const golden = 0x9E3779B97F4A7C15
	mix := uint64(key.from.GID.GUID()) ^ uint64(key.from.LID)<<24 ^ uint64(key.from.QPN)<<40
	return &r.sets[mix*golden>>(64-setBits)]
}

func (r *Reassembler) find(key stream) *partial {
	set := r.set(key)
	for i := range set {
		if p := &set[i]; p.frame != nil && p.stream == key {
			return p
		}
	}
	return nil
}

// begin opens a partial frame, in place of its set's oldest if need be.
func (r *Reassembler) begin(key stream, now time.Duration) *partial {
	set := r.set(key)
	p := &set[0]
	for i := 1; i < ways && p.frame != nil; i++ {
		if set[i].frame == nil || set[i].started < p.started {
			p = &set[i]
		}
	}
	if p.frame != nil {
		r.discard(p)
	}
	last := len(r.free) - 1
	*p = partial{stream: key, frame: r.free[last], started: now}
	r.free = r.free[:last]
	r.open++
	return p
}

func (r *Reassembler) discard(p *partial) {
	r.free = append(r.free, p.frame[:0])
	p.frame = nil
	r.open--
	r.lost++
}

// Expire discards the partial frames that have waited too long.
func (r *Reassembler) Expire(now time.Duration) {
	for s := 0; s < len(r.sets) && r.open > 0; s++ {
		for w := range ways {
			if p := &r.sets[s][w]; p.frame != nil && now-p.started > segmentTimeout {
				r.discard(p)
			}
		}
	}
}

// Release takes back the frames that Add returned, and reports how many partial
// frames and stray segments were discarded since its last call.
func (r *Reassembler) Release() (lost int) {
	r.free, r.lent = append(r.free, r.lent...), r.lent[:0]
	lost, r.lost = r.lost, 0
	return lost
}
