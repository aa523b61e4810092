package vport

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/admin"
	"eoib/internal/drop"
	"eoib/internal/fabric"
	"eoib/mactable"
)

// Report describes the attachment. If the port is attached it calls role, under
// the lock, to add the rest. Trouble with the port outranks the role's health.
func (v *VPort) Report(name string, role func(now time.Duration, r *admin.Interface)) admin.Interface {
	r := admin.Interface{Name: name, Network: string(v.config.Network), Queues: len(v.config.Ethernet.Queues())}
	var overruns uint64
	var open fabric.Port
	v.View(func(now time.Duration) {
		r.Drops, r.Filtered = v.Drops.Totals()
		if v.idle != nil {
			open, r.Port = v.idle.port, describePort(v.idle.port, v.idle.attrs, v.config.PKey)
		}
		r.Health = admin.Health{State: admin.Waiting, Reason: "port"}
		if p := v.port; p != nil {
			role(now, &r)
			p.report(&r)
			overruns = p.overruns()
		}
		if v.trouble != nil {
			r.Health = admin.Health{State: admin.Waiting, Reason: "port", Detail: v.trouble.Error()}
		}
	})
	if open != nil {
		r.Port.Counters = open.Counters() // an adapter may ask its firmware, so not under the lock
	}
	kernel := v.config.Ethernet.Drops()
	r.Drops[drop.Kernel.String()] += kernel.Kernel
	r.Drops[drop.Oversize.String()] += kernel.Oversize
	r.Drops[drop.BadOffload.String()] += kernel.Malformed
	r.Drops[drop.FabricOverrun.String()] += overruns
	t := &v.traffic
	r.Traffic = admin.Traffic{
		ToFabricFrames: t.ToFabricFrames.Load(), ToFabricBytes: t.ToFabricBytes.Load(),
		FromFabricFrames: t.FromFabricFrames.Load(), FromFabricBytes: t.FromFabricBytes.Load(), Relayed: t.Relayed.Load(),
	}
	return r
}

func describePort(port fabric.Port, attrs fabric.Attrs, pkey ib.PKey) *admin.Port {
	return &admin.Port{
		Name: port.Name(), Link: string(attrs.Link), State: string(attrs.State), GUID: attrs.GID.GUID().String(),
		GID: attrs.GID, LID: attrs.LID, PKey: pkey, MTU: attrs.MTU,
	}
}

func (p *Port) report(r *admin.Interface) {
	attrs := p.standing.attrs
	r.Port.State, r.Port.GID, r.Port.LID, r.Port.PKey = string(p.state), attrs.GID, attrs.LID, p.standing.pkey
	r.Members, r.MACs = p.machine.Table().Size()
	if wanted, attached := p.groups.wanted.Data, p.groups.attached.Data; wanted != (ib.Group{}) {
		r.FabricMTU = wanted.MTU
		r.Broadcast = &admin.Group{MGID: ib.GID(wanted.MGID), MLID: attached.MLID, Joined: attached.MGID == wanted.MGID}
	}
	switch err := p.groups.err; {
	case !p.Listening() && err != nil:
		r.Health = admin.Health{State: admin.Waiting, Reason: "subnet-administrator", Detail: err.Error()}
	case !p.Listening() && r.State == admin.Forwarding:
		r.Health = admin.Health{State: admin.Waiting, Reason: "subnet-administrator", Detail: "joining the multicast groups"}
	case err != nil && r.Detail == "":
		r.Detail = err.Error()
	case err != nil:
		r.Detail += "; " + err.Error()
	}
}

// FDB returns the table, in order of VLAN and MAC.
func (v *VPort) FDB(name string) []admin.Entry {
	type row struct {
		key    mactable.Key
		member *mactable.Member
		age    time.Duration
	}
	var rows []row
	v.View(func(now time.Duration) {
		if v.port == nil {
			return
		}
		table := v.port.machine.Table()
		for seat := range table.Seats() {
			for _, key := range seat.Keys() {
				rows = append(rows, row{key, seat.Member(), now - table.Lookup(key).Since()})
			}
		}
	})
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.key, b.key) })
	entries := make([]admin.Entry, len(rows))
	for i, r := range rows {
		e := &r.member.Endpoint
		entries[i] = admin.Entry{
			MAC: r.key.MAC(), VLAN: r.key.VLAN(), LID: e.LID, QPN: e.Data[0], GID: e.GID, Host: r.member.Host, VNIC: r.member.VNIC,
			Assigned: r.key == r.member.Key(), Age: admin.Seconds(r.age.Seconds()), Interface: name,
		}
	}
	return entries
}

// DescribeGateway returns a gateway's address as status shows it.
func DescribeGateway(name string, e *mactable.Endpoint) *admin.GatewayInfo {
	return &admin.GatewayInfo{Name: name, LID: e.LID, QPN: e.Data[0], GID: e.GID}
}

// DescribeVLANs returns a member's VLANs as status shows them.
func DescribeVLANs(member *mactable.Member, terms ctrlproto.Terms) string {
	if terms.Access != eth.Untagged {
		return fmt.Sprintf("access %d", terms.Access)
	}
	return member.VLANs.String()
}
