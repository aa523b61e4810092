// Package gateway runs an EoIB gateway: it admits vNICs, owns their table, and
// bridges them to an Ethernet uplink.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/internal/admin"
	"eoib/internal/capture"
	"eoib/internal/ethport"
	"eoib/internal/vport"
)

// daemon is a running gateway.
type daemon struct {
	config  Config
	uplink  ethport.Port
	vport   *vport.VPort
	capture capture.Tap
	drain   sync.Mutex // held for the length of one
	exit    context.CancelFunc

	// Guarded by the vPort's lock.
	policy   ctrlproto.Policy
	keys     []ctrlproto.Key
	link     uplinkState
	draining bool
	*tenancy // nil while the port is not attached
}

type uplinkState struct {
	trouble string // empty while it is up
	mtu     eth.MTU
}

// Run runs a gateway until ctx ends or it has been drained. Before it returns it
// hands its members to another gateway, if they have one.
func Run(ctx context.Context, config Config) error {
	d := &daemon{config: config}
	var err error
	if d.policy, d.keys, err = config.admission(); err != nil {
		return err
	}
	server, err := admin.Listen(admin.Options{Role: "eoibgw", Socket: config.Admin, Metrics: config.Metrics, Log: config.Log})
	if err != nil {
		return err
	}
	defer server.Close()
	if d.uplink, err = openUplink(&config); err != nil {
		return err
	}
	defer d.uplink.Close() //nolint:errcheck // the kernel frees it either way
	d.vport, err = vport.New(vport.Config{Common: config.Common, Keys: d.keys, Ethernet: d.uplink, Capture: &d.capture, Role: d, Gateway: true})
	if err != nil {
		return err
	}
	d.warnIfClosed()
	d.readUplink()

	// The tasks outlive ctx by the hand-over.
	life, exit := context.WithCancel(context.WithoutCancel(ctx))
	defer exit()
	d.exit = exit
	tasks, life := errgroup.WithContext(life)
	tasks.Go(func() error { return d.vport.Run(life) })
	tasks.Go(func() error { return server.Serve(life, d) })
	tasks.Go(func() error {
		d.watch(ctx, life)
		return nil
	})
	return tasks.Wait()
}

func (c *Config) admission() (ctrlproto.Policy, []ctrlproto.Key, error) {
	if err := c.Check(); err != nil {
		return ctrlproto.Policy{}, nil, err
	}
	policy, policyErr := c.policy()
	keys, keysErr := c.Keys()
	return policy, keys, errors.Join(policyErr, keysErr)
}

func (d *daemon) warnIfClosed() {
	if d.policy.Others == nil && len(d.policy.Grants) == 0 {
		d.config.Log.Warn("nobody is admitted: give --allow, --key-file or [[host]] entries")
	}
}

func openUplink(c *Config) (ethport.Port, error) {
	config := ethport.Config{Queues: c.Queues, Offload: c.Offload, Warn: func(err error) { c.Log.Warn("uplink", zap.Error(err)) }}
	if c.Uplink != "" {
		return ethport.OpenUplink(c.Uplink, config)
	}
	tap, err := ethport.OpenTAP(c.TAP, config)
	if err != nil {
		return nil, err
	}
	if err := prepareTAP(tap, c.MTU); err != nil {
		return nil, errors.Join(err, tap.Close())
	}
	return tap, nil
}

func prepareTAP(tap *ethport.TAP, mtu eth.MTU) error {
	if mtu != 0 {
		if err := tap.SetMTU(mtu); err != nil {
			return err
		}
	}
	return tap.SetCarrier(true)
}

// watch follows the uplink and the operator until stop ends, and then hands over.
func (d *daemon) watch(stop, life context.Context) {
	defer d.exit()
	for {
		select {
		case <-life.Done():
			return
		case <-stop.Done():
			d.drain.Lock()
			defer d.drain.Unlock()
			if err := d.handOver(life, stopHeartbeats*time.Duration(d.config.Heartbeat)); err != nil {
				d.config.Log.Warn("stopping all the same", zap.Error(err))
			}
			return
		case <-d.uplink.Changed():
			d.readUplink()
		case config := <-d.config.Reload:
			d.reload(config)
		}
	}
}

func (d *daemon) uplinkName() string { return cmp.Or(d.config.Uplink, d.config.TAP) }

func (d *daemon) readUplink() {
	link, renewed, err := d.vport.Link()
	if tap, isTAP := d.uplink.(*ethport.TAP); isTAP && renewed && err == nil {
		err = prepareTAP(tap, d.config.MTU)
	}
	old := d.link // only this goroutine writes it
	state := uplinkState{mtu: cmp.Or(d.config.MTU, min(link.MTU, eth.MaxMTU), old.mtu, eth.DefaultMTU)}
	state.mtu = max(state.mtu, eth.MinMTU)
	if err != nil {
		state.trouble = err.Error()
	} else if !link.Up {
		state.trouble = fmt.Sprintf("uplink %s is down: check its cable, or run ip link set %[1]s up", link.Name)
	}
	if state == old {
		return
	}
	switch log := d.config.Log; {
	case state.trouble != "":
		log.Warn("uplink is down", zap.String("why", state.trouble))
	case link.MTU < state.mtu:
		log.Warn("uplink is up, but longer frames will be dropped: raise its MTU, or lower --mtu", zap.Uint16("uplink_mtu", uint16(link.MTU)), zap.Uint16("mtu", uint16(state.mtu)))
	default:
		log.Info("uplink is up", zap.String("uplink", link.Name), zap.Uint16("mtu", uint16(state.mtu)))
	}
	d.vport.Do(func(now time.Duration) {
		if d.link = state; d.tenancy != nil {
			d.machine.SetUplink(now, state.trouble == "", state.mtu)
		}
	})
}

func (d *daemon) reload(config Config) {
	policy, keys, err := config.admission()
	if err != nil {
		d.config.Log.Error("reload failed; the old policy stays in force", zap.Error(err))
		return
	}
	if d.policy.Others == nil && policy.Others != nil && len(config.Allow) == 0 {
		d.config.Log.Warn("no host is listed any more, so whoever holds the key is admitted")
	}
	d.vport.Do(func(now time.Duration) {
		d.policy, d.keys = policy, keys
		d.vport.SetKeys(keys)
		if d.tenancy != nil {
			d.applyPolicy(now)
		}
	})
	d.config.Log.Info("policy reloaded", zap.Int("hosts", len(policy.Grants)), zap.Bool("any", policy.Others != nil), zap.Int("keys", len(keys)))
	d.warnIfClosed()
}
