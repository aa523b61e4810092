package bell

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Each wait of an hour must be ended by something else, or the test times out.
func TestNoWakeUpIsLost(t *testing.T) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK); err != nil {
		t.Fatal(err)
	}
	b, errBell := New()
	w, errWaiter := NewWaiter(pipe[0])
	if errBell != nil || errWaiter != nil {
		t.Fatal(errBell, errWaiter)
	}
	for name, c := range map[string]struct {
		ring func()
		wait func(time.Duration) bool
	}{
		"Sleep": {b.Ring, func(d time.Duration) bool { return b.Sleep(pipe[0], -1, d) }},
		"Doze":  {b.Ring, func(d time.Duration) bool { return b.Doze(pipe[0], -1, min(d, time.Millisecond)) }},
		"Wait":  {w.Ring, func(d time.Duration) bool { return w.Wait(true, d) }},
	} {
		work := make(chan struct{}, 1)
		for range 500 {
			go func() {
				work <- struct{}{}
				c.ring()
			}()
			for len(work) == 0 {
				if c.wait(time.Hour) {
					t.Fatalf("%s: an empty pipe is readable", name)
				}
			}
			<-work
		}
		if _, err := unix.Write(pipe[1], []byte{0}); err != nil {
			t.Fatal(err)
		}
		for !c.wait(time.Hour) {
			t.Logf("%s: a late ring", name)
		}
		if n, err := unix.Read(pipe[0], make([]byte, 2)); n != 1 || c.wait(time.Millisecond) {
			t.Fatalf("%s: read %d bytes, %v; or it is still readable", name, n, err)
		}
	}
}
