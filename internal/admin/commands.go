package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// lostTrailer follows a capture, with the number of packets that it missed.
const lostTrailer = "Lost-Packets"

// commands is what the socket serves. Captures and pings end with running.
func (s *Server) commands(running context.Context, d Daemon) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.status(d), nil) })
	mux.HandleFunc("GET /fdb", func(w http.ResponseWriter, _ *http.Request) { reply(w, listed(d.FDB()), nil) })
	mux.HandleFunc("GET /capture", while(running, func(w http.ResponseWriter, r *http.Request) {
		count, _ := strconv.Atoi(r.FormValue("count")) // none means no limit
		w.Header().Set("Trailer", lostTrailer)
		if lost, err := d.Capture().Stream(r.Context(), flushing{w, http.NewResponseController(w)}, count); err == nil {
			w.Header().Set(lostTrailer, strconv.FormatUint(lost, 10))
		}
	}))
	if gateway, ok := d.(Gateway); ok {
		mux.HandleFunc("GET /hosts", func(w http.ResponseWriter, _ *http.Request) {
			hosts := gateway.Hosts()
			reply(w, Hosts{listed(hosts.Members), listed(hosts.Refusals)}, nil)
		})
		mux.HandleFunc("POST /drain", func(w http.ResponseWriter, r *http.Request) { reply(w, struct{}{}, gateway.Drain(r.Context())) })
	}
	if host, ok := d.(Host); ok {
		mux.HandleFunc("POST /ping", while(running, func(w http.ResponseWriter, r *http.Request) {
			pong, err := host.Ping(r.Context(), r.FormValue("target"))
			reply(w, pong, err)
		}))
	}
	mux.HandleFunc("/{command...}", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf("the daemon on this socket is %s, which has no command %q: check --admin", s.role, r.PathValue("command")), http.StatusNotFound)
	})
	return mux
}

// while ends a request's context when running ends.
func while(running context.Context, handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(running, cancel)()
		handle(w, r.WithContext(ctx))
	}
}

func reply[T any](w http.ResponseWriter, result T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // a client that has left needs no answer
}

// flushing hands each write to the client at once.
type flushing struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.control.Flush()
}
