package ethport

import (
	"golang.org/x/sys/unix"

	"eoib/eth"
	"eoib/internal/offload"
)

const (
	cacheLine = 64
	// headroom holds the virtio header, and after it is decoded two more tags.
	headroom = 16
	// maxFrameLen is that of the longest IP packet, behind a few tags.
	maxFrameLen = 1<<16 + cacheLine

	// MinSpace is the least space that Read takes, and the distance between the
	// slots of a packet socket. It exceeds 64 KiB by 25 cache lines, the span of
	// a full frame, so that neighbours do not compete for the same cache sets.
	MinSpace = 1<<16 + 25*cacheLine

	maxSlots = 32
	// readBudget is how many bytes of frames are read at once, so that they are
	// still in cache when they are summed and sent.
	readBudget = 128 << 10
)

// Read reads waiting frames straight into space, which has at least MinSpace
// bytes. It fills into[:n] with packets that lie in space[:used], each with room
// for one more tag. If space starts on a cache line, so does space[used:].
//
// The only error is ErrGone, from a TAP, whose descriptor then polls as ready
// until Reopen. The queue of an uplink that is gone just stays empty.
func (q *Queue) Read(space []byte, into []offload.Packet) (n, used int, err error) {
	q.drained = false
	if q.port.framing == packetSocket {
		n, used = q.readSocket(space, into)
		return n, used, nil
	}
	return q.readTAP(space, into)
}

func roundUp(n int) int { return (n + cacheLine - 1) &^ (cacheLine - 1) }

// window returns where the kernel is to write for a frame to start at
// space[at]. It is a byte too long, so that a frame that was cut short shows.
func window(space []byte, at, headerLen int) []byte {
	return space[at-headerLen : at+maxFrameLen+1]
}

// accept describes in p the frame that was read to space[at:].
func (q *Queue) accept(p *offload.Packet, space []byte, at, length int) bool {
	if length > maxFrameLen {
		q.port.oversize.Add(1)
		return false
	}
	p.Buf, p.Start, p.Header = space[at-headroom:at+length:at+length], headroom, offload.Header{}
	if q.port.framing != plainTAP {
		p.Header.Decode(space[at-offload.HeaderLen:])
	}
	return true
}

func (q *Queue) readTAP(space []byte, into []offload.Packet) (n, used int, err error) {
	headerLen := 0
	if q.port.framing == offloadTAP {
		headerLen = offload.HeaderLen
	}
	end := 0
	for range into {
		at := roundUp(end + headroom)
		if end >= readBudget || at-cacheLine+MinSpace > len(space) {
			break
		}
		length, errno := rawRead(q.fd, window(space, at, headerLen))
		switch errno {
		case 0:
			length -= headerLen
			if q.accept(&into[n], space, at, length) {
				n, end = n+1, at+length
			}
			continue
		case unix.EINVAL:
			q.port.malformed.Add(1)
			continue
		case unix.EBADFD:
			if n == 0 {
				return 0, 0, ErrGone
			}
		default:
			q.drained = true
		}
		break
	}
	return n, roundUp(end), nil
}

// slots is the arguments of recvmmsg.
type slots struct {
	batch     int // how many frames of the sizes last seen fit readBudget
	messages  [maxSlots]message
	iovecs    [maxSlots]unix.Iovec
	auxiliary [maxSlots]auxiliary
}

func newSlots() *slots {
	s := &slots{batch: maxSlots}
	for i := range s.messages {
		s.messages[i].Iov = &s.iovecs[i]
		s.messages[i].SetIovlen(1)
	}
	return s
}

func slotAt(i int) int { return i*MinSpace + cacheLine }

func (q *Queue) readSocket(space []byte, into []offload.Packet) (n, used int) {
	s := q.slots
	messages := s.messages[:min(s.batch, len(into), len(space)/MinSpace)]
	if len(messages) == 0 {
		return 0, 0
	}
	for i := range messages {
		s.iovecs[i] = iovec(window(space, slotAt(i), offload.HeaderLen))
		messages[i].expect(&s.auxiliary[i])
	}
	got := q.receive(messages)
	if got == 0 {
		return 0, 0
	}

	total := 0
	for i := range got {
		p, length := &into[n], int(messages[i].length)-offload.HeaderLen
		total += int(messages[i].length)
		if !q.accept(p, space, slotAt(i), length) {
			continue
		}
		a := &s.auxiliary[i]
		if a.Status&unix.TP_STATUS_VLAN_VALID != 0 {
			p.PushTag(eth.Type(a.Vlan_tpid), a.Vlan_tci)
		}
		n, used = n+1, roundUp(slotAt(i)+length)
	}
	// Ask for at least two: only a batch that comes back short shows that the queue is empty.
	s.batch = min(max(readBudget*got/total, 2), maxSlots)
	return n, used
}

// receive calls recvmmsg, and again after an error. The socket reports each error
// once, and polls as ready until that error has been read.
func (q *Queue) receive(messages []message) int {
	for range maxSlots {
		got, errno := rawBatch(unix.SYS_RECVMMSG, q.fd, messages)
		switch errno {
		case unix.EINVAL:
			q.port.malformed.Add(1)
		case unix.ENETDOWN:
		default:
			q.drained = got < len(messages)
			return got
		}
	}
	return 0
}
