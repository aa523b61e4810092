package ratelimit

import (
	"testing"
	"time"
)

func TestLimiterAllowsItsBurstAndItsRate(t *testing.T) {
	var l Limiter
	l.SetRate(1000)
	allowed := 0
	for now := time.Second; now < 3*time.Second; now += 100 * time.Microsecond {
		if l.Allow(now, 250*time.Millisecond) {
			allowed++
		}
	}
	if allowed != 2250 {
		t.Errorf("%d events passed, want 2,000 in two seconds and a burst of 250", allowed)
	}
	l.SetRate(0)
	if !l.Allow(0, 0) {
		t.Error("a rate of 0 is a limit")
	}
}
