package ethport

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"eoib/internal/offload"
)

// framing is how frames cross a descriptor.
type framing uint8

const (
	plainTAP framing = iota
	offloadTAP
	packetSocket
)

// shared is what the queues of a port have in common. Only a fault or a change
// of the link writes to it.
type shared struct {
	framing             framing
	oversize, malformed atomic.Uint64
	mtu                 atomic.Uint32 // the most that may be written
	merging             merging
}

// Queue is one non-blocking descriptor of a port, for use by one goroutine. It
// bypasses Go's poller and scheduler, which would cost a wake-up for each batch.
type Queue struct {
	port        *shared
	fd, writeFD int

	drained bool
	slots   *slots // of a packet socket

	merger   *offload.Merger // nil without offloads
	messages []message
	iovecs   []unix.Iovec
}

func newQueue(port *shared, fd, writeFD int) *Queue {
	q := &Queue{port: port, fd: fd, writeFD: writeFD}
	if port.framing == packetSocket {
		q.slots = newSlots()
	}
	if port.framing != plainTAP {
		q.merger = offload.NewMerger(writeBatch)
		q.messages = make([]message, writeBatch)
		q.iovecs = make([]unix.Iovec, 2*writeBatch)
	}
	return q
}

// FD returns the descriptor to poll for input.
func (q *Queue) FD() int { return q.fd }

// Drained reports whether the last Read saw the queue empty.
func (q *Queue) Drained() bool { return q.drained }

// message is struct mmsghdr.
type message struct {
	unix.Msghdr
	length uint32
}

func iovec(b []byte) unix.Iovec {
	var v unix.Iovec
	if len(b) > 0 {
		v.Base = &b[0]
		v.SetLen(len(b))
	}
	return v
}
