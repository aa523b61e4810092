package bell

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Waiter is a Bell for a loop that wakes often to do little. It sleeps on Go's
// poller, because each blocking system call sets the runtime's monitor spinning
// for a while, which at a few a second is most of an idle daemon's CPU.
type Waiter struct {
	file *os.File
	conn syscall.RawConn
	rung atomic.Bool
}

// NewWaiter watches a descriptor that never blocks. The caller keeps its own.
func NewWaiter(fd int) (*Waiter, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate a descriptor: %w", err)
	}
	w := &Waiter{file: os.NewFile(uintptr(own), "queue pair")}
	if w.conn, err = w.file.SyscallConn(); err == nil {
		err = w.file.SetReadDeadline(time.Time{})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("poll a queue pair: %w", err), w.Close())
	}
	return w, nil
}

// Ring ends the present wait, or else the next.
func (w *Waiter) Ring() {
	w.rung.Store(true)
	_ = w.file.SetReadDeadline(time.Unix(1, 0)) // it fails only once closed
}

// Wait returns when the bell rings, when the time is up or, if armed, when the
// descriptor is readable, which it reports.
func (w *Waiter) Wait(armed bool, timeout time.Duration) (readable bool) {
	_ = w.file.SetReadDeadline(time.Now().Add(timeout)) // NewWaiter has tried it
	if w.rung.Swap(false) {
		return false
	}
	err := w.conn.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) // if interrupted, it is -1
		readable = armed && ready > 0
		return readable || ready < 0
	})
	if err != nil {
		w.rung.Store(false) // the caller is about to look at whatever it was rung for
	}
	return readable
}

// Close frees the waiter.
func (w *Waiter) Close() error { return w.file.Close() }
