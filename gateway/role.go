package gateway

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/dataplane"
	"eoib/internal/vport"
	"eoib/mactable"
)

// lanAgeing is how long a quiet address counts as on the LAN, as on a Linux bridge.
const lanAgeing = 5 * time.Minute

// tenancy is one epoch of the gateway, on one opening of its port. The engines
// read it without the lock.
type tenancy struct {
	port      *vport.Port
	machine   *ctrlproto.Gateway
	fabricMTU ib.MTU
	view      atomic.Pointer[view]

	lan       *mactable.Sightings
	lanFlood  dataplane.Limiter
	seatFlood []dataplane.Limiter // by seat number
}

// view is what the engines need of the state under the lock.
type view struct {
	limits dataplane.Limits
	floods bool // some member may have silent guests
}

// Attach implements vport.Role.
func (d *daemon) Attach(now time.Duration, port *vport.Port) (vport.Machine, error) {
	c, portMTU := &d.config, port.Attrs().MTU
	if c.FabricMTU > portMTU {
		return nil, fmt.Errorf("--fabric-mtu is %d, but the port's MTU is %d: lower the one or raise the other", c.FabricMTU, portMTU)
	}
	if err := port.Claim(fmt.Sprintf("a gateway named %q in network %q of partition %s", c.Name, c.Network, c.PKey.Full())); err != nil {
		return nil, fmt.Errorf("%w: give each its own --name", err)
	}
	t := &tenancy{
		port: port, fabricMTU: cmp.Or(c.FabricMTU, min(portMTU, ib.MTU2048)),
		lan: mactable.NewSightings(port.Rand.Uint64(), lanAgeing), seatFlood: make([]dataplane.Limiter, c.MaxVNICs),
	}
	t.lanFlood.SetRate(uint32(ctrlproto.DefaultGrant().FloodLimit))
	t.machine = ctrlproto.NewGateway(now, ctrlproto.GatewayConfig{
		Network: c.Network, Partition: c.PKey, Name: c.Name, Priority: c.Priority,
		Endpoint: *port.Endpoint(), SessionQPN: port.SessionQPN(), MTU: d.link.mtu, FabricMTU: t.fabricMTU,
		Timers: c.timers(), MaxMembers: c.MaxVNICs, MaxMACs: c.MaxMACs, Rand: port.Rand,
		OnMember: func(seat *mactable.Seat, present bool) {
			port.OnMember(seat, present)
			t.limitFlooding(seat)
		},
	})
	d.tenancy = t
	d.applyPolicy(now)
	t.machine.SetUplink(now, d.link.trouble == "", d.link.mtu)
	t.machine.SetDraining(now, d.draining)
	return t.machine, nil
}

func (t *tenancy) limitFlooding(seat *mactable.Seat) {
	t.seatFlood[seat.Number()].SetRate(uint32(t.machine.Terms(seat.Member().ID).FloodLimit))
}

func (d *daemon) applyPolicy(now time.Duration) {
	d.machine.SetPolicy(now, d.policy, d.keys)
	for seat := range d.machine.Table().Seats() {
		d.limitFlooding(seat)
	}
}

// Policy implements vport.Role.
func (d *daemon) Policy(queue int) dataplane.Policy {
	return &forwarder{tenancy: d.tenancy, vport: d.vport, queue: queue, table: d.machine.Table(), senders: d.machine.Senders()}
}

// Settle implements vport.Role.
func (d *daemon) Settle(time.Duration, ctrlproto.Output) {
	v := view{dataplane.Limits{MTU: d.link.mtu, FabricMTU: d.fabricMTU}, d.machine.Floods()}
	if old := d.view.Load(); old == nil || *old != v {
		d.view.Store(new(v))
	}
	d.port.SetGlobal(d.port.Endpoint().Global)
}

// Detach implements vport.Role.
func (d *daemon) Detach(now time.Duration) {
	d.machine.Stop(now)
	d.tenancy = nil
}
