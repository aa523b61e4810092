package ethport

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// CarrierWatch follows whichever interface has a given name, without opening it. The
// interface need not exist. Its methods are safe from any goroutine.
type CarrierWatch struct {
	name    string
	kernel  *netlink.Handle // in the namespace where the watch began
	events  *os.File
	changed chan struct{}
	watcher sync.WaitGroup

	mu  sync.Mutex
	up  bool
	err error
}

// WatchCarrier starts to follow the named interface.
func WatchCarrier(name string) (*CarrierWatch, error) {
	// Subscribing first leaves no moment at which a change could be missed.
	events, err := subscribe()
	if err != nil {
		return nil, fmt.Errorf("watch %q: %w; allow AF_NETLINK sockets", name, err)
	}
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		_ = events.Close() // it buffers nothing
		return nil, fmt.Errorf("watch %q: %w", name, err)
	}
	w := &CarrierWatch{name: name, kernel: kernel, events: events, changed: make(chan struct{}, 1)}
	retryAt := w.refresh()
	w.watcher.Go(func() { w.watch(retryAt) })
	return w, nil
}

// Up reports whether the interface is up and has carrier. The error is ErrGone while
// no interface has the name.
func (w *CarrierWatch) Up() (bool, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.up, w.err
}

// Changed signals that Up may give a new answer.
func (w *CarrierWatch) Changed() <-chan struct{} { return w.changed }

// Close ends the watch.
func (w *CarrierWatch) Close() {
	_ = w.events.Close() // it buffers nothing
	w.watcher.Wait()
	w.kernel.Close()
}

// watch asks the kernel anew after any link's event, since any link may have taken
// the name. So it reads no event's content, and a failed read, which is how the kernel
// tells of lost events, serves as well as one.
func (w *CarrierWatch) watch(retryAt time.Time) {
	var event [unix.SizeofNlMsghdr]byte
	for w.events.SetReadDeadline(retryAt) == nil {
		_, _ = w.events.Read(event[:])
		retryAt = w.refresh()
	}
}

// refresh reads the interface's state. If the kernel gave no answer, it returns when to
// ask again.
func (w *CarrierWatch) refresh() (retryAt time.Time) {
	up := false
	link, err := w.kernel.LinkByName(w.name)
	switch {
	case err == nil:
		up = describe(link, unix.IFF_UP|unix.IFF_LOWER_UP).Up
	case isNotFound(err):
		err = ErrGone
	default:
		retryAt = time.Now().Add(pollInterval)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if up != w.up || err != w.err { //nolint:errorlint // any other error is news
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
	w.up, w.err = up, err
	return retryAt
}
