package cli

import (
	"context"

	"eoib/internal/display"
)

// reportFlags is the flags of a command that prints what a daemon says.
type reportFlags struct {
	socketFlag
	JSON bool `name:"json" xor:"form" help:"Print JSON."`
}

type fdbCommand struct{ reportFlags }

func (c *fdbCommand) Run(ctx context.Context, t *terminal) error {
	entries, err := c.client(t).FDB(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(t, entries)
	}
	return t.println(display.FDB(entries)...)
}

type hostsCommand struct{ reportFlags }

func (c *hostsCommand) Run(ctx context.Context, t *terminal) error {
	hosts, err := c.client(t).Hosts(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(t, hosts)
	}
	return t.println(display.Hosts(hosts)...)
}
