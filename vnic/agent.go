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
)

// agent is a running host agent. Its vNICs share nothing but the process.
type agent struct {
	config  Config
	capture capture.Tap
	nics    []*nic
}

// Run runs an agent until ctx ends, and then leaves its gateways.
func Run(ctx context.Context, config Config) error {
	keys, err := config.checkedKeys()
	if err != nil {
		return err
	}
	server, err := admin.Listen(admin.Options{Role: "eoibhost", Socket: config.Admin, Metrics: config.Metrics, Log: config.Log})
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
	for {
		select {
		case <-ctx.Done():
			return tasks.Wait()
		case config := <-config.Reload:
			a.reload(config)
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
		n.vport.SetKeys(keys)
	}
	a.config.Log.Info("keys reloaded", zap.Int("keys", len(keys)))
}

var _ admin.Host = (*agent)(nil)

func (a *agent) Capture() *capture.Tap { return &a.capture }

func (a *agent) FDB() []admin.Entry {
	entries := []admin.Entry{}
	for _, n := range a.nics {
		entries = append(entries, n.vport.FDB(n.name)...)
	}
	return entries
}

func (a *agent) Interfaces() []admin.Interface {
	var interfaces []admin.Interface
	for _, n := range a.nics {
		interfaces = append(interfaces, n.vport.Report(n.name, n.report))
	}
	return interfaces
}
