// Package vport keeps a vNIC or a gateway attached to a fabric port. It opens the
// port, follows its events, keeps groups joined and routes ready, pumps the
// control protocol and runs the forwarding engines. Every decision about a port
// is made here, above the fabric contract, so faults injected into the simulated
// fabric test the code that runs on adapters.
package vport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/capture"
	"eoib/internal/dataplane"
	"eoib/internal/drop"
	"eoib/internal/ethport"
	"eoib/internal/fabric"
	"eoib/internal/fabric/sim"
	"eoib/internal/fabric/verbs"
	"eoib/mactable"
	"eoib/settings"
)

// retryEvery paces the opening of a port, and looks at one that sends no event.
const retryEvery = time.Second

// Machine is what both of the control protocol's state machines offer.
type Machine interface {
	Handle(now time.Duration, from ib.Addr, p ctrlproto.Packet) error
	Reject(now time.Duration, from ib.Addr, p ctrlproto.Packet, err error) error
	Tick(now time.Duration)
	Deadline() time.Duration
	Take() ctrlproto.Output
	SetEndpoint(now time.Duration, e mactable.Endpoint)
	Groups() ctrlproto.Groups
	Table() *mactable.Table
}

// Role is what a gateway or a vNIC adds. The vPort calls it with its lock held.
type Role interface {
	// Attach starts a machine on a port that is ready. An error is fatal the first time.
	Attach(now time.Duration, port *Port) (Machine, error)
	// Policy returns the policy of one queue's engine, until Detach.
	Policy(queue int) dataplane.Policy
	// Settle follows whatever may have changed the machine or the port, and comes
	// before any of the output is sent.
	Settle(now time.Duration, output ctrlproto.Output)
	// Detach stops the machine, whose last packets are then sent.
	Detach(now time.Duration)
}

// Config sets up a vPort.
type Config struct {
	settings.Common
	Keys     []ctrlproto.Key
	Ethernet ethport.Port
	Capture  *capture.Tap
	Role     Role
	// Gateway gives the port a second control QP for members, and deeper queues.
	Gateway bool
}

// VPort is an attachment that outlives any one opening of its port.
type VPort struct {
	config  Config
	started time.Time
	codec   atomic.Pointer[ctrlproto.Codec]
	opened  fabric.Port // by New, for Run to begin with
	worked  bool        // Run has been attached

	Drops   drop.Counters
	traffic dataplane.Traffic
	linkUp  atomic.Bool // as Link last saw it

	mu      sync.Mutex
	port    *Port // nil while not attached
	idle    *idlePort
	trouble error // why the port cannot be used
}

// idlePort is a port that is open, but not ready to attach to.
type idlePort struct {
	port  fabric.Port
	attrs fabric.Attrs
}

// OpenPort opens the port that the settings name.
func OpenPort(f settings.Fabric, gidIndex *uint8) (fabric.Port, error) {
	if f.SimDir != "" {
		return sim.Open(sim.Options{Dir: f.SimDir, Node: f.SimNode, MTU: f.SimMTU})
	}
	options := verbs.Options{Device: f.Device, Port: int(f.Port), GIDIndex: -1}
	if gidIndex != nil {
		options.GIDIndex = int(*gidIndex)
	}
	return verbs.Open(options)
}

// New opens the port, and fails if waiting would not help. The caller must then
// call Run, which frees it.
func New(config Config) (*VPort, error) {
	v := &VPort{config: config, started: time.Now()}
	v.SetKeys(config.Keys)
	var err error
	if v.opened, err = OpenPort(config.Fabric, config.GIDIndex); err != nil && !errors.Is(err, fabric.ErrNotReady) {
		return nil, err
	}
	v.setTrouble(err)
	return v, nil
}

// Now is the clock of the machine, the table and the engines.
func (v *VPort) Now() time.Duration { return time.Since(v.started) }

// SetKeys changes the keys that control messages are signed and checked with.
func (v *VPort) SetKeys(keys []ctrlproto.Key) {
	v.codec.Store(ctrlproto.NewCodec(v.config.Network, keys))
}

// View calls f with the lock that guards the role, its machine and the port.
func (v *VPort) View(f func(now time.Duration)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f(v.Now())
}

// Do is View for an f that may change the machine.
func (v *VPort) Do(f func(now time.Duration)) {
	v.View(func(now time.Duration) {
		if f(now); v.port != nil {
			v.port.settle(now)
			v.port.Wake()
		}
	})
}

// Run stays attached until ctx ends, through the removal and return of the device.
func (v *VPort) Run(ctx context.Context) error {
	for port := v.opened; ; port = v.reopen() {
		if port != nil {
			err := v.serve(ctx, port)
			if closeErr := port.Close(); closeErr != nil && err == nil {
				v.config.Log.Warn("cannot close the port", zap.Error(closeErr))
			}
			// Settings that have worked once are not at fault, so from then on it is the device.
			if err == nil || !v.worked && !errors.Is(err, fabric.ErrGone) {
				return err
			}
			v.View(func(time.Duration) { v.setTrouble(err) })
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retryEvery / 4):
		}
	}
}

func (v *VPort) reopen() fabric.Port {
	port, err := OpenPort(v.config.Fabric, v.config.GIDIndex)
	if err != nil {
		v.View(func(time.Duration) { v.setTrouble(err) })
		return nil
	}
	return port
}

// serve waits for the port to be ready, and then runs on it.
func (v *VPort) serve(ctx context.Context, port fabric.Port) error {
	defer v.View(func(time.Duration) { v.idle = nil })
	for {
		attrs, err := port.Attrs()
		if err != nil {
			return err
		}
		standing := assess(port.Name(), attrs, v.config.PKey)
		v.View(func(time.Duration) {
			v.idle = &idlePort{port, attrs}
			v.setTrouble(standing.trouble)
		})
		if standing.trouble == nil {
			return v.attach(ctx, port, standing)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-port.Events():
		case <-time.After(retryEvery):
		}
	}
}

// setTrouble logs each change.
func (v *VPort) setTrouble(err error) {
	if err != nil && (v.trouble == nil || v.trouble.Error() != err.Error()) {
		v.config.Log.Warn("waiting for the port", zap.Error(err))
	}
	v.trouble = err
}

// Link returns the state of the Ethernet side. If its device was deleted, Link
// makes or binds it anew and says so.
func (v *VPort) Link() (link ethport.Link, renewed bool, err error) {
	defer func() { v.linkUp.Store(link.Up) }()
	ethernet := v.config.Ethernet
	if link, err = ethernet.Link(); !errors.Is(err, ethport.ErrGone) {
		return link, false, err
	}
	if err = ethernet.Reopen(); err != nil {
		return link, false, err
	}
	v.View(func(time.Duration) {
		if v.port != nil {
			v.port.wakeAll()
		}
	})
	link, err = ethernet.Link()
	return link, true, err
}
