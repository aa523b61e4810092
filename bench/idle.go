package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"eoib/internal/lab"
)

type idleCommand struct {
	Length time.Duration `default:"20s" help:"How long to count."`
}

// Run keeps both networks up at once, so that they share whatever else the machine is doing.
func (c *idleCommand) Run(ctx context.Context) error {
	if c.Length <= 0 {
		return errors.New("there is nothing to run: check --length")
	}
	return withBuilds(func(today, release build) error {
		return withLab(ctx, today.binaries, func(todays *lab.Lab) error {
			return withLab(ctx, release.binaries, func(released *lab.Lab) error { return c.compare(ctx, todays, released) })
		})
	})
}

func (c *idleCommand) compare(ctx context.Context, today, release *lab.Lab) error {
	var agents, gateways []*lab.Daemon
	for _, l := range []*lab.Lab{today, release} {
		gws, hosts, err := populate(l, 2, 1)
		if err != nil {
			return err
		}
		agents, gateways = append(agents, hosts[0]), append(gateways, gws[0])
	}
	sleep(ctx, 5*time.Second) // for a new interface's announcements to end
	daemons := slices.Concat(agents, gateways)
	before, err := wakeUps(daemons)
	if err != nil {
		return err
	}
	sleep(ctx, c.Length)
	after, err := wakeUps(daemons)
	if err != nil {
		return err
	}
	rate := func(i int) float64 { return float64(after[i]-before[i]) / c.Length.Seconds() }
	report := newTable("Wake-ups a second, with two gateways", "Today", "Release", "Today ÷ release")
	for i, name := range []string{"An idle agent", "Its gateway"} {
		todays, released := rate(2*i), rate(2*i+1)
		report.add(name, figure(todays), figure(released), fmt.Sprintf("%.2f", todays/released))
	}
	return report.print(fmt.Sprint("counted for ", c.Length))
}

// wakeUps returns each daemon's context switches so far, in all its threads.
func wakeUps(daemons []*lab.Daemon) ([]uint64, error) {
	counts := make([]uint64, len(daemons))
	for i, d := range daemons {
		threads, err := procfs.AllThreads(d.PID())
		if err != nil {
			return nil, err
		}
		for _, thread := range threads {
			status, err := thread.NewStatus()
			if err != nil {
				return nil, err
			}
			counts[i] += status.TotalCtxtSwitches()
		}
	}
	return counts, nil
}
