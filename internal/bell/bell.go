// Package bell lets a loop sleep on a queue pair and an Ethernet queue at once,
// and lets others wake it.
package bell

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Forever is the timeout of a sleep that only an event ends.
const Forever time.Duration = -1

// Bell belongs to the one goroutine that sleeps on it. Any may ring it. It bypasses
// Go's poller, whose hand-off between threads would cost more than the frame that
// ends the sleep.
type Bell struct {
	fd      int
	rung    atomic.Bool
	polled  [3]unix.PollFd
	timeout unix.Timespec
	word    [8]byte
}

// New returns a silent bell.
func New() (*Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	return &Bell{fd: fd}, nil
}

// Ring ends the present sleep, or else the next.
func (b *Bell) Ring() {
	if !b.rung.Swap(true) {
		_, _ = unix.Write(b.fd, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // it fails only once the counter is full
	}
}

// Close frees the bell. Nobody may ring it afterwards.
func (b *Bell) Close() error { return unix.Close(b.fd) }

// Sleep waits until either descriptor is readable, the bell rings or the time is
// up. A descriptor of -1 is left out. It may also end for no reason.
func (b *Bell) Sleep(fabric, ethernet int, timeout time.Duration) (fabricReadable bool) {
	b.prepare(fabric, ethernet, timeout)
	limit := &b.timeout
	if timeout == Forever {
		limit = nil
	}
	_, _, _ = unix.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&b.polled)), uintptr(len(b.polled)), uintptr(unsafe.Pointer(limit)), 0, 0, 0)
	return b.outcome()
}

// Doze is Sleep unknown to Go's scheduler, which makes waking cheaper. The caller
// keeps its processor, and the runtime ends the doze whenever it wants that back.
func (b *Bell) Doze(fabric, ethernet int, timeout time.Duration) (fabricReadable bool) {
	b.prepare(fabric, ethernet, timeout)
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&b.polled)), uintptr(len(b.polled)), uintptr(unsafe.Pointer(&b.timeout)), 0, 0, 0)
	return b.outcome()
}

func (b *Bell) prepare(fabric, ethernet int, timeout time.Duration) {
	for i, fd := range [...]int{fabric, ethernet, b.fd} {
		b.polled[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	b.timeout = unix.NsecToTimespec(int64(timeout))
}

func (b *Bell) outcome() (fabricReadable bool) {
	if b.polled[2].Revents != 0 {
		_, _ = unix.Read(b.fd, b.word[:]) // it was seen readable
		b.rung.Store(false)
	}
	return b.polled[0].Revents != 0
}
