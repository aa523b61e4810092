package vport

import (
	"errors"
	"slices"
	"time"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/bell"
	"eoib/internal/drop"
	"eoib/internal/fabric"
)

const (
	pumpBatch = 64
	sendDepth = 128
	// A host's control QP must hold a gateway's burst of repairs. A gateway's must
	// hold what thousands of hosts send while it is busy for a moment.
	hostReceiveDepth    = 256
	gatewayReceiveDepth = 1024
	// A packet waits this long for its route or its group. The protocol repeats
	// whatever matters.
	parcelLife = 500 * time.Millisecond
	maxParcels = 2 * ctrlproto.MaxMembers
	// lastWords bounds the wait for the packets of a machine that has stopped.
	lastWords = 200 * time.Millisecond
)

// parcel is a packet that waits to be sent.
type parcel struct {
	ctrlproto.Envelope
	handle  ib.Handle
	expires time.Duration
}

type arrival struct {
	from   ib.Addr
	packet ctrlproto.Packet
	err    error
}

// pump is the loop of a control QP: it feeds the machine with packets and time.
// The port's first pump also sends all that the machine puts out.
type pump struct {
	port     *Port
	qp       *mendedQP
	bell     *bell.Waiter
	received [pumpBatch]ib.Received
	arrivals []arrival
	parcels  []parcel
	sends    []ib.Send

	posted, finished int
}

func (p *Port) newPump() (*pump, error) {
	config := fabric.QPConfig{QKey: ctrlproto.ControlQKey, Memory: sendDepth * ctrlproto.MaxPacketLen, SendDepth: sendDepth, RecvDepth: hostReceiveDepth}
	if p.v.config.Gateway {
		config.RecvDepth = gatewayReceiveDepth
	}
	qp, err := p.openQP(config)
	if err != nil {
		return nil, err
	}
	waiter, err := bell.NewWaiter(qp.FD())
	if err != nil {
		return nil, err
	}
	p.bells = append(p.bells, waiter)
	return &pump{port: p, qp: qp, bell: waiter}, nil
}

func (p *Port) enqueue(now time.Duration, envelopes []ctrlproto.Envelope) {
	room := min(len(envelopes), maxParcels-len(p.outbox))
	for _, e := range envelopes[:room] {
		p.outbox = append(p.outbox, parcel{Envelope: e, expires: now + parcelLife})
	}
	p.v.Drops.Add(drop.ControlUnsent, len(envelopes)-room)
}

func (c *pump) run() {
	var stopped time.Time
	for {
		c.finished += c.qp.Reap()
		wait, running, waiting := c.turn()
		c.send()
		if !running {
			if stopped.IsZero() {
				stopped = time.Now()
			}
			if c.posted == c.finished && !waiting || time.Since(stopped) > lastWords {
				return
			}
			wait = time.Millisecond
		}
		c.arrivals = c.arrivals[:0]
		if c.receive(); len(c.arrivals) == 0 && wait > 0 {
			c.rest(wait)
		}
	}
}

// receive checks signatures outside the lock, so strangers cost members little.
func (c *pump) receive() {
	codec := c.port.v.codec.Load()
	for _, d := range c.received[:c.qp.Receive(c.received[:])] {
		packet, err := codec.Open(d.From, d.Payload)
		c.arrivals = append(c.arrivals, arrival{d.From, packet, err})
	}
}

func (c *pump) rest(wait time.Duration) {
	full := c.posted-c.finished == sendDepth
	fd, signalled := c.qp.Arm(full), false
	if fd < 0 {
		wait = min(wait, resetEvery)
	}
	reaped := c.qp.Reap()
	c.finished += reaped
	if c.receive(); len(c.arrivals) == 0 && (!full || reaped == 0) {
		signalled = c.bell.Wait(fd >= 0, wait)
	}
	c.qp.Disarm(signalled)
	if signalled || len(c.arrivals) == 0 {
		c.receive() // before any timer, which a packet that has waited may make needless
	}
}

// turn gives the machine the arrivals and the time, and takes the parcels that
// can be sent. It returns how long the pump may rest, and whether others wait.
func (c *pump) turn() (wait time.Duration, running, waiting bool) {
	p := c.port
	p.v.View(func(now time.Duration) {
		wait, running = time.Hour, p.machine != nil
		if running {
			for _, a := range c.arrivals {
				p.deliver(now, a)
			}
			if c == p.control && now >= p.machine.Deadline() {
				p.machine.Tick(now)
			}
			p.settle(now)
		}
		if c != p.control {
			if len(c.arrivals) > 0 {
				p.Wake()
			}
			return
		}
		c.collect(now)
		if waiting = len(p.outbox) > 0; waiting {
			wait = parcelLife
		}
		if running {
			wait = min(wait, p.machine.Deadline()-now)
		}
	})
	return wait, running, waiting
}

func (p *Port) deliver(now time.Duration, a arrival) {
	err := a.err
	if err == nil {
		err = p.machine.Handle(now, a.from, a.packet)
	} else {
		err = p.machine.Reject(now, a.from, a.packet, err)
	}
	reason := drop.ControlStranger
	switch {
	case err == nil:
		return
	case errors.Is(err, ctrlproto.ErrMalformed):
		reason = drop.ControlMalformed
	case errors.Is(err, ctrlproto.ErrVersion):
		reason = drop.ControlVersion
	case errors.Is(err, ctrlproto.ErrKey):
		reason = drop.ControlKey
	case errors.Is(err, ctrlproto.ErrStale):
		reason = drop.ControlStale
	}
	p.v.Drops.Add(reason, 1)
}

// collect takes from the outbox what has a route, as far as the QP has room.
// Control messages always have a GRH, which tells who sent them.
func (c *pump) collect(now time.Duration) {
	p := c.port
	p.outbox = slices.DeleteFunc(p.outbox, func(next parcel) bool {
		if now > next.expires {
			p.v.Drops.Add(drop.ControlUnsent, 1)
			return true
		}
		if c.posted-c.finished+len(c.parcels) == sendDepth {
			return false
		}
		route, known := ib.Route{LID: next.To.LID, GID: next.To.GID, Global: true}, true
		if next.Group != (ib.MGID{}) {
			route, known = p.groups.controlRoute(next.Group)
			next.To.QPN = ib.MulticastQPN
		}
		if known {
			next.handle = p.routes.borrow(route)
		}
		if next.handle != nil {
			c.parcels = append(c.parcels, next)
		}
		return next.handle != nil
	})
}

func (c *pump) send() {
	if len(c.parcels) == 0 {
		return
	}
	codec, from := c.port.v.codec.Load(), c.port.Endpoint().ControlAddr()
	for _, next := range c.parcels {
		slot := c.qp.Memory()[c.posted%sendDepth*ctrlproto.MaxPacketLen:][:0:ctrlproto.MaxPacketLen]
		c.sends = append(c.sends, ib.Send{Dest: ib.Dest{Handle: next.handle, QPN: next.To.QPN}, Head: codec.Seal(slot, from, next.Packet)})
		c.posted++
	}
	c.qp.Post(c.sends)
	c.parcels, c.sends = c.parcels[:0], c.sends[:0]
}
