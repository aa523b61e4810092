package ethport

import (
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

const (
	// maxFlowQueues is how many descriptors a port spreads its flows over, as far as its queues
	// divide that. A flow shares its descriptor with one in so many of the others.
	maxFlowQueues = 16

	// A flow queue is busy once it has had busyFrames in one period of so many Reads, and until
	// it has had fewer in a whole period.
	busyFrames  = 16
	periodReads = 256
)

// descriptorsFor returns how many descriptors a port with this many queues reads.
func descriptorsFor(queues int) int { return max(maxFlowQueues/queues, 1) * queues }

// flowSet has a bit for each flow queue.
type flowSet uint32

// flowQueue is one of the kernel's queues.
type flowQueue struct {
	fd int
	// batch is how many frames a packet socket is next asked for.
	batch int
	// frames is how many it has had in this period.
	frames int
}

// flowQueues is the kernel's queues that one Queue reads.
type flowQueues struct {
	queues []flowQueue
	pollFD int // an epoll descriptor for them all, or else the only one's own
	events [maxFlowQueues]unix.EpollEvent
	// backlogged is those that had frames left after the last Read.
	backlogged flowSet
	last       int // of those, the one last read

	busy  flowSet
	reads int // in this period
	// unwatched is those that were taken out of the epoll set. Each Read tries them.
	unwatched flowSet
}

func (f *flowQueues) open(fds []int) (err error) {
	for _, fd := range fds {
		f.queues = append(f.queues, flowQueue{fd: fd, batch: maxSlots})
	}
	f.pollFD = fds[0]
	if len(fds) == 1 {
		return nil
	}
	if f.pollFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("make an epoll descriptor: %w", err)
	}
	return f.watch(unix.EPOLL_CTL_ADD)
}

// watch adds the descriptors' present files to the epoll set, or deletes them. Any goroutine may call it.
func (f *flowQueues) watch(operation int) error {
	if len(f.queues) == 1 {
		return nil
	}
	for i := range f.queues {
		if err := f.watchOne(operation, i); err != nil {
			return fmt.Errorf("poll its queues: %w", err)
		}
	}
	return nil
}

// watchOne does not mind that the reader, or a Reopen, has done the same already.
func (f *flowQueues) watchOne(operation, i int) error {
	errno := rawEpollControl(f.pollFD, operation, f.queues[i].fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)})
	if errno == 0 || errno == unix.EEXIST || errno == unix.ENOENT {
		return nil
	}
	return errno
}

// watchAllBut reports whether the kernel made every change.
func (f *flowQueues) watchAllBut(unwatched flowSet) bool {
	if len(f.queues) == 1 {
		return unwatched == 0 // there is no epoll set
	}
	for changed := f.unwatched ^ unwatched; changed != 0; changed &= changed - 1 {
		i, operation := bits.TrailingZeros32(uint32(changed)), unix.EPOLL_CTL_ADD
		if unwatched&(1<<i) != 0 {
			operation = unix.EPOLL_CTL_DEL
		}
		if f.watchOne(operation, i) == nil {
			f.unwatched ^= 1 << i
		}
	}
	return f.unwatched == unwatched
}

// count notes frames that were read from a queue.
func (f *flowQueues) count(i, frames int) {
	if f.queues[i].frames += frames; f.queues[i].frames >= busyFrames {
		f.busy |= 1 << i
	}
}

// countRead notes a Read, and starts a new period when it is time.
func (f *flowQueues) countRead() {
	if f.reads++; f.reads < periodReads {
		return
	}
	f.reads = 0
	for i := range f.queues {
		if f.queues[i].frames < busyFrames {
			f.busy &^= 1 << i
		}
		f.queues[i].frames = 0
	}
}

func (f *flowQueues) close() {
	if len(f.queues) > 1 {
		closeAll(f.pollFD)
	}
}

// ready returns the watched queues that may have frames, each as the Fd of an event.
func (f *flowQueues) ready() []unix.EpollEvent {
	if len(f.queues) == 1 {
		return f.events[:1]
	}
	return f.events[:rawEpoll(f.pollFD, f.events[:])]
}

// after returns the first queue of a set that is not empty, counting round from the one after last.
func (s flowSet) after(last int) int {
	return (last + 1 + bits.TrailingZeros32(bits.RotateLeft32(uint32(s), -last-1))) % 32
}
