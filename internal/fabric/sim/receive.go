package sim

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"eoib/ib"
)

// receiver is the receiving half of a QP.
type receiver struct {
	in       []*inLane
	lent     []*inLane // hold the payloads of the last Receive
	turn     int       // the lane that the next Receive starts at, so that senders take turns
	newLanes uint64    // the mailbox's, as last seen
	orphans  bool      // some lane's sender may be gone
}

func (q *qp) Receive(into []ib.Received) (int, error) {
	if err := q.prepare(); err != nil {
		return 0, err
	}
	n, at := 0, q.turn
	for range q.in {
		if n == len(into) {
			break
		}
		if at >= len(q.in) {
			at = 0
		}
		l := q.in[at]
		at++
		if waiting := l.waiting(); waiting != 0 {
			take := min(int(waiting), len(into)-n)
			l.read(into[n : n+take])
			n += take
			q.lent, q.turn = append(q.lent, l), at
		}
	}
	if n != 0 {
		q.port.received.Add(uint64(n))
	}
	return n, nil
}

// prepare takes back what was lent, and brings the list of lanes up to date.
func (q *qp) prepare() error {
	for _, l := range q.lent {
		l.release()
	}
	q.lent = q.lent[:0]
	if err := q.check(); err != nil {
		return err
	}
	if made := q.mailbox.newLanes.Load(); made != q.newLanes {
		q.fail(q.takeLanes())
		if q.err != nil {
			return q.err
		}
		q.newLanes = made
		q.refresh() // their senders may be gone already
	}
	if q.orphans {
		q.dropOrphans()
	}
	return q.err
}

func (q *qp) takeLanes() error {
	dir := q.port.store.qpDir(q.row.id)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		from, err := strconv.ParseUint(entry.Name(), 10, 64)
		if err != nil {
			continue // the wake-up pipe
		}
		l, err := takeLane(q.port.store, filepath.Join(dir, entry.Name()), q.row.depth)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			continue
		} else if err != nil {
			return err
		}
		q.in = append(q.in, &inLane{lane: l, from: qpID(from)})
	}
	return nil
}

func (r *receiver) dropOrphans() {
	r.orphans = false
	r.in = slices.DeleteFunc(r.in, func(l *inLane) bool {
		if !l.orphan {
			return false
		}
		if l.waiting() != 0 {
			r.orphans = true
			return false
		}
		l.unmap()
		return true
	})
}

// discard loses all that is waiting, as the reset of a real QP does.
func (q *qp) discard() error {
	if err := q.prepare(); err != nil {
		return err
	}
	var lost [1]ib.Received
	for _, l := range q.in {
		for range l.waiting() {
			l.read(lost[:])
		}
		l.release()
	}
	return nil
}
