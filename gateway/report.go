package gateway

import (
	"cmp"
	"slices"
	"time"

	"eoib/ctrlproto"
	"eoib/internal/admin"
	"eoib/internal/capture"
	"eoib/internal/vport"
)

var _ admin.Gateway = (*daemon)(nil)

func (d *daemon) Capture() *capture.Tap { return &d.capture }

func (d *daemon) FDB() []admin.Entry { return d.vport.FDB(d.uplinkName()) }

func (d *daemon) Interfaces() []admin.Interface {
	return []admin.Interface{d.vport.Report(d.uplinkName(), func(_ time.Duration, r *admin.Interface) {
		r.MTU, r.Gateway = d.link.mtu, vport.DescribeGateway(d.config.Name, d.port.Endpoint())
		switch {
		case d.draining:
			r.Health = admin.Health{State: admin.Draining, Detail: "handing the members over"}
		case d.link.trouble != "":
			r.Health = admin.Health{State: admin.UplinkDown, Detail: d.link.trouble}
		case d.port.Endpoint().Limited:
			r.Health = admin.Health{State: admin.Forwarding, Detail: "the port is a limited member of the partition, so only full members can join"}
		default:
			r.Health = admin.Health{State: admin.Forwarding}
		}
	})}
}

func (d *daemon) Hosts() admin.Hosts {
	var members []ctrlproto.Admitted
	var refusals []ctrlproto.Refusal
	d.vport.View(func(time.Duration) {
		if d.tenancy != nil {
			members, refusals = d.machine.Members(), d.machine.Refusals()
		}
	})
	now := d.vport.Now()
	ago := func(t time.Duration) admin.Seconds { return admin.Seconds(max(now-t, 0).Seconds()) }
	hosts := admin.Hosts{Members: []admin.Member{}, Refusals: []admin.Refusal{}}
	for _, a := range members {
		m := a.Member
		hosts.Members = append(hosts.Members, admin.Member{
			Host: m.Host, VNIC: m.VNIC, GUID: m.Endpoint.GID.GUID().String(), GID: m.Endpoint.GID, LID: m.Endpoint.LID, MAC: m.MAC,
			VLANs: vport.DescribeVLANs(m, a.Terms), MTU: a.Terms.MTU, MACs: a.MACs, Age: ago(a.Admitted), LastSeen: ago(a.Heard),
		})
	}
	slices.SortFunc(hosts.Members, func(a, b admin.Member) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.VNIC, b.VNIC), cmp.Compare(a.GUID, b.GUID))
	})
	for _, r := range refusals {
		hosts.Refusals = append(hosts.Refusals, admin.Refusal{
			Host: r.Host, VNIC: r.VNIC, GUID: r.Port.String(), Reason: r.Reason.String(), Detail: r.Detail, Count: r.Count, LastSeen: ago(r.Last),
		})
	}
	return hosts
}
