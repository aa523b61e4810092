package ethport

import (
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

// maxFlowQueues is how many descriptors a port spreads its flows over, as far as its queues
// divide that. A flow shares its descriptor with one in so many of the others.
const maxFlowQueues = 16

// descriptorsFor returns how many descriptors a port with this many queues reads.
func descriptorsFor(queues int) int { return max(maxFlowQueues/queues, 1) * queues }

// flowSet has a bit for each flow queue.
type flowSet uint32

// flowQueue is one of the kernel's queues.
type flowQueue struct {
	fd int
	// batch is how many frames a packet socket is next asked for.
	batch int
}

// flowQueues is the kernel's queues that one Queue reads.
type flowQueues struct {
	queues []flowQueue
	pollFD int // an epoll descriptor for them all, or else the only one's own
	events [maxFlowQueues]unix.EpollEvent
	// backlogged is those that had frames left after the last Read.
	backlogged flowSet
	last       int // of those, the one last read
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
		if err := unix.EpollCtl(f.pollFD, operation, f.queues[i].fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}); err != nil {
			return fmt.Errorf("poll its queues: %w", err)
		}
	}
	return nil
}

func (f *flowQueues) close() {
	if len(f.queues) > 1 {
		closeAll(f.pollFD)
	}
}

// ready returns the queues that may have frames, each as the Fd of an event.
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
