package vport

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/capture"
	"eoib/internal/dataplane"
	"eoib/internal/drop"
	"eoib/internal/fabric"
	"eoib/internal/mcast"
	"eoib/mactable"
)

// Port is one opening of a fabric port, from the role's Attach to its Detach.
// Unless they say otherwise, its methods need the vPort's lock.
type Port struct {
	*Peers
	v       *VPort
	fabric  fabric.Port
	machine Machine
	// Rand is unpredictable.
	Rand *rand.Rand

	standing standing // the last without trouble
	state    fabric.State
	endpoint atomic.Pointer[mactable.Endpoint]
	binding  atomic.Pointer[binding]

	qps     []*mendedQP
	claim   *os.File
	bells   []ringer
	control *pump
	session *pump // on a gateway
	engines []*dataplane.Engine

	groups groups
	outbox []parcel
}

// ringer wakes one of the port's loops.
type ringer interface {
	Ring()
	Close() error
}

// Attrs returns the port's attributes as they were when it was last usable.
func (p *Port) Attrs() fabric.Attrs { return p.standing.attrs }

// Endpoint returns the port's own address. It needs no lock.
func (p *Port) Endpoint() *mactable.Endpoint { return p.endpoint.Load() }

// Usable reports whether the port is active and in the partition.
func (p *Port) Usable() bool { return !p.binding.Load().closed }

// SessionQPN returns a gateway's second control QP.
func (p *Port) SessionQPN() ib.QPN { return p.session.qp.Number() }

// Wake has the machine's deadline read again, after a change made under View.
func (p *Port) Wake() { p.control.bell.Ring() }

// wakeAll has every pump and every engine look again.
func (p *Port) wakeAll() {
	for _, b := range p.bells {
		b.Ring()
	}
}

// attach runs on a ready port until ctx ends or the port is of no more use.
func (v *VPort) attach(ctx context.Context, device fabric.Port, s standing) error {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // it never fails
	p := &Port{v: v, fabric: device, Rand: rand.New(rand.NewChaCha8(seed)), standing: s, state: s.attrs.State}
	p.Peers = newPeers(newRoutes(device, &v.config.Common), ib.Tag(p.Rand.Uint32N(1<<32-1)+1), s.attrs.NeedsGRH)
	p.groups.keeper = mcast.NewKeeper(device, device.LockDir(), s.attrs.GID.GUID())
	bound := s.binding()
	p.binding.Store(&bound)
	defer p.close()
	data, err := p.openQueuePairs()
	if err != nil {
		return err
	}
	v.View(func(now time.Duration) {
		if p.machine, err = v.config.Role.Attach(now, p); err == nil {
			if err = p.makeEngines(data); err != nil {
				v.config.Role.Detach(now)
				return
			}
			v.port = p
			p.settle(now)
		}
	})
	if err != nil {
		return err
	}
	v.worked = true
	p.logAddress()
	return p.run(ctx)
}

func (p *Port) logAddress() {
	attrs := p.standing.attrs
	p.v.config.Log.Info("port is active", zap.String("port", p.fabric.Name()), zap.Stringer("guid", attrs.GID.GUID()),
		zap.Stringer("gid", attrs.GID), zap.Uint16("lid", uint16(attrs.LID)), zap.Stringer("pkey", p.standing.pkey))
}

func (p *Port) openQP(config fabric.QPConfig) (*mendedQP, error) {
	config.PKeyIndex = p.standing.index
	qp, err := p.fabric.OpenQP(config)
	if err != nil {
		return nil, err
	}
	qp = p.v.config.Capture.Wrap(qp, func() capture.Local {
		e := p.Endpoint()
		return capture.Local{LID: e.LID, GID: e.GID, PKey: p.binding.Load().pkey, QKey: config.QKey}
	})
	mended := &mendedQP{QP: qp, port: &p.binding, bound: p.binding.Load(), drops: &p.v.Drops, log: p.v.config.Log}
	p.qps = append(p.qps, mended)
	return mended, nil
}

// openQueuePairs returns the data QPs, one for each Ethernet queue.
func (p *Port) openQueuePairs() (data []*mendedQP, err error) {
	if p.control, err = p.newPump(); err != nil {
		return nil, err
	}
	if p.v.config.Gateway {
		if p.session, err = p.newPump(); err != nil {
			return nil, err
		}
	}
	queues := len(p.v.config.Ethernet.Queues())
	e := mactable.Endpoint{Tag: p.tag, Control: p.control.qp.Number(), Queues: uint8(queues)}
	for i := range queues {
		qp, err := p.openQP(fabric.QPConfig{QKey: ctrlproto.DataQKey, Memory: dataplane.Memory, SendDepth: dataplane.SendDepth, RecvDepth: receiveDepth(queues)})
		if err != nil {
			return nil, err
		}
		data, e.Data[i] = append(data, qp), qp.Number()
	}
	p.groups.control, p.groups.data = p.control.qp.QP, data[0].QP
	p.locate(e)
	return data, nil
}

