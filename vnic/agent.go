// Package vnic runs a host's agent: it makes TAP interfaces, joins each to a
// gateway, and forwards their frames over the fabric.
package vnic

import (
	"context"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"eoib/ctrlproto"
	"eoib/internal/admin"
	"eoib/internal/capture"
	"eoib/internal/logqueue"
)

// agent is a running host agent. Its vNICs share nothing but the process.
type agent struct {
	config  Config
	capture capture.Tap
	nics    []*nic
	threads int // of the vNICs together
}

// Run runs an agent until ctx ends, and then leaves its gateways.
//
// Run changes GOMAXPROCS for the whole process. Each forwarding thread keeps a P while it
// sleeps, so Run adds one for each queue of each vNIC whose port is attached. From the first
// such change on, the runtime no longer adjusts GOMAXPROCS to the CPU limit by itself.
// config.Log is written from a goroutine of its own, and lines that it cannot keep up with
// are dropped and counted.
func Run(ctx context.Context, config Config) error {
	var flushLog func()
	config.Log, flushLog = logqueue.Wrap(config.Log)
	defer flushLog()
	keys, err := config.checkedKeys()
	if err != nil {
		return err
	}
	ready := make(chan struct{})
	server, err := admin.Listen(admin.Options{Role: "eoibhost", Socket: config.Admin, Metrics: config.Metrics, Log: config.Log, Ready: ready})
	if err != nil {
		return err
	}
	defer server.Close()
	a := &agent{config: config}
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range config.VNICs {
		n, err := a.open(i, keys)
		if err != nil {
			tasks.Go(func() error { return err })
			return tasks.Wait()
		}
		a.nics = append(a.nics, n)
		tasks.Go(func() error { return n.run(ctx) })
	}
	tasks.Go(func() error { return server.Serve(ctx, a) })
	tasks.Go(func() error {
		if a.awaitReady(ctx, a.nics) {
			close(ready)
		}
		return nil
	})
	a.followReloads(ctx)
	return tasks.Wait()
}

// followReloads returns when ctx ends.
func (a *agent) followReloads(ctx context.Context) {
	for reloads := a.config.Reload; ; {
		select {
		case <-ctx.Done():
			return
		case config, open := <-reloads:
			if open {
				a.reload(config)
			} else {
				reloads = nil
			}
		}
	}
}

func (c *Config) checkedKeys() ([]ctrlproto.Key, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	return c.Keys()
}

func (a *agent) reload(config Config) {
	keys, err := config.checkedKeys()
	if err != nil {
		a.config.Log.Error("reload failed; the old keys stay in force", zap.Error(err))
		return
	}
	for _, n := range a.nics {
		n.iface.SetKeys(keys)
	}
	a.config.Log.Info("keys reloaded", zap.Int("keys", len(keys)))
}
