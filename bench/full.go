package main

import (
	"context"
	"errors"
	"fmt"

	"eoib/internal/lab"
)

type fullCommand struct {
	Rounds int `default:"3" help:"How many times to fill each gateway."`
}

func (c *fullCommand) Run(ctx context.Context) error {
	if c.Rounds < 1 {
		return errors.New("there is nothing to run: check --rounds")
	}
	return withBuilds(func(today, release build) error { return compareFullGateways(ctx, today, release, c.Rounds) })
}

// compareFullGateways has the builds take turns, since a crowd takes much of a CPU itself.
func compareFullGateways(ctx context.Context, today, release build, rounds int) error {
	cpu, memory := map[build]sample{}, map[build]sample{}
	for round := range rounds {
		for _, b := range []build{today, release} {
			progress(fmt.Sprintf("round %d/%d  filling a gateway (%s)", round+1, rounds, b.name))
			measure := func(gateway *lab.Daemon) error {
				percent, usage, err := watchUsage(gateway.Process)
				cpu[b], memory[b] = append(cpu[b], percent), append(memory[b], usage.MiB())
				if err == nil && b == today {
					err = checkReports(gateway)
				}
				return err
			}
			if err := withLab(ctx, b.binaries, func(l *lab.Lab) error { return fillGateway(ctx, l, measure) }); err != nil {
				return fmt.Errorf("fill a gateway (%s): %w", b.name, err)
			}
		}
	}
	report := newTable("A gateway with 4,096 vNICs and 65,536 MACs", "Today", "Release", "Today ÷ release")
	addRow := func(name string, samples map[build]sample) {
		todays, released := samples[today].quantile(0.5), samples[release].quantile(0.5)
		report.add(name, figure(todays), figure(released), fmt.Sprintf("%.2f", todays/released))
	}
	addRow("CPU, % of a core", cpu)
	addRow("Resident MiB", memory)
	return report.print(fmt.Sprintf("median of %d rounds", rounds))
}

// checkReports fails unless the gateway has borne the cost of every member's reports.
func checkReports(gateway *lab.Daemon) error {
	hosts, err := gateway.Hosts()
	for _, m := range hosts.Members {
		if m.LinkUp == nil {
			return fmt.Errorf("the gateway has no report from %s/%s", m.Host, m.VNIC)
		}
	}
	return err
}
