// Package connlimit bounds the connections of an HTTP server, in such a way that
// clients that send nothing cannot lock out one that has a request.
package connlimit

import (
	"net"
	"net/http"
	"sync"
	"time"
)

// grace is how long a connection is safe from being closed to make room. Without
// it, a burst of connections could close one whose request is about to be read.
const grace = 50 * time.Millisecond

// Serve is server.Serve with at most limit connections. At the limit, a new one
// replaces the connection that has waited longest without a complete request. If
// all have a request under way, the new one waits. Serve sets server.ConnState.
func Serve(server *http.Server, inner net.Listener, limit int) error {
	l := &listener{Listener: inner, slots: make(chan struct{}, limit), closed: make(chan struct{}), idleSince: map[net.Conn]time.Time{}}
	server.ConnState = l.track
	return server.Serve(l)
}

type listener struct {
	net.Listener
	slots  chan struct{} // holds a value for each connection that the server has
	closed chan struct{}

	mu        sync.Mutex
	idleSince map[net.Conn]time.Time // the connections with no request under way
}

// Accept holds one connection beyond the limit while it makes room for it.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for {
		if len(l.slots) == cap(l.slots) {
			l.closeLongestIdle()
		}
		select {
		case l.slots <- struct{}{}:
			return conn, nil
		case <-l.closed:
			_ = conn.Close() // nothing was written
			return nil, net.ErrClosed
		case <-time.After(grace):
		}
	}
}

// Close also ends an Accept that waits for room. http.Server calls it only once.
func (l *listener) Close() error {
	close(l.closed)
	return l.Listener.Close()
}

// closeLongestIdle frees a slot by way of the server, which sees its read fail.
func (l *listener) closeLongestIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var oldest net.Conn
	before := time.Now().Add(-grace)
	for conn, since := range l.idleSince {
		if since.Before(before) {
			oldest, before = conn, since
		}
	}
	if oldest != nil {
		_ = oldest.Close() // the server may have closed it already
	}
}

func (l *listener) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch state {
	case http.StateNew, http.StateIdle:
		l.idleSince[conn] = time.Now()
	case http.StateActive: // the request's header is complete
		delete(l.idleSince, conn)
	case http.StateClosed, http.StateHijacked:
		delete(l.idleSince, conn)
		<-l.slots
	}
}
