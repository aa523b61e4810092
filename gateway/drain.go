package gateway

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	// stopHeartbeats bounds the hand-over at SIGTERM, which dead members would hold up.
	stopHeartbeats = 8
	drainPoll      = 10 * time.Millisecond
	// lastFrames lets the frames that are on their way pass once the members have left.
	lastFrames = 50 * time.Millisecond
)

// Drain hands the members over and ends the daemon. If some stay, so does it. It
// waits for a silent member to expire.
func (d *daemon) Drain(ctx context.Context) error {
	d.drain.Lock()
	defer d.drain.Unlock()
	if err := d.handOver(ctx, time.Duration(d.config.Expiry+2*d.config.Heartbeat)); err != nil {
		d.setDraining(false)
		d.config.Log.Warn("drain abandoned", zap.Error(err))
		return fmt.Errorf("%w; the gateway stays in service: start another, or stop this one with SIGTERM", err)
	}
	d.exit()
	return nil
}

func (d *daemon) setDraining(draining bool) {
	d.vport.Do(func(now time.Duration) {
		if d.draining = draining; d.tenancy != nil {
			d.machine.SetDraining(now, draining)
		}
	})
}

// handOver asks the members to leave, and waits until each has, or has said that
// it cannot.
func (d *daemon) handOver(ctx context.Context, patience time.Duration) error {
	d.config.Log.Info("draining")
	d.setDraining(true)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		var members, stranded int
		d.vport.View(func(time.Duration) {
			if d.tenancy != nil && d.port.Usable() {
				members, stranded = d.machine.Remaining()
			}
		})
		switch {
		case members == 0:
			time.Sleep(lastFrames)
			return nil
		case members == stranded:
			return fmt.Errorf("there is no other gateway to go to for %d of the vNICs", members)
		case ctx.Err() != nil:
			return fmt.Errorf("the time ran out for %d of the vNICs to leave", members)
		}
		time.Sleep(drainPoll)
	}
}
