package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const (
	// lastReplies is how long a stopping daemon waits for replies under way.
	lastReplies = 2 * time.Second
	// clientPatience bounds what a silent client of the metrics address can hold.
	clientPatience = 30 * time.Second
)

// Options says where a daemon can be reached.
type Options struct {
	Role    string // GatewayRole or HostRole
	Socket  string // empty means /run/eoib/ROLE.sock
	Metrics string // a TCP address; empty means none
	Log     *zap.Logger
}

// Server answers for one daemon.
type Server struct {
	role    string
	log     *zap.Logger
	started time.Time
	socket  net.Listener // nil if the default path could not be had
	metrics net.Listener // nil unless asked for
}

// Listen binds the socket and the metrics address. Failing to get the default
// socket is only a warning: daemons in several network namespaces share /run.
func Listen(o Options) (*Server, error) {
	s := &Server{role: o.Role, log: o.Log, started: time.Now()}
	path := socketPath(o.Role, o.Socket)
	var err error
	if s.socket, err = listenPrivate(path); err != nil {
		err = fmt.Errorf("make the admin socket %s: %w; choose another with --admin", path, err)
		if o.Socket != "" {
			return nil, err
		}
		s.log.Warn("running without an admin socket", zap.Error(err))
	}
	if o.Metrics != "" {
		if s.metrics, err = net.Listen("tcp", o.Metrics); err != nil {
			s.Close()
			return nil, fmt.Errorf("serve metrics: %w; choose another address with --metrics", err)
		}
		s.log.Info("serving metrics", zap.Stringer("address", s.metrics.Addr()))
	}
	return s, nil
}

// Serve answers until ctx ends, and then lets replies under way finish, such as
// that to the drain which ended it.
func (s *Server) Serve(ctx context.Context, d Daemon) error {
	tasks, ctx := errgroup.WithContext(ctx)
	if s.socket != nil {
		tasks.Go(func() error { return s.serve(ctx, s.socket, &http.Server{Handler: s.commands(ctx, d)}) })
	}
	if s.metrics != nil {
		server := &http.Server{Handler: s.monitoring(d), ReadTimeout: clientPatience, WriteTimeout: clientPatience}
		tasks.Go(func() error { return s.serve(ctx, limited(s.metrics), server) })
	}
	tasks.Go(func() error {
		s.informSystemd(ctx, d)
		<-ctx.Done()
		return nil
	})
	return tasks.Wait()
}

func (s *Server) serve(ctx context.Context, listener net.Listener, server *http.Server) error {
	server.ErrorLog = zap.NewStdLog(s.log)
	defer server.Close() //nolint:errcheck // it only cuts off clients that outstay lastReplies
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReplies)
	defer cancel()
	if err := server.Shutdown(grace); errors.Is(err, context.DeadlineExceeded) {
		s.log.Debug("cutting off a slow client", zap.Stringer("address", listener.Addr()))
	}
	return nil
}

// Close removes the socket and frees the metrics address.
func (s *Server) Close() {
	for _, listener := range []net.Listener{s.socket, s.metrics} {
		if listener != nil {
			_ = listener.Close() // Serve may have closed it already
		}
	}
}

func (s *Server) status(d Daemon) Status {
	status := Status{
		Health: Health{State: Waiting}, Role: s.role, Version: Version(),
		Uptime: Seconds(time.Since(s.started).Seconds()), Drops: Counts{}, Interfaces: listed(d.Interfaces()),
	}
	for i, iface := range status.Interfaces {
		if i == 0 || status.State == Forwarding && (iface.State != Forwarding || status.Detail == "") {
			status.Health = iface.Health
		}
		for reason, count := range iface.Drops {
			status.Drops[reason] += count
		}
	}
	return status
}

// listed makes an empty list [] in JSON, and not null.
func listed[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
