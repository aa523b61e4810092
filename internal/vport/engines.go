package vport

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"eoib/eth"
	"eoib/internal/bell"
	"eoib/internal/dataplane"
	"eoib/internal/drop"
	"eoib/internal/ethport"
	"eoib/internal/offload"
)

// receiveDepth is how many datagrams may wait for one engine. In all they are 5 ms
// of 10GbE, which rides out a time slice given to another process.
func receiveDepth(queues int) int { return max(4096/queues, 1024) }

// countedQueue counts what an Ethernet queue loses. It meets dataplane.Ethernet.
type countedQueue struct {
	*ethport.Queue
	drops  *drop.Counters
	linkUp *atomic.Bool
}

func (q countedQueue) Write(frames []eth.Frame, verified []offload.Verified) {
	lost := q.Queue.Write(frames, verified)
	if lost.Full > 0 && !q.linkUp.Load() { // an interface without carrier also says that it has no room
		lost.Down, lost.Full = lost.Down+lost.Full, 0
	}
	q.drops.Add(drop.LinkDown, lost.Down)
	q.drops.Add(drop.Oversize, lost.Oversize)
	q.drops.Add(drop.EthernetFull, lost.Full)
	q.drops.Add(drop.EthernetError, lost.Other)
}

func (p *Port) makeEngines(qps []*mendedQP) error {
	v := p.v
	for i, queue := range v.config.Ethernet.Queues() {
		b, err := bell.New()
		if err != nil {
			return err
		}
		p.bells = append(p.bells, b)
		p.engines = append(p.engines, dataplane.New(dataplane.Config{
			QP: qps[i], Ethernet: countedQueue{queue, &v.Drops, &v.linkUp}, ReadSpace: ethport.MinSpace,
			Policy: v.config.Role.Policy(i), Clock: v.Now, Bell: b,
			BusyPoll: time.Duration(v.config.BusyPoll), Drops: &v.Drops, Traffic: &v.traffic,
		}))
	}
	return nil
}

// Inject sends a frame of the daemon's own, until ctx ends. It needs no lock, but
// must have returned before the role's Detach does.
func (p *Port) Inject(ctx context.Context, injection dataplane.Injection) {
	p.engines[0].Inject(ctx, injection)
}

func (p *Port) startEngines() (stop func()) {
	var running sync.WaitGroup
	var stopped atomic.Bool
	addProcessors(len(p.engines))
	for i, engine := range p.engines {
		running.Go(func() {
			if cpus := p.v.config.CPUs; len(cpus) > 0 {
				p.pin(int(cpus[i%len(cpus)]))
			}
			engine.Run(&stopped)
		})
	}
	return func() {
		stopped.Store(true)
		p.wakeAll()
		running.Wait()
		addProcessors(-len(p.engines))
	}
}

// pin binds the calling goroutine to a CPU. Its thread ends with it.
func (p *Port) pin(cpu int) {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		p.v.config.Log.Warn("cannot pin a forwarding thread: check --cpus", zap.Int("cpu", cpu), zap.Error(err))
	}
}

var processors sync.Mutex

// addProcessors makes up for those that dozing engines keep from Go's scheduler.
func addProcessors(n int) {
	processors.Lock()
	defer processors.Unlock()
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + n)
}
