package sa

import (
	"fmt"

	"eoib/ib"
	"eoib/internal/fabric"
)

// Port is a port as libibumad sees it at one moment.
type Port struct {
	Device     string
	Number     int
	InfiniBand bool // and not Ethernet
	State      fabric.State
	LID        ib.LID
	LMC        uint8
	SMLID      ib.LID
	SMSL       ib.SL
	GID        ib.GID
	PKeys      ib.PKeyTable
}

// Name is how an operator knows the port, such as mlx5_0:1.
func (p Port) Name() string { return fmt.Sprintf("%s:%d", p.Device, p.Number) }

// routeToSA returns the way to the subnet administrator, which lives with the
// subnet manager in the default partition.
func (p Port) routeToSA(global bool) (ib.Route, ib.PKeyIndex, error) {
	if p.State != fabric.Active || !p.SMLID.IsUnicast() {
		return ib.Route{}, 0, fmt.Errorf("the port is %s with subnet manager LID %d; check the cable, and that a subnet manager such as opensm runs", p.State, p.SMLID)
	}
	route := ib.Route{LID: p.SMLID, SL: p.SMSL, Global: global}
	if global {
		route.GID = ib.SubnetPrefix(be.Uint64(p.GID[:])).GID(saGUID)
	}
	// Like the kernel's client, use index 0 on a port without the default key.
	index, _ := p.PKeys.Find(ib.DefaultPKey)
	return route, index, nil
}
