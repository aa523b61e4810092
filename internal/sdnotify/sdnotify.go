// Package sdnotify tells systemd that a daemon has started, is still alive, and is stopping.
package sdnotify

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"eoib/internal/printable"
)

// statusInterval is how stale the line in systemctl status can be.
const statusInterval = 5 * time.Second

// Run reports readiness, and then feeds the watchdog until ctx ends. It returns at
// once if systemd is not listening. Each feed first calls status, for the line that
// systemctl status shows, so systemd restarts a daemon that hangs there.
func Run(ctx context.Context, log *zap.Logger, status func() string) {
	notify := func(message string) (sent bool) {
		sent, err := daemon.SdNotify(false, message)
		if err != nil {
			log.Warn("cannot notify systemd", zap.Error(err))
		}
		return sent
	}
	if !notify(daemon.SdNotifyReady) {
		return
	}
	interval := statusInterval
	if limit, err := daemon.SdWatchdogEnabled(false); err == nil && limit > 0 {
		interval = min(interval, limit/3)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		// Unescaped, text after a line break would be read as another notification.
		notify(daemon.SdNotifyWatchdog + "\nSTATUS=" + printable.Escape(status()))
		select {
		case <-ticker.C:
		case <-ctx.Done():
			notify(daemon.SdNotifyStopping)
			return
		}
	}
}
