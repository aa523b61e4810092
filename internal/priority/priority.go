// Package priority lets a daemon run ahead of the machine's ordinary processes, so that a frame
// does not wait for the end of their time slices. A daemon that is flooded steps back among
// them, so no traffic can make it starve the machine.
package priority

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Nice values. The real-time classes give no better tail than raised does, and could starve the machine.
const (
	ordinary = 0
	raised   = -20
)

// process is global, as what it controls is.
var process struct {
	sync.Mutex
	managed bool // Raise has succeeded
	flooded int  // how many threads are
}

// Raise raises the process's priority, unless whoever started it has chosen one.
func Raise() error {
	process.Lock()
	defer process.Unlock()
	attr, err := unix.SchedGetAttr(0, 0)
	if err != nil || attr.Policy != unix.SCHED_NORMAL || attr.Nice != ordinary {
		return err
	}
	err = setAll(raised)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("nice %d needs CAP_SYS_NICE, or LimitNICE=%[1]d in the systemd unit", raised)
	}
	process.managed = err == nil
	return err
}

// SetFlooded says that a forwarding thread has become flooded, or has ceased to be. The process
// has the ordinary priority while any is. Without Raise it changes nothing.
func SetFlooded(flooded bool) {
	process.Lock()
	defer process.Unlock()
	before := process.flooded
	if flooded {
		process.flooded++
	} else {
		process.flooded--
	}
	switch {
	case !process.managed:
	case before == 0:
		_ = setAll(ordinary) // Raise has tried it
	case process.flooded == 0:
		_ = setAll(raised)
	}
}

// setAll sets every thread, since any of them may run any goroutine. A new thread takes the
// priority of its maker, so it looks again until it finds none.
func setAll(nice int) error {
	done := map[int]bool{}
	for found := true; found; {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		found = false
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil || done[id] {
				continue
			}
			done[id], found = true, true
			if err := unix.Setpriority(unix.PRIO_PROCESS, id, nice); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
