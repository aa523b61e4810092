package vport

import (
	"cmp"
	"fmt"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/internal/fabric"
	"eoib/internal/mcast"
)

// groups keeps the QPs attached to the groups that the machine wants, under the
// MLIDs that they have now. The vPort's lock guards it.
type groups struct {
	keeper        *mcast.Keeper
	control, data fabric.QP
	wanted        ctrlproto.Groups
	attached      ctrlproto.Groups
	err           error
}

func (g *groups) want(wanted ctrlproto.Groups, mbps uint32, sl *ib.SL, peers *Peers) {
	if wanted == g.wanted {
		return
	}
	g.wanted = wanted
	var list []ib.Group
	for _, group := range []ib.Group{wanted.Discovery, wanted.Table, wanted.Data} {
		if group == (ib.Group{}) {
			continue
		}
		// A port slower than a group cannot join it, and the LAN is no faster than this.
		if group.Rate = ib.Rate10G; mbps != 0 && mbps < 8000 {
			group.Rate = ib.Rate2500M
		}
		if sl != nil {
			group.SL = *sl
		}
		list = append(list, group)
	}
	g.keeper.Want(list...)
	g.reconcile(peers)
}

func (g *groups) reconcile(peers *Peers) {
	g.err = cmp.Or(
		g.attach(g.control, &g.attached.Discovery, g.wanted.Discovery),
		g.attach(g.control, &g.attached.Table, g.wanted.Table),
		g.attach(g.data, &g.attached.Data, g.wanted.Data),
		g.keeper.Err(),
	)
	peers.setBroadcast(g.attached.Data)
}

func (g *groups) attach(qp fabric.QP, attached *ib.Group, wanted ib.Group) error {
	joined, ok := g.keeper.Joined(wanted.MGID)
	if !ok {
		joined = ib.Group{}
	}
	if joined == *attached {
		return nil
	}
	if *attached != (ib.Group{}) {
		if err := qp.Detach(*attached); err != nil {
			return fmt.Errorf("detach from group %s: %w", attached.MGID, err)
		}
		*attached = ib.Group{}
	}
	if ok {
		if err := qp.Attach(joined); err != nil {
			return fmt.Errorf("attach to group %s: %w", joined.MGID, err)
		}
		*attached = joined
	}
	return nil
}

// controlRoute returns the way to one of the control groups, once attached.
func (g *groups) controlRoute(mgid ib.MGID) (ib.Route, bool) {
	for _, group := range []ib.Group{g.attached.Discovery, g.attached.Table} {
		if group.MGID == mgid {
			return group.Route(), true
		}
	}
	return ib.Route{}, false
}

// Listening reports whether the QPs are attached to every group that the machine wants.
func (p *Port) Listening() bool {
	wanted, attached := p.groups.wanted, p.groups.attached
	return attached.Discovery.MGID == wanted.Discovery.MGID && attached.Table.MGID == wanted.Table.MGID && attached.Data.MGID == wanted.Data.MGID
}
