package admin

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"eoib/internal/printable"
)

// statusInterval is how stale the line in systemctl status can be.
const statusInterval = 5 * time.Second

// informSystemd reports until ctx ends, or returns at once if systemd is not
// listening. Each report asks the daemon, so one that hangs starves the watchdog.
//
// Ready does not mean forwarding: a boot must not hang on a missing gateway.
func (s *Server) informSystemd(ctx context.Context, d Daemon) {
	if !s.notify(daemon.SdNotifyReady) {
		return
	}
	interval := statusInterval
	if limit, err := daemon.SdWatchdogEnabled(false); err == nil && limit > 0 {
		interval = min(interval, limit/3)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		s.notify(daemon.SdNotifyWatchdog + "\nSTATUS=" + s.status(d).line())
		select {
		case <-ticker.C:
		case <-ctx.Done():
			s.notify(daemon.SdNotifyStopping)
			return
		}
	}
}

func (s *Server) notify(message string) (sent bool) {
	sent, err := daemon.SdNotify(false, message)
	if err != nil {
		s.log.Warn("cannot notify systemd", zap.Error(err))
	}
	return sent
}

// line has no line break, after which a detail could pose as a notification.
func (h Health) line() string {
	if h.Detail == "" {
		return string(h.State)
	}
	return string(h.State) + ": " + printable.Escape(h.Detail)
}
