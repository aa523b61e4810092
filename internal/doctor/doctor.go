// Package doctor checks whether a machine and its fabric port can carry EoIB,
// and says how to cure what cannot.
package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"eoib/ib"
	"eoib/settings"
)

// Options names the port and the partition that a daemon would use.
type Options struct {
	Fabric   settings.Fabric
	PKey     ib.PKey
	GIDIndex *uint8
}

// Check is one finding. The Detail of a failure has its cure.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Skipped marks a failure that only follows from an earlier one.
	Skipped bool `json:"skipped,omitempty"`
}

// Run makes every check, whichever fail. It leaves nothing behind, and does not
// disturb a daemon on the same port.
func Run(ctx context.Context, o Options) []Check {
	p := examine(o)
	defer p.close()
	var checks []Check
	for _, check := range []struct {
		name string
		run  func() (string, error)
	}{
		{"libraries", p.libraries},
		{"device", p.device},
		{"port-state", p.known(portState)},
		{"link-layer", p.known(linkLayer)},
		{"lid", p.known(address)},
		{"subnet-manager", p.known(subnetManager)},
		{"pkey", p.known(p.partition)},
		{"mtu", p.known(mtu)},
		{"subnet-administrator", func() (string, error) { return p.trialJoin(ctx) }},
		{"queue-pair", p.known(p.trialQP)},
		{"locked-memory", p.lockedMemory},
		{"privileges", privileges},
		{"tap", trialTAP},
	} {
		detail, err := check.run()
		if err != nil {
			detail = err.Error()
		}
		// A library that is missing is also why the device cannot be opened.
		repeats := err != nil && slices.ContainsFunc(checks, func(c Check) bool { return !c.OK && strings.Contains(c.Detail, detail) })
		checks = append(checks, Check{Name: check.name, OK: err == nil, Detail: detail, Skipped: repeats || errors.Is(err, errNoPort)})
	}
	return checks
}
