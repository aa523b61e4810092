package vnic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/internal/admin"
	"eoib/internal/dataplane"
	"eoib/internal/ethport"
	"eoib/internal/vport"
	"eoib/mactable"
)

// nic is one vNIC: a TAP, and its attachment to a port.
type nic struct {
	name    string
	config  *Config
	log     *zap.Logger
	tap     *ethport.TAP
	vport   *vport.VPort
	changed chan struct{} // the TAP may need setting

	bridging atomic.Bool
	view     atomic.Pointer[ctrlproto.Membership] // nil with no gateway
	flood    dataplane.Limiter

	// Guarded by the vPort's lock.
	wish     ctrlproto.Wish
	standing standing
	carrier  bool // as the TAP has it
	echoes   map[ctrlproto.Nonce]chan<- time.Time
	*tenancy // nil while the port is not attached
}

// tenancy is the vNIC's time on one opening of its port.
type tenancy struct {
	port      *vport.Port
	machine   *ctrlproto.Host
	announcer *announcer
	reachable <-chan struct{} // closed once the route to the gateway is made
}

// standing is all of the vNIC's state that the TAP shows.
type standing struct {
	ctrlproto.Membership
	portUp, listening bool
	mbps              uint32
}

func (s *standing) joined() bool { return s.Member.ID != 0 }

func (a *agent) open(i int, keys []ctrlproto.Key) (*nic, error) {
	spec, common := a.config.VNICs[i], a.config.Common
	if spec.Fabric != nil {
		common.Fabric = *spec.Fabric
	}
	common.Log = common.Log.With(zap.String("vnic", spec.Name))
	n := &nic{name: spec.Name, config: &a.config, log: common.Log, changed: make(chan struct{}, 1), echoes: map[ctrlproto.Nonce]chan<- time.Time{}}
	var err error
	n.tap, err = ethport.OpenTAP(spec.Name, ethport.Config{Queues: common.Queues, Offload: common.Offload, Warn: func(err error) { n.log.Warn("TAP", zap.Error(err)) }})
	if err != nil {
		return nil, err
	}
	if n.wish.MTU = common.MTU; i < len(a.config.MACs) {
		n.wish.MAC = a.config.MACs[i]
	} else if mac, chosen := n.tap.ChosenMAC(); chosen {
		n.wish.MAC = mac
	}
	if n.vport, err = vport.New(vport.Config{Common: common, Keys: keys, Ethernet: n.tap, Capture: &a.capture, Role: n}); err != nil {
		return nil, errors.Join(err, n.tap.Close())
	}
	return n, nil
}

func (n *nic) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { n.keepLink(ctx) })
	err := n.vport.Run(ctx)
	stop()
	keeper.Wait()
	return errors.Join(err, n.tap.Close())
}

// Attach implements vport.Role.
func (n *nic) Attach(now time.Duration, port *vport.Port) (vport.Machine, error) {
	c := n.config
	machine := ctrlproto.NewHost(now, ctrlproto.HostConfig{
		Network: c.Network, Partition: c.PKey, Host: c.Hostname, VNIC: n.name, Endpoint: *port.Endpoint(), PortMTU: port.Attrs().MTU,
		Wish: n.wish, Ageing: time.Duration(c.Ageing), Rand: port.Rand, OnMember: port.OnMember,
	})
	machine.SetBridging(now, n.bridging.Load())
	n.tenancy = &tenancy{port: port, machine: machine, announcer: startAnnouncer(port)}
	return machine, nil
}

// Policy implements vport.Role.
func (n *nic) Policy(queue int) dataplane.Policy {
	return &forwarder{nic: n, peers: n.port.Peers, table: n.machine.Table(), queue: queue}
}

// Settle implements vport.Role.
func (n *nic) Settle(_ time.Duration, output ctrlproto.Output) {
	s := standing{n.machine.Membership(), n.port.Usable(), n.port.Listening(), n.port.Attrs().Mbps}
	if s.joined() && s.Membership != n.standing.Membership {
		n.port.SetGlobal(s.Member.Endpoint.Global)
		n.reachable = n.port.SetGateway(s.Endpoint)
		n.flood.SetRate(uint32(s.Terms.FloodLimit))
	}
	n.setStanding(s)
	if len(output.Announce) > 0 {
		n.announcer.announce(output.Announce, n.reachable)
	}
	for _, notice := range output.Notices {
		if waiter := n.echoes[notice.Nonce]; notice.Kind == ctrlproto.Echoed && waiter != nil {
			delete(n.echoes, notice.Nonce)
			waiter <- time.Now()
		}
	}
}

// Detach implements vport.Role.
func (n *nic) Detach(time.Duration) {
	n.announcer.stop()
	n.machine.Stop()
	n.tenancy = nil
	n.setStanding(standing{})
}

func (n *nic) setStanding(s standing) {
	old := n.standing
	if s == old {
		return
	}
	n.standing = s
	if s.joined() {
		n.view.Store(new(s.Membership))
	} else {
		n.view.Store(nil)
	}
	select {
	case n.changed <- struct{}{}:
	default:
	}
	gateway := zap.String("gateway", s.Gateway)
	switch {
	case !s.joined() && old.joined():
		n.log.Info("no longer a member", zap.String("gateway", old.Gateway))
	case s.Lost && !old.Lost:
		n.log.Warn("gateway lost; hosts that knew each other keep talking", gateway)
	case s.joined() && !s.Lost && (old.Lost || s.Gateway != old.Gateway || s.Endpoint.Tag != old.Endpoint.Tag || s.Terms != old.Terms || s.Member.MAC != old.Member.MAC):
		n.log.Info("joined", gateway, zap.Stringer("mac", s.Member.MAC), zap.Uint16("mtu", uint16(s.Terms.MTU)), zap.String("vlans", vport.DescribeVLANs(&s.Member, s.Terms)))
	}
}

func (n *nic) report(now time.Duration, r *admin.Interface) {
	s, trouble := &n.standing, n.machine.Trouble(now)
	r.Health = admin.Health{State: admin.Joining, Reason: trouble.Reason.String(), Detail: trouble.Detail}
	switch {
	case s.Lost:
		r.State = admin.GatewayLost
	case !s.joined() && trouble.Reason != ctrlproto.NoAnswer:
		r.State = admin.Refused
	case !s.joined():
	case !s.Ready:
		r.Detail = "collecting the table"
	case !s.UplinkUp:
		r.State, r.Detail = admin.UplinkDown, fmt.Sprintf("the uplink of gateway %s is down, and no other gateway's is up", s.Gateway)
	case !n.carrier:
		r.Detail = "setting up the interface"
	default:
		r.State = admin.Forwarding
	}
	if s.joined() {
		r.MAC, r.MTU, r.VLANs = s.Member.MAC.String(), s.Terms.MTU, vport.DescribeVLANs(&s.Member, s.Terms)
		r.Gateway = vport.DescribeGateway(s.Gateway, &s.Endpoint)
		r.Gateway.LastReply = new(admin.Seconds((now - n.machine.LastReply()).Seconds()))
	}
}

// isSelf reports whether a seat is the vNIC's own.
func isSelf(seat *mactable.Seat, m *ctrlproto.Membership) bool {
	return seat != nil && seat.Member().ID == m.Member.ID
}
