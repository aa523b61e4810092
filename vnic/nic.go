package vnic

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/internal/admin/describe"
	"eoib/internal/ethport"
	"eoib/internal/wiring"
)

// controlDepth lets a vNIC's control QP hold a gateway's burst of repairs.
const controlDepth = 256

// nic is one vNIC: a TAP, and its attachment to a port.
type nic struct {
	name          string
	configuredMAC eth.MAC // zero if the settings have none
	config        *Config
	log           *zap.Logger
	tap           *ethport.TAP
	iface         *wiring.Interface
	forwarding    forwarding
	// statusChanged tells the link keeper that the TAP may need setting.
	statusChanged chan struct{}
	// settled is closed once a boot need not wait for the vNIC.
	settled chan struct{}

	// mu also guards the attachment's machine. Nothing that can block is done under it.
	mu       sync.Mutex
	wish     ctrlproto.Wish
	status   nicStatus
	carrier  bool // as the TAP has it
	echoes   map[ctrlproto.Nonce]chan<- time.Time
	attached *attachment // nil while the port is not attached
}

// nicStatus is all of the vNIC's state that the TAP shows.
type nicStatus struct {
	ctrlproto.Membership
	portUp, listening bool
	mbps              uint32
}

func (s *nicStatus) joined() bool { return s.Member.ID != 0 }

// open makes the i-th vNIC of the config.
func (a *agent) open(i int, keys []ctrlproto.Key) (*nic, error) {
	spec, common := a.config.VNICs[i], a.config.Common
	if spec.Fabric != nil {
		common.Fabric = *spec.Fabric
	}
	common.Log = common.Log.With(zap.String("vnic", spec.Name))
	n := &nic{
		name: spec.Name, config: &a.config, log: common.Log,
		statusChanged: make(chan struct{}, 1), settled: make(chan struct{}), echoes: map[ctrlproto.Nonce]chan<- time.Time{},
	}
	var err error
	n.tap, err = ethport.OpenTAP(spec.Name, ethport.Config{
		Queues: common.Queues, Offload: common.Offload, Persist: common.Persist, Warn: func(err error) { n.log.Warn("TAP", zap.Error(err)) },
	})
	if err != nil {
		return nil, err
	}
	if i < len(a.config.MACs) {
		n.configuredMAC = a.config.MACs[i]
	}
	chosenMAC, _ := n.tap.ChosenMAC()
	n.wish = ctrlproto.Wish{MAC: cmp.Or(n.configuredMAC, chosenMAC), MTU: common.MTU}
	common.CPUs = startingAt(common.CPUs, a.threads)
	a.threads += len(n.tap.Queues())
	n.iface, err = wiring.NewInterface(wiring.Config{Common: common, Keys: keys, Ethernet: n.tap, Capture: &a.capture, ControlDepths: []int{controlDepth}})
	if err != nil {
		return nil, errors.Join(err, n.tap.Close())
	}
	return n, nil
}

// startingAt rotates cpus, so that a vNIC's threads go on where those of earlier vNICs ended.
func startingAt(cpus []uint16, earlierThreads int) []uint16 {
	if len(cpus) == 0 {
		return nil
	}
	first := earlierThreads % len(cpus)
	return slices.Concat(cpus[first:], cpus[:first])
}

func (n *nic) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { n.keepLink(ctx) })
	err := n.iface.Run(ctx, n.serve)
	stop()
	keeper.Wait()
	return errors.Join(err, n.tap.Close())
}

// tellMachine passes a change of the vNIC's state on to the machine, if one runs. A later
// one reads that state when it starts. It needs n.mu.
func (n *nic) tellMachine(tell func(*attachment, time.Duration)) {
	if n.attached != nil {
		now := n.iface.Now()
		tell(n.attached, now)
		n.attached.publish(now)
	}
}

// setStatus tells the forwarders, the link keeper and the log of a change. It needs n.mu.
func (n *nic) setStatus(s nicStatus) {
	old := n.status
	if s == old {
		return
	}
	n.status = s
	if s.joined() {
		n.forwarding.membership.Store(new(s.Membership))
	} else {
		n.forwarding.membership.Store(nil)
	}
	select {
	case n.statusChanged <- struct{}{}:
	default:
	}
	gateway := zap.String("gateway", s.Gateway)
	switch {
	case !s.joined() && old.joined():
		n.log.Info("no longer a member", zap.String("gateway", old.Gateway))
	case s.Lost && !old.Lost:
		n.log.Warn("gateway lost; hosts that knew each other keep talking", gateway)
	case s.joined() && !s.Lost && (old.Lost || s.Gateway != old.Gateway || s.Endpoint.Tag != old.Endpoint.Tag || s.Terms != old.Terms || s.Member.MAC != old.Member.MAC):
		n.log.Info("joined", gateway, zap.Stringer("mac", s.Member.MAC), zap.Uint16("mtu", uint16(s.Terms.MTU)), zap.String("vlans", describe.VLANs(&s.Member, s.Terms)))
	}
}
