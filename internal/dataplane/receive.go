package dataplane

import (
	"time"

	"eoib/encap"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/drop"
	"eoib/internal/offload"
)

// The engine converts between encap.Checksum and offload.Verified by a cast. This fails
// to compile if their values come to differ.
var _ = [1]struct{}{}[offload.TCPGood^offload.Verified(encap.TCPGood)|offload.UDPGood^offload.Verified(encap.UDPGood)]

// receive forwards one batch of datagrams, and returns how many there were. Their
// frames are written to Ethernet from where the adapter put them.
func (e *Engine) receive(now time.Duration) int {
	n := e.QP.Receive(e.received[:])
	if n == 0 {
		return 0
	}
	if now < e.discardUntil || !e.isFresh() {
		e.Drops.Add(drop.Stale, n)
		return n
	}
	var accepted tally
	var relayed uint64
	var last lastVerdict
	for i := range n {
		d := &e.received[i]
		if last.appliesTo(d) {
			accepted.add(len(d.Payload) - encap.HeaderLen)
			e.deliver(d.Payload[encap.HeaderLen:], last.sum, last.untag)
			continue
		}
		frame, sum, reason := e.unwrap(now, d)
		var verdict Verdict
		if frame != nil {
			verdict, reason = e.Policy.FromFabric(d, frame)
		}
		last.set(d, frame, sum, verdict, reason)
		if reason != drop.None {
			e.Drops.Add(reason, 1)
		}
		if verdict.Relay.Handle != nil {
			e.relay(verdict.Relay, sum, frame)
			relayed++
		} else if !verdict.Deliver {
			continue
		}
		accepted.add(len(frame))
		if verdict.Deliver {
			e.deliver(frame, sum, verdict.Untag)
		}
	}
	if relayed > 0 {
		e.post()
		e.Traffic.Relayed.Add(relayed)
	}
	e.write()
	accepted.moveTo(&e.Traffic.FromFabricFrames, &e.Traffic.FromFabricBytes)
	e.Drops.Add(drop.Reassembly, e.reassembler.Release())
	return n
}

func (e *Engine) write() {
	if len(e.frames) > 0 {
		e.Ethernet.Write(e.frames, e.verified, e.fresh)
		e.frames, e.verified = e.frames[:0], e.verified[:0]
	}
}

func (e *Engine) deliver(frame eth.Frame, sum encap.Checksum, untag bool) {
	if untag {
		frame = frame.PopTag()
	}
	e.frames, e.verified = append(e.frames, frame), append(e.verified, offload.Verified(sum))
}

// unwrap returns the frame that a datagram completes, if it passes the checks, or nil.
func (e *Engine) unwrap(now time.Duration, d *ib.Received) (eth.Frame, encap.Checksum, drop.Reason) {
	if reason := e.Policy.Screen(d); reason != drop.None {
		return nil, 0, reason
	}
	header, rest, ok := encap.ParseHeader(d.Payload)
	if !ok {
		return nil, 0, drop.BadHeader
	}
	frame, whole := e.reassembler.Add(now, d, header, rest)
	if !whole {
		return nil, 0, drop.None
	}
	if reason := check(frame); reason != drop.None {
		return nil, 0, reason
	}
	if len(frame) > eth.HeaderLen+int(e.limits.MTU) && len(frame) > frame.Room(e.limits.MTU) {
		return nil, 0, drop.Oversize
	}
	return frame, header.Checksum(), drop.None
}
