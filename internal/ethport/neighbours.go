package ethport

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// RetryNeighbours makes the kernel repeat the ARP requests and neighbour solicitations that
// were lost while the TAP had no carrier. Call it shortly after the carrier has returned.
//
// A loss of carrier empties the neighbour cache of the TAP and of all that is stacked on it.
// Whoever sends meanwhile would wait a second for the kernel's own retry. Macvlans in other
// namespaces are reached only with CAP_SYS_ADMIN, and are left to that retry without it.
func (t *TAP) RetryNeighbours() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.withLink(func(tap netlink.Link) error {
		links, err := netlink.LinkList()
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		stack := stackedOn(links, []int{tap.Attrs().Index})
		if err := retryUnresolved(stack); err != nil {
			return err
		}
		return retryInOtherNamespaces(stack)
	})
	if err != nil && !errors.Is(err, ErrOutOfReach) {
		return fmt.Errorf("resolve the neighbours of %q again: %w", t.name, err)
	}
	return nil
}

// stackedOn adds to some indexes those of their masters, VLANs and macvlans, and so on upwards.
func stackedOn(links []netlink.Link, stack []int) []int {
	for i := 0; i < len(stack); i++ {
		for _, l := range links {
			a, upper := l.Attrs(), 0
			switch {
			case a.Index == stack[i]:
				upper = a.MasterIndex
			case a.ParentIndex == stack[i] && a.NetNsID < 0:
				upper = a.Index
			}
			if upper != 0 && !slices.Contains(stack, upper) {
				stack = append(stack, upper)
			}
		}
	}
	return stack
}

// retryUnresolved starts each pending resolution on some interfaces again. Deleting its entry
// would do that too, but would fail the packets that wait for it.
func retryUnresolved(indexes []int) error {
	if len(indexes) == 0 {
		return nil
	}
	neighbours, err := netlink.NeighList(0, unix.AF_UNSPEC)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, n := range neighbours {
		if n.State != netlink.NUD_INCOMPLETE || !slices.Contains(indexes, n.LinkIndex) {
			continue
		}
		entry := netlink.Neigh{LinkIndex: n.LinkIndex, Family: n.Family, IP: n.IP, State: netlink.NUD_NONE}
		if err := netlink.NeighSet(&entry); err != nil {
			return err
		}
		entry.Flags = netlink.NTF_USE
		if err := netlink.NeighSet(&entry); err != nil {
			return err
		}
	}
	return nil
}

// retryInOtherNamespaces is for the interfaces elsewhere that are stacked on some of this namespace.
func retryInOtherNamespaces(lower []int) error {
	here, err := netns.Get()
	if err != nil {
		return err
	}
	defer closeAll(int(here))
	seen := map[string]bool{here.UniqueId(): true}
	var errs []error
	for _, path := range namespacePaths() {
		ns, err := netns.GetFromPath(path)
		if err != nil {
			continue // it has gone, or is another user's
		}
		if id := ns.UniqueId(); !seen[id] {
			seen[id] = true
			err = inNamespace(ns, func() error { return retryAbove(here, lower) })
		}
		closeAll(int(ns))
		switch {
		case errors.Is(err, ErrOutOfReach):
			return errors.Join(errs...)
		case err != nil && !errors.Is(err, unix.EINVAL): // which a file gives that is no namespace
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// namespacePaths lists the network namespaces that have a name or a process.
func namespacePaths() []string {
	named, _ := filepath.Glob("/run/netns/*") // only a bad pattern fails
	ofProcesses, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	return append(named, ofProcesses...)
}

// retryAbove is for this namespace's interfaces that are stacked on some of the namespace below.
func retryAbove(below netns.NsHandle, lower []int) error {
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	// Listing a link has given the namespace of its lower device an ID.
	belowID, err := netlink.GetNetNsIdByFd(int(below))
	if err != nil || belowID < 0 {
		return err
	}
	var uppers []int
	for _, l := range links {
		if a := l.Attrs(); a.NetNsID == belowID && slices.Contains(lower, a.ParentIndex) {
			uppers = append(uppers, a.Index)
		}
	}
	return retryUnresolved(stackedOn(links, uppers))
}
