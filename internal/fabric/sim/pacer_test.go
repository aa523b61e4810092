package sim

import (
	"testing"
	"time"

	"eoib/ib"
)

func TestASlowLinkSendsAtItsRateAndFinishesLate(t *testing.T) {
	const each, delay = 100 * time.Microsecond, time.Millisecond // a datagram takes each to leave
	r := newRig(t)
	rx := r.open("rx")
	p, err := Open(Options{Dir: r.dir, Node: "tx", Delay: delay, Mbps: 80})
	must(t, err)
	var now time.Duration
	p.(*port).link.clock = func() time.Duration { return now }
	qp, err := p.OpenQP(testConfig)
	must(t, err)
	t.Cleanup(func() {
		must(t, qp.Close())
		must(t, p.Close())
	})
	tx := end{qp, p, t}
	var sends []ib.Send
	for range 10 {
		sends = append(sends, ib.Send{Dest: tx.to(rx), Head: tx.Memory()[:1000-wireOverhead]})
	}
	must(t, tx.Post(sends))
	for _, step := range []struct {
		at                time.Duration
		arrived, finished int
	}{{0, 1, 0}, {4 * each, 4, 0}, {each + delay - 1, 5, 0}, {3*each + delay, 0, 3}, {10*each + delay, 0, 7}} {
		now = step.at
		finished, err := tx.Reap()
		must(t, err)
		if arrived := len(rx.tags()); arrived != step.arrived || finished != step.finished {
			t.Errorf("%+v: %d more arrived, and %d finished", step, arrived, finished)
		}
	}
}
