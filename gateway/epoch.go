package gateway

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/control"
	"eoib/internal/dataplane"
	"eoib/internal/wiring"
	"eoib/mactable"
)

// controlDepth lets each of a gateway's two control QPs hold what thousands of hosts send
// while it is busy for a moment.
const controlDepth = 1024

// epoch is the gateway on one opening of its port, with a machine and a table of its own.
// It is the attachment's wiring.Role.
type epoch struct {
	daemon     *daemon
	port       *wiring.Attachment
	fabricMTU  ib.MTU
	forwarding *forwarding
	machine    *ctrlproto.Gateway // needs daemon.mu
}

// serve runs one epoch.
func (d *daemon) serve(ctx context.Context, port *wiring.Attachment) error {
	c, portMTU := &d.config, port.Port.Status().MTU
	if c.FabricMTU > portMTU {
		return fmt.Errorf("--fabric-mtu is %d, but the port's MTU is %d: lower the one or raise the other", c.FabricMTU, portMTU)
	}
	if err := port.Port.Claim(fmt.Sprintf("a gateway named %q in network %q of partition %s", c.Name, c.Network, c.PKey.Full())); err != nil {
		return fmt.Errorf("%w: give each its own --name", err)
	}
	return port.Run(ctx, d.beginEpoch(port, cmp.Or(c.FabricMTU, min(portMTU, ib.MTU2048))))
}

func (d *daemon) beginEpoch(port *wiring.Attachment, fabricMTU ib.MTU) *epoch {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, now := &d.config, d.iface.Now()
	machine := ctrlproto.NewGateway(now, ctrlproto.GatewayConfig{
		Network: c.Network, Partition: c.PKey, Name: c.Name, Priority: c.Priority,
		Endpoint: *port.Endpoint(), SessionQPN: port.ControlQPN(1), MTU: d.link.mtu, FabricMTU: fabricMTU,
		Timers: c.timers(), MaxMembers: c.MaxVNICs, MaxMACs: c.MaxMACs, Rand: port.Rand,
	})
	e := &epoch{daemon: d, port: port, fabricMTU: fabricMTU, machine: machine}
	e.forwarding = newForwarding(machine.Table(), machine.Senders(), c.MaxVNICs, port.Rand.Uint64())
	e.applyPolicy(now)
	machine.SetUplink(now, d.link.trouble == "", d.link.mtu)
	machine.SetDraining(now, d.draining)
	e.publish(now)
	d.epoch = e
	return e
}

// applyPolicy needs daemon.mu.
func (e *epoch) applyPolicy(now time.Duration) {
	e.machine.SetPolicy(now, e.daemon.policy, e.daemon.keys)
	for seat := range e.machine.Table().Seats() {
		e.limitFlooding(seat)
	}
}

func (e *epoch) limitFlooding(seat *mactable.Seat) {
	e.forwarding.memberFlood[seat.Number()].SetRate(uint32(e.machine.Terms(seat.Member().ID).FloodLimit))
}

// publish carries out what the machine has put out. Each change of the machine is followed
// by it, under daemon.mu. The engines learn of a change before any packet tells of it.
func (e *epoch) publish(now time.Duration) {
	output, own := e.machine.Take(), e.port.Endpoint()
	e.port.Routes.SetGlobal(own.Global)
	e.port.Follow(output.Members, e.machine.Groups())
	for _, change := range output.Members {
		e.limitFlooding(change.Seat)
	}
	e.forwarding.setView(view{own: own, limits: dataplane.Limits{MTU: e.daemon.link.mtu, FabricMTU: e.fabricMTU}, floods: e.machine.Floods()})
	e.port.Control.Post(now, output, e.machine.Deadline())
}

// change runs edit on the machine under the lock, and publishes the result.
func (e *epoch) change(edit func(now time.Duration)) {
	e.daemon.mu.Lock()
	defer e.daemon.mu.Unlock()
	now := e.daemon.iface.Now()
	edit(now)
	e.publish(now)
}

// Policy implements wiring.Role.
func (e *epoch) Policy(queue int) dataplane.Policy {
	return &forwarder{forwarding: e.forwarding, routes: e.port.Routes, learner: e, queue: queue}
}

// Step implements wiring.Role.
func (e *epoch) Step(input control.Input) {
	e.change(func(now time.Duration) {
		e.machine.SetEndpoint(now, *e.port.Endpoint())
		input.Apply(now, e.machine)
	})
}

// Stop implements wiring.Role.
func (e *epoch) Stop() {
	e.change(func(now time.Duration) {
		e.machine.Stop(now)
		e.daemon.epoch = nil
	})
}

// learn implements learner.
func (e *epoch) learn(key mactable.Key, at *mactable.Member) (err error) {
	e.change(func(now time.Duration) {
		if at == nil {
			err = e.machine.SeenOnLAN(now, key)
		} else {
			err = e.machine.Learn(now, at.ID, key)
		}
	})
	return err
}