// locate publishes e with the port's present address.
func (p *Port) locate(e mactable.Endpoint) {
	s := p.standing
	e.LID, e.GID, e.Global, e.Limited = s.attrs.LID, s.attrs.GID, s.attrs.NeedsGRH, !s.pkey.IsFull()
	p.endpoint.Store(&e)
}

func (p *Port) close() {
	var errs []error
	for _, qp := range p.qps {
		errs = append(errs, qp.Close())
	}
	for _, b := range p.bells {
		errs = append(errs, b.Close())
	}
	if p.claim != nil {
		errs = append(errs, p.claim.Close())
	}
	if err := errors.Join(errs...); err != nil {
		p.v.config.Log.Warn("cannot close a queue pair", zap.Error(err))
	}
}

// run stops things in the order that lets the last words out: the engines, the
// machine, the pumps, and only then the groups.
func (p *Port) run(ctx context.Context) error {
	var workers, pumps sync.WaitGroup
	workerCtx, stopWorkers := context.WithCancel(context.WithoutCancel(ctx))
	workers.Go(func() { p.groups.keeper.Run(workerCtx) })
	workers.Go(func() { p.routes.run(workerCtx, p.Wake) })
	pumps.Go(p.control.run)
	if p.session != nil {
		pumps.Go(p.session.run)
	}
	stopEngines := p.startEngines()

	err := p.watch(ctx)

	stopEngines()
	p.v.View(func(now time.Duration) {
		p.v.config.Role.Detach(now)
		p.enqueue(now, p.machine.Take().Packets)
		p.machine, p.v.port = nil, nil
		p.v.Drops.Add(drop.FabricOverrun, int(p.overruns()))
	})
	p.wakeAll()
	pumps.Wait()
	stopWorkers()
	workers.Wait()
	return err
}

func (p *Port) overruns() (n uint64) {
	for _, qp := range p.qps {
		n += qp.Overruns()
	}
	return n
}

// watch follows the port and its groups.
func (p *Port) watch(ctx context.Context) error {
	ticker := time.NewTicker(retryEvery)
	defer ticker.Stop()
	for {
		event := false
		select {
		case <-ctx.Done():
			return nil
		case <-p.groups.keeper.Changed():
		case <-p.fabric.Events():
			event = true
		case <-ticker.C:
		}
		attrs, err := p.fabric.Attrs()
		if errors.Is(err, fabric.ErrGone) {
			return err
		}
		s := standing{attrs: attrs, trouble: err}
		if err == nil {
			s = assess(p.fabric.Name(), attrs, p.v.config.PKey)
		}
		if s.replaces(p.standing) {
			return errReplaced
		}
		p.v.Do(func(now time.Duration) {
			p.follow(now, s, event)
			p.groups.reconcile(p.Peers)
		})
	}
}

// follow adapts to the port's standing. Any event may mean that the subnet
// manager has forgotten groups and changed paths, whatever the attributes say.
func (p *Port) follow(now time.Duration, s standing, event bool) {
	p.v.setTrouble(s.trouble)
	p.state = s.attrs.State
	bound := s.binding()
	rebound := bound != *p.binding.Load()
	if rebound {
		p.binding.Store(&bound)
		p.wakeAll() // a QP under the old P_Key may never hear anything again
	}
	if s.trouble != nil {
		return
	}
	old := *p.Endpoint()
	p.standing = s
	p.locate(old)
	moved := *p.Endpoint() != old
	if moved || rebound {
		p.machine.SetEndpoint(now, *p.Endpoint())
		p.logAddress()
	}
	if moved || rebound || event {
		p.groups.keeper.Refresh()
		p.routes.renew()
	}
}

// settle carries out what the machine has put out.
func (p *Port) settle(now time.Duration) {
	output := p.machine.Take()
	p.groups.want(p.machine.Groups(), p.standing.attrs.Mbps, p.v.config.SL, p.Peers)
	p.v.config.Role.Settle(now, output)
	p.enqueue(now, output.Packets)
	for _, n := range output.Notices {
		logNotice(p.v.config.Log, n)
	}
}

func logNotice(log *zap.Logger, n ctrlproto.Notice) {
	switch n.Kind {
	case ctrlproto.Joined:
		log.Info("vNIC joined", zap.String("vnic", n.Subject))
	case ctrlproto.Removed:
		log.Info("vNIC removed", zap.String("vnic", n.Subject), zap.String("why", n.Text))
	case ctrlproto.Refused:
		log.Warn("join refused", zap.String("peer", n.Subject), zap.String("why", n.Text))
	case ctrlproto.Flapping:
		log.Warn("MAC is flapping, and is damped", zap.String("mac", n.Subject), zap.String("hint", n.Text))
	case ctrlproto.Unheard:
		log.Warn("no gateway so far", zap.String("why", n.Text))
	case ctrlproto.Echoed:
	}
}
