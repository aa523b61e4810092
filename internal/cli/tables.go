package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"eoib/eth"
)

// report is the flags of a command that prints what a daemon says.
type report struct {
	remote
	JSON bool `name:"json" xor:"form" help:"Print JSON."`
}

type fdbCommand struct{ report }

func (c *fdbCommand) Run(ctx context.Context, t *terminal) error {
	entries, err := c.client(t).FDB(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(t, entries)
	}
	rows := [][]string{{"INTERFACE", "MAC", "VLAN", "HOST", "VNIC", "LID", "QPN", "GID", "KIND", "AGE"}}
	for _, e := range entries {
		vlan, kind := "-", "learned"
		if e.VLAN != eth.Untagged {
			vlan = fmt.Sprint(e.VLAN)
		}
		if e.Assigned {
			kind = "assigned"
		}
		rows = append(rows, []string{e.Interface, e.MAC.String(), vlan, e.Host, e.VNIC, fmt.Sprint(e.LID), fmt.Sprint(e.QPN), e.GID.String(), kind, age(e.Age)})
	}
	return t.println(aligned(rows)...)
}

type hostsCommand struct{ report }

func (c *hostsCommand) Run(ctx context.Context, t *terminal) error {
	hosts, err := c.client(t).Hosts(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(t, hosts)
	}
	rows := [][]string{{"HOST", "VNIC", "GUID", "LID", "MAC", "VLANS", "MTU", "MACS", "AGE", "LAST SEEN"}}
	for _, m := range hosts.Members {
		rows = append(rows, []string{m.Host, m.VNIC, m.GUID, fmt.Sprint(m.LID), m.MAC.String(), m.VLANs, fmt.Sprint(m.MTU), fmt.Sprint(m.MACs), age(m.Age), age(m.LastSeen) + " ago"})
	}
	lines := aligned(rows)
	if len(hosts.Refusals) > 0 {
		rows = [][]string{{"REFUSED", "VNIC", "GUID", "TRIES", "LAST SEEN", "REASON"}}
		for _, r := range hosts.Refusals {
			rows = append(rows, []string{cmp.Or(r.Host, "-"), cmp.Or(r.VNIC, "-"), r.GUID, fmt.Sprint(r.Count), age(r.LastSeen) + " ago", r.Reason + ": " + r.Detail})
		}
		lines = slices.Concat(lines, []string{""}, aligned(rows))
	}
	return t.println(lines...)
}
