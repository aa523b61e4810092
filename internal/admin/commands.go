package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// commands serves the socket. Captures and pings end when running does.
func (s *Server) commands(running context.Context, d Daemon) http.Handler {
	mux := http.NewServeMux()
	long := longRequests{running, make(chan struct{}, maxLongRequests)}
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.status(d), nil) })
	mux.HandleFunc("GET /fdb", func(w http.ResponseWriter, _ *http.Request) { reply(w, orEmpty(d.FDB()), nil) })
	mux.HandleFunc("GET /capture", long.handle(func(w http.ResponseWriter, r *http.Request) { s.serveCapture(w, r, d) }))
	if gateway, ok := d.(Gateway); ok {
		mux.HandleFunc("GET /hosts", func(w http.ResponseWriter, _ *http.Request) {
			hosts := gateway.Hosts()
			reply(w, Hosts{orEmpty(hosts.Members), orEmpty(hosts.Refusals)}, nil)
		})
		mux.HandleFunc("POST /flush", func(w http.ResponseWriter, r *http.Request) {
			flushed, err := gateway.Flush(r.FormValue("target"))
			reply(w, flushed, err)
		})
		mux.HandleFunc("POST /drain", func(w http.ResponseWriter, r *http.Request) { reply(w, struct{}{}, gateway.Drain(r.Context())) })
	}
	if host, ok := d.(Host); ok {
		mux.HandleFunc("POST /ping", long.handle(func(w http.ResponseWriter, r *http.Request) {
			pong, err := host.Ping(r.Context(), r.FormValue("target"))
			reply(w, pong, err)
		}))
	}
	mux.HandleFunc("/{command...}", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf("the daemon on this socket is %s, which has no command %q: check --admin", s.role, r.PathValue("command")), http.StatusNotFound)
	})
	return mux
}

// longRequests serves the requests that last for as long as their client wants.
type longRequests struct {
	running context.Context // ends them all
	slots   chan struct{}   // holds a value for each one under way
}

func (l longRequests) handle(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case l.slots <- struct{}{}:
			defer func() { <-l.slots }()
		default:
			http.Error(w, fmt.Sprintf("%d captures and pings are running already: end one of them", cap(l.slots)), http.StatusServiceUnavailable)
			return
		}
		setWriteDeadline(w, time.Time{}) // a pager may stop reading a capture for any time
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(l.running, cancel)()
		serve(w, r.WithContext(ctx))
	}
}

func setWriteDeadline(w http.ResponseWriter, deadline time.Time) {
	_ = http.NewResponseController(w).SetWriteDeadline(deadline) // it fails only on a closed connection
}

// reply starts the client's time to read anew, since a drain or a ping may have used it up.
func reply[T any](w http.ResponseWriter, result T, err error) {
	setWriteDeadline(w, time.Now().Add(clientTimeout))
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // a client that has left needs no answer
}
