package dataplane

import (
	"eoib/encap"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/drop"
	"eoib/internal/offload"
)

// transmit sends what Ethernet has, as far as the ring has room.
func (e *Engine) transmit() (worked, more bool) {
	e.reap()
	e.blocked = false
	if !e.pending() {
		e.read()
	}
	worked = e.pending()
	e.split()
	for len(e.injections) > 0 && !e.blocked {
		e.blocked = !e.canCopy(eth.MaxFrameLen)
		if !e.blocked {
			e.sendOwn(<-e.injections)
		}
	}
	e.post()
	return worked, worked && !e.blocked && !e.Ethernet.Drained()
}

func (e *Engine) sendOwn(injection Injection) {
	if injection.To.Handle != nil {
		e.copyOut(injection.To, ib.MTU1024, encap.Unknown, injection.Frame)
		return
	}
	e.deliver(injection.Frame, encap.Unknown, false)
	e.write()
}

// pending reports whether frames in the arena have yet to be added to the ring.
func (e *Engine) pending() bool { return len(e.unsent) > 0 || e.splitter.More() }

func (e *Engine) reap() int {
	if e.ring.InFlight() == 0 {
		return 0
	}
	n := e.QP.Reap()
	e.ring.Finish(n)
	return n
}

func (e *Engine) post() {
	if sends := e.ring.Unposted(); len(sends) > 0 {
		e.QP.Post(sends)
		e.sent.moveTo(&e.Traffic.ToFabricFrames, &e.Traffic.ToFabricBytes)
	}
	if !e.pending() {
		e.ring.Seal()
	}
}

func (e *Engine) read() {
	space := e.ring.Space(e.ReadSpace)
	if space == nil {
		e.blocked = true
		return
	}
	n, used, err := e.Ethernet.Read(space, e.packets[:])
	e.ring.Take(used)
	e.unsent, e.ethernetGone = e.packets[:n], err != nil
}

// split adds the waiting packets' frames to the ring, and stops where that is full.
func (e *Engine) split() {
	for e.pending() {
		if !e.splitter.More() {
			p := &e.unsent[0]
			e.unsent = e.unsent[1:]
			if reason := e.route(p); reason != drop.None {
				e.Drops.Add(reason, 1)
				continue
			}
		}
		for e.splitter.More() {
			if !e.ring.HasRoom() {
				e.blocked = true
				return
			}
			headLen, payload, verified := e.splitter.Next(e.ring.Head())
			e.ring.Add(e.to, e.mtu, encap.Checksum(verified), headLen, payload)
			e.sent.add(headLen + len(payload))
		}
	}
}

// route looks a packet up once, however many frames it stands for, and loads it
// into the splitter.
func (e *Engine) route(p *offload.Packet) drop.Reason {
	reason := check(p.Frame())
	if reason != drop.None {
		return reason
	}
	if e.to, reason = e.Policy.FromEthernet(p); reason != drop.None {
		return reason
	}
	if e.splitter.Reset(p) != nil {
		return drop.BadOffload
	}
	if e.splitter.Longest() > p.Frame().Room(e.limits.MTU) {
		e.splitter = offload.Splitter{}
		return drop.Oversize
	}
	e.mtu = e.limits.FabricMTU
	return drop.None
}

// canCopy reports whether the ring has room for a frame that is not in it yet.
func (e *Engine) canCopy(length int) bool { return e.ring.HasRoom() && e.ring.Space(length) != nil }

func (e *Engine) copyOut(to ib.Dest, mtu ib.MTU, sum encap.Checksum, f eth.Frame) {
	space := e.ring.Space(len(f))
	e.ring.Take(copy(space, f))
	e.ring.Add(to, mtu, sum, 0, space[:len(f)])
	e.sent.add(len(f))
}

// relay sends a received frame on. It copies the frame: holding its receive
// buffer instead would let one congested destination stop all reception.
func (e *Engine) relay(to ib.Dest, sum encap.Checksum, f eth.Frame) {
	if !e.canCopy(len(f)) {
		e.post()
		e.reap()
		if !e.canCopy(len(f)) {
			e.Drops.Add(drop.SendFull, 1)
			return
		}
	}
	e.copyOut(to, e.limits.FabricMTU, sum, f)
}
