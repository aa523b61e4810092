// Package ctrlsim runs the control protocol's real state machines, and their real
// encoding, on a model of a fabric. Time is simulated and every choice comes from
// one seed, so a run takes a moment and a failure replays.
package ctrlsim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/mactable"
)

const (
	network ctrlproto.Network = "default"
	step                      = time.Millisecond
	// maxDelay bounds Faults.Delay.
	maxDelay = 256 * step
)

// Faults is what the fabric does to each datagram on its way to each receiver.
type Faults struct {
	Loss, Duplication float64
	// Delay is the most by which a datagram is late, which reorders them.
	Delay time.Duration
}

// Datagram is a control message on the fabric.
type Datagram struct {
	From, To ib.Addr
	Group    ib.MGID
	Bytes    []byte

	// What the last codec made of it: thousands of receivers share the work.
	codec  *ctrlproto.Codec
	packet ctrlproto.Packet
	err    error
}

type delivery struct {
	to       *Node
	datagram *Datagram
}

// World is a fabric with gateways and hosts on it, and a LAN behind the gateways.
type World struct {
	Faults Faults
	// Rand is the source of every choice.
	Rand *rand.Rand
	// Trace, if set, sees each datagram that is sent.
	Trace func(*Datagram)

	now      time.Duration
	nodes    []*Node
	byGID    map[ib.GID]*Node
	codecs   map[[ctrlproto.MaxKeys]ctrlproto.Key]*ctrlproto.Codec
	wheel    [maxDelay/step + 2][]delivery
	lastLID  ib.LID
	guests   []*Guest
	breaches []error
}

// New returns an empty world with a perfect fabric.
func New(seed uint64) *World {
	return &World{
		Rand: rand.New(rand.NewPCG(seed, seed)), byGID: map[ib.GID]*Node{},
		codecs: map[[ctrlproto.MaxKeys]ctrlproto.Key]*ctrlproto.Codec{},
	}
}

// Now returns the time.
func (w *World) Now() time.Duration { return w.now }

// Run lets time pass.
func (w *World) Run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		w.now += step
		due := w.slot(0)
		for _, d := range *due {
			d.to.receive(d.datagram)
		}
		*due = (*due)[:0]
		for _, n := range w.nodes {
			if n.running() && w.now >= n.deadline {
				n.machine.Tick(w.now)
				n.Flush()
			}
		}
	}
}

func (w *World) slot(delay time.Duration) *[]delivery {
	return &w.wheel[int((w.now+delay)/step)%len(w.wheel)]
}

// Inject puts a datagram on the fabric, as its source would.
func (w *World) Inject(d *Datagram) {
	sender := w.byGID[d.From.GID]
	if d.Group == (ib.MGID{}) {
		if n := w.byGID[d.To.GID]; n != nil && n.owns(d.To) {
			w.carry(sender, n, d)
		}
		return
	}
	for _, n := range w.nodes {
		if n.groups.Discovery.MGID == d.Group || n.groups.Table.MGID == d.Group {
			w.carry(sender, n, d)
		}
	}
}

func (w *World) carry(from, to *Node, d *Datagram) {
	copies := 1
	if w.Rand.Float64() < w.Faults.Duplication {
		copies++
	}
	for range copies {
		if from.Side == to.Side && w.Rand.Float64() >= w.Faults.Loss {
			due := w.slot(step + time.Duration(w.Rand.Int64N(int64(min(w.Faults.Delay, maxDelay))+1)))
			*due = append(*due, delivery{to, d})
		}
	}
}

// Check returns what is wrong with a world that has had time to settle. Each
// admitted host must be a member of one gateway and hold its table, each MAC must
// have one owner, and no stranger may ever have been admitted.
func (w *World) Check() error {
	errs := w.breaches
	owners := map[mactable.Key]*Node{}
	for _, n := range w.nodes {
		if !n.running() {
			continue
		}
		if n.Gateway != nil {
			errs = append(errs, w.checkOwners(n, owners))
		} else if !n.Stranger {
			errs = append(errs, w.checkHost(n))
		}
	}
	for _, g := range w.guests {
		if g.Host.running() && owners[g.Key] != g.Host {
			errs = append(errs, fmt.Errorf("guest %s is behind %s, but no gateway says so", g.Key, g.Host.Name))
		}
	}
	return errors.Join(errs...)
}

func (w *World) checkOwners(gateway *Node, owners map[mactable.Key]*Node) error {
	for seat := range gateway.Gateway.Table().Seats() {
		host := w.byGID[seat.Member().Endpoint.GID]
		if !host.running() || host.Uplink() != gateway {
			return fmt.Errorf("%s lists %s, which is not its member", gateway.Name, host.Name)
		}
		for _, key := range seat.Keys() {
			if other := owners[key]; other != nil {
				return fmt.Errorf("%s belongs to both %s and %s", key, other.Name, host.Name)
			}
			owners[key] = host
		}
	}
	return nil
}

func (w *World) checkHost(host *Node) error {
	gateway, m := host.Uplink(), host.Host.Membership()
	if gateway == nil || !m.Ready {
		return fmt.Errorf("%s has no gateway, or no table: %v", host.Name, host.Host.Trouble(w.now))
	}
	want, got := gateway.Gateway.Table(), host.Host.Table()
	if seat := want.Lookup(m.Member.Key()).Seat; seat == nil || seat.Member().Endpoint.LID != host.endpoint.LID || m.Endpoint.LID != gateway.endpoint.LID {
		return fmt.Errorf("%s and %s do not have each other's address", host.Name, gateway.Name)
	}
	wantMembers, wantEntries := want.Size()
	if members, entries := got.Size(); members != wantMembers || entries != wantEntries {
		return fmt.Errorf("%s has %d members and %d entries, and %s has %d and %d", host.Name, members, entries, gateway.Name, wantMembers, wantEntries)
	}
	for seat := range want.Seats() {
		for _, key := range seat.Keys() {
			if copied := got.Lookup(key).Seat; copied == nil || *copied.Member() != *seat.Member() {
				return fmt.Errorf("%s and %s differ on %s", host.Name, gateway.Name, key)
			}
		}
	}
	return nil
}
