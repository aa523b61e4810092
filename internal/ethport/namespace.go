package ethport

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
)

// within runs do in the network namespace ns. It needs no privilege if the
// caller is there already.
func within(ns netns.NsHandle, do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	here, err := netns.Get()
	if err != nil {
		return err
	}
	defer closeAll(int(here))
	if here.Equal(ns) {
		return do()
	}
	done := make(chan error)
	go func() { done <- visit(ns, do) }()
	return <-done
}

// visit takes a goroutine of its own: if the thread cannot come back, it stays
// locked and ends with the goroutine.
func visit(ns netns.NsHandle, do func() error) error {
	runtime.LockOSThread()
	origin, err := netns.Get()
	if err != nil {
		return err
	}
	defer closeAll(int(origin))
	if err := netns.Set(ns); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter its network namespace: %w; grant CAP_SYS_ADMIN, or move the interface back", err)
	}
	err = do()
	if netns.Set(origin) == nil {
		runtime.UnlockOSThread()
	}
	return err
}
