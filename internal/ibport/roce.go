package ibport

import (
	"errors"
	"net/netip"
	"slices"

	"eoib/internal/fabric"
	"eoib/internal/fabric/verbs"
)

// AwaitsAddress reports whether the port is a RoCE one whose Ethernet interface has yet
// to be brought up and given an address. While no port can be chosen, that holds if
// the machine has only RoCE ports.
func (k *Keeper) AwaitsAddress() bool {
	r := k.Report()
	if r.Device == nil {
		isInfiniBand := func(p verbs.PortInfo) bool { return p.Link == fabric.InfiniBand }
		return errors.Is(r.Trouble, fabric.ErrNotReady) && !errors.Is(r.Trouble, verbs.ErrNoDriver) && !slices.ContainsFunc(verbs.Ports(), isInfiniBand)
	}
	return awaitsAddress(r.Attrs)
}

// awaitsAddress counts a link-local GID as none: the kernel makes that one unasked.
func awaitsAddress(a fabric.Attrs) bool {
	hasAddress := a.GID.IsUnicast() && !netip.AddrFrom16(a.GID).IsLinkLocalUnicast()
	return a.Link == fabric.RoCE && (a.State != fabric.Active || !hasAddress)
}
