package display

import (
	"cmp"
	"fmt"
	"slices"

	"eoib/eth"
	"eoib/internal/admin"
)

// FDB is the table of the fdb command.
func FDB(entries []admin.Entry) []string {
	rows := [][]string{{"INTERFACE", "MAC", "VLAN", "HOST", "VNIC", "LID", "QPN", "GID", "KIND", "AGE", "GATEWAY"}}
	for _, e := range entries {
		vlan, kind := "-", "learned"
		if e.VLAN != eth.Untagged {
			vlan = fmt.Sprint(e.VLAN)
		}
		if e.Assigned {
			kind = "assigned"
		}
		rows = append(rows, []string{e.Interface, e.MAC.String(), vlan, e.Host, e.VNIC, fmt.Sprint(e.LID), fmt.Sprint(e.QPN), e.GID.String(), kind, age(e.Age), e.Gateway})
	}
	return Columns(rows)
}

// Hosts is the table of a gateway's members, and below it that of its refusals.
func Hosts(hosts admin.Hosts) []string {
	rows := [][]string{{"HOST", "VNIC", "GUID", "LID", "MAC", "VLANS", "MTU", "MACS", "AGE", "LAST SEEN", "LINK", "SENDS", "RECEIVES", "DROPS"}}
	for _, m := range hosts.Members {
		macs := fmt.Sprint(m.MACs)
		if m.MACLimited {
			macs += " (limit)"
		}
		row := []string{m.Host, m.VNIC, m.GUID, fmt.Sprint(m.LID), m.MAC.String(), m.VLANs, fmt.Sprint(m.MTU), macs, age(m.Age), age(m.LastSeen) + " ago"}
		rows = append(rows, append(row, reported(m)...))
	}
	lines := Columns(rows)
	if len(hosts.Refusals) > 0 {
		rows = [][]string{{"REFUSED", "VNIC", "GUID", "TRIES", "LAST SEEN", "REASON"}}
		for _, r := range hosts.Refusals {
			rows = append(rows, []string{cmp.Or(r.Host, "-"), cmp.Or(r.VNIC, "-"), r.GUID, fmt.Sprint(r.Count), age(r.LastSeen) + " ago", r.Reason + ": " + r.Detail})
		}
		lines = slices.Concat(lines, []string{""}, Columns(rows))
	}
	return lines
}
