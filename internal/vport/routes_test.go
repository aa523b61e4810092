package vport

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"eoib/ib"
	"eoib/internal/fabric"
	"eoib/settings"
)

// slowPort makes a handle only when the test gives it an outcome.
type slowPort struct {
	fabric.Port
	outcomes chan error
}

type testHandle struct{ ib.Handle }

func (p slowPort) Handle(ib.Route) (ib.Handle, error) { return new(testHandle), <-p.outcomes }

// heldRoute returns a route whose first handle is being made.
func heldRoute(t *testing.T) (*routes, *route, slowPort) {
	t.Helper()
	port := slowPort{outcomes: make(chan error)}
	rs := newRoutes(port, &settings.Common{Log: zap.NewNop()})
	go rs.run(t.Context(), func() {})
	t.Cleanup(func() { close(port.outcomes) })
	r := rs.hold(ib.Route{LID: 1})
	synctest.Wait()
	return rs, r, port
}

// answer ends the making of a handle, and reports whether one was under way.
func (p slowPort) answer(err error) bool {
	synctest.Wait()
	select {
	case p.outcomes <- err:
		synctest.Wait()
		return true
	default:
		return false
	}
}

func TestRenewalOvertakesAHandleInTheMaking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rs, _, port := heldRoute(t)
		rs.renew()
		port.answer(nil)
		if !port.answer(nil) {
			t.Error("a handle from before the renewal was kept")
		}
	})
}

func TestFailedRenewalIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rs, r, port := heldRoute(t)
		port.answer(nil)
		old := r.handles.Load()
		rs.renew()
		port.answer(errors.New("the peer is away"))
		if port.answer(nil) || r.handles.Load() != old {
			t.Fatal("want the old handles, and a pause, after a failure")
		}
		time.Sleep(retryEvery)
		if !port.answer(nil) || r.handles.Load() == old {
			t.Fatal("the route kept its old handles")
		}
		if time.Sleep(2 * retryEvery); port.answer(nil) {
			t.Error("a fresh route was made again")
		}
	})
}
