package gateway

import (
	"testing"
	"time"

	"eoib/internal/dataplane"
)

func TestALapsedLeaseIsRestoredOnlyOnceTheControlQueuesAreRead(t *testing.T) {
	l := leaseKeeper{Lease: dataplane.Lease{Until: 10}}
	for _, row := range []struct {
		now      time.Duration
		idle     bool
		want     dataplane.Lease
		restored bool
	}{
		{5, false, dataplane.Lease{Until: 15}, false},
		{100, true, dataplane.Lease{Until: 15}, false}, // these packets were read before the pause
		{101, false, dataplane.Lease{Until: 15}, false},
		{102, true, dataplane.Lease{Until: 112, Lapses: 1}, true},
		{103, true, dataplane.Lease{Until: 113, Lapses: 1}, false},
	} {
		if restored := l.step(row.now, row.idle, row.now+10); restored != row.restored || l.Lease != row.want {
			t.Fatalf("at %d: %+v, restored %v", row.now, l.Lease, restored)
		}
	}
}

func TestAFloodOfControlPacketsCannotKeepTheLeaseAway(t *testing.T) {
	var l leaseKeeper
	for range catchUpSteps + 1 {
		l.step(1, false, 10)
	}
	if l.Until != 10 {
		t.Errorf("the lease is %+v", l.Lease)
	}
}
