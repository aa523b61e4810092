package route

// On RoCE a handle holds the MAC of the far port, which the kernel has to find by ARP or
// neighbour discovery. So handles are dear to make, and can go out of date.

import (
	"time"

	"eoib/eth"
	"eoib/ib"
)

const (
	// handleLasts is the age from which a handle's next use has it made again. Nothing
	// tells of a port that keeps its address and changes its MAC.
	handleLasts = 30 * time.Second
	// drainFor is how long relayed frames are given to arrive, before any takes the direct path.
	drainFor = 10 * time.Millisecond
	// longestDetour is how long frames that never pause for drainFor are relayed. It is the
	// time for which those of a new source address are, too.
	longestDetour = time.Second
)

// The values of route.detour.
const (
	noDetour    uint32 = iota // frames take the route
	detourQuiet               // they take the gateway, and none has since the last look
	detourBusy                // one has
)

// setRelay says whether a gateway carries the frames for members whose routes are not made.
// While it does, those wait for their first use. Otherwise all are made now.
func (c *Cache) setRelay(relay bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.config.RoCE || relay == c.deferring {
		return
	}
	c.deferring, c.unused = relay, nil
	if relay {
		return
	}
	for _, r := range c.all {
		r.detour.Store(noDetour)
		if r.deferred && r.holders > 0 {
			c.unused = append(c.unused, r)
		}
	}
	for range handleWorkers {
		c.wakeWorker()
	}
}

// holdMember is hold for the route to a member that was just put into its table.
func (c *Cache) holdMember(to ib.Route) *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.all[to]
	switch {
	case !c.deferring && (r == nil || r.deferred):
		r = c.find(to)
	case r == nil:
		r = c.add(to)
		r.deferred = true
		r.detour.Store(detourQuiet)
	case c.config.RoCE && r.handles.Load() != nil:
		c.enqueue(&c.remake, r) // it may have come back with another MAC
	}
	r.holders++
	return r
}

// memberHandle is handle for a frame that the gateway carries if the result is nil.
func (c *Cache) memberHandle(r *route, priority eth.Priority) ib.Handle {
	if r.detour.Load() == noDetour {
		return c.handle(r, priority)
	}
	r.detour.CompareAndSwap(detourQuiet, detourBusy)
	if handle := c.handle(r, priority); r.detour.Load() == noDetour {
		return handle
	}
	return nil
}

// endDetour lets frames take a route that has just been made. It waits for a pause between
// them, for at most patience, so that none overtakes one that is still being relayed.
func (r *route) endDetour(patience time.Duration) {
	if patience > 0 && !r.detour.CompareAndSwap(detourQuiet, noDetour) && r.detour.CompareAndSwap(detourBusy, detourQuiet) {
		time.AfterFunc(drainFor, func() { r.endDetour(patience - drainFor) })
		return
	}
	r.detour.Store(noDetour)
}

// Resolve has the far port's MAC looked up again, if the route's handles hold one. Calls
// merge until that is done.
func (c *Cache) Resolve(to ib.Route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.all[to]; c.config.RoCE && r != nil && r.handles.Load() != nil && !r.resolving {
		r.resolving = true
		c.enqueue(&c.fresh, r)
	}
}

// Resolving reports whether Handle still returns one from before a call of Resolve.
func (c *Cache) Resolving(to ib.Route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.all[to]
	return r != nil && r.resolving
}
