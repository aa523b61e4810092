package vport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/fabric"
	"eoib/settings"
)

const (
	// maxRoutes bounds the routes that no peer holds, such as those to strangers.
	// Each is kept for routeIdle after its last use.
	maxRoutes = 4 * ctrlproto.MaxMembers
	routeIdle = 30 * time.Second
	// Making a handle to an absent RoCE peer takes a second, so several are made at once.
	routeWorkers = 4
	askAgain     = 5 * time.Second
)

// route is a way to a port or a group, as address handles. It is usable as soon
// as those are made from what the table says. Its first use then asks the subnet
// administrator for a path record, which refines the service level and the rate.
type route struct {
	to      ib.Route
	handles atomic.Pointer[[eth.Priorities]ib.Handle]
	made    chan struct{} // closed once handles is set
	asked   atomic.Bool

	// Guarded by routes.mu.
	path    *ib.Path
	holders int
	used    time.Time
	queued  bool // or being built
	stale   bool // its handles are missing, or from before something changed
}

// routes makes handles and asks for paths, off the data path.
type routes struct {
	port      fabric.Port
	settings  *settings.Common
	asks      chan *route
	work      chan struct{}
	fabricMTU atomic.Uint32 // of the data group, if there is one

	mu  sync.Mutex
	all map[ib.Route]*route
	// New routes go first: others have handles, or have failed and may take a second to again.
	fresh, again []*route
}

func newRoutes(port fabric.Port, settings *settings.Common) *routes {
	return &routes{port: port, settings: settings, asks: make(chan *route, 256), work: make(chan struct{}, routeWorkers), all: map[ib.Route]*route{}}
}

// handle returns nil until the route is made. It neither blocks nor allocates.
func (rs *routes) handle(r *route, priority eth.Priority) ib.Handle {
	if !r.asked.Load() && !r.asked.Swap(true) {
		select {
		case rs.asks <- r:
		default:
			r.asked.Store(false)
		}
	}
	if handles := r.handles.Load(); handles != nil {
		return handles[priority]
	}
	return nil
}

// borrow returns a handle for a control message, or nil if there is none yet.
func (rs *routes) borrow(to ib.Route) ib.Handle {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.all[to] == nil && len(rs.all) >= maxRoutes {
		return nil
	}
	r := rs.find(to)
	r.used = time.Now()
	return rs.handle(r, 0)
}

// hold returns a route that stays fresh until it is released.
func (rs *routes) hold(to ib.Route) *route {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.find(to)
	r.holders++
	return r
}

func (rs *routes) release(r *route) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.holders--
	r.used = time.Now()
}

func (rs *routes) find(to ib.Route) *route {
	r := rs.all[to]
	if r == nil {
		r = &route{to: to, made: make(chan struct{})}
		r.asked.Store(to.GID.IsMulticast()) // a group's record has told all
		rs.all[to] = r
		rs.enqueue(&rs.fresh, r)
	}
	return r
}

func (rs *routes) enqueue(queue *[]*route, r *route) {
	if r.stale = true; r.queued {
		return
	}
	r.queued, *queue = true, append(*queue, r)
	select {
	case rs.work <- struct{}{}:
	default:
	}
}

// renew has every handle made again, and every path asked for at its next use.
// The old ones serve until then.
func (rs *routes) renew() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.all {
		r.asked.Store(r.to.GID.IsMulticast())
		rs.enqueue(&rs.again, r)
	}
}

// run calls made after each route that becomes usable.
func (rs *routes) run(ctx context.Context, made func()) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for range routeWorkers {
		workers.Go(func() { rs.makeHandles(ctx, made) })
	}
	workers.Go(func() { rs.askPaths(ctx) })
	ticker := time.NewTicker(retryEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			rs.sweep()
		}
	}
}

// sweep forgets idle routes, and tries again those that could not be made.
func (rs *routes) sweep() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	now := time.Now()
	for to, r := range rs.all {
		switch idle := now.Sub(r.used); {
		case r.holders == 0 && idle > routeIdle:
			delete(rs.all, to)
		case r.stale && (r.holders > 0 || idle < retryEvery):
			rs.enqueue(&rs.again, r)
		}
	}
}

func (rs *routes) makeHandles(ctx context.Context, made func()) {
	for ctx.Err() == nil {
		r, path := rs.next()
		if r == nil {
			select {
			case <-ctx.Done():
			case <-rs.work:
			}
			continue
		}
		handles, err := rs.build(r.to, path)
		if err != nil {
			rs.settings.Log.Warn("cannot make a route", zap.Stringer("to", r.to), zap.Error(err))
		} else if r.handles.Swap(handles) == nil {
			close(r.made)
			made()
		}
		rs.finish(r, err != nil)
	}
}

func (rs *routes) next() (*route, *ib.Path) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	queue := &rs.fresh
	if len(*queue) == 0 {
		queue = &rs.again
	}
	if len(*queue) == 0 {
		return nil, nil
	}
	r := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	r.stale = false
	return r, r.path
}

// finish queues the route again if a change overtook its handles, and leaves a
// failure to the next sweep.
func (rs *routes) finish(r *route, failed bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.queued = false; r.stale {
		rs.enqueue(&rs.again, r)
	}
	r.stale = r.stale || failed
}

// build makes one handle for each service level in use. The operator's levels
// outrank the path's; a group has only its own.
func (rs *routes) build(to ib.Route, path *ib.Path) (*[eth.Priorities]ib.Handle, error) {
	unicast := !to.GID.IsMulticast()
	if path != nil {
		to.SL, to.Rate = path.SL, path.Rate
	}
	if unicast && rs.settings.SL != nil {
		to.SL = *rs.settings.SL
	}
	var handles [eth.Priorities]ib.Handle
	var bySL [ib.MaxSL + 1]ib.Handle
	for priority := range handles {
		if unicast && len(rs.settings.PrioritySL) > 0 {
			to.SL = rs.settings.PrioritySL[priority]
		}
		if bySL[to.SL] == nil {
			var err error
			if bySL[to.SL], err = rs.port.Handle(to); err != nil {
				return nil, err
			}
		}
		handles[priority] = bySL[to.SL]
	}
	return &handles, nil
}

func (rs *routes) askPaths(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-rs.asks:
			path, err := rs.port.Path(ctx, r.to.GID, rs.settings.PKey)
			if err != nil {
				rs.settings.Log.Debug("no path record; the route stays as it is", zap.Stringer("to", r.to), zap.Error(err))
				time.AfterFunc(askAgain, func() { r.asked.Store(false) })
				continue
			}
			if needed := ib.MTU(rs.fabricMTU.Load()); path.MTU < needed {
				rs.settings.Log.Warn("a path cannot carry full datagrams, and loses long frames: lower the gateway's --fabric-mtu",
					zap.Stringer("to", r.to), zap.Uint16("path_mtu", uint16(path.MTU)), zap.Uint16("fabric_mtu", uint16(needed)))
			}
			rs.mu.Lock()
			r.path = &path
			rs.enqueue(&rs.again, r)
			rs.mu.Unlock()
		}
	}
}
