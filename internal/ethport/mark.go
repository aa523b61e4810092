package ethport

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"eoib/eth"
)

// mark is what a daemon leaves on a TAP for later runs, as an alternative name:
// eoib-made-ID or eoib-adopted-ID, then -MAC once a daemon has set one. The random ID
// keeps the name unique in any namespace. An alias would not do, since ifupdown2 clears
// one that its files do not have. The package's removal script looks for eoib-made-.
type mark struct {
	made bool    // by a daemon, and not by the operator
	mac  eth.MAC // the last that a daemon set; zero if none has
}

var markForm = regexp.MustCompile(`^eoib-(made|adopted)-[A-Z2-7]+(?:-([0-9a-f]{12}))?$`)

func (m mark) newName() string {
	const idLen = 8
	name := "eoib-adopted-"
	if m.made {
		name = "eoib-made-"
	}
	name += rand.Text()[:idLen]
	if m.mac != (eth.MAC{}) {
		name += "-" + hex.EncodeToString(m.mac[:])
	}
	return name
}

func parseMark(name string) (m mark, ok bool) {
	parts := markForm.FindStringSubmatch(name)
	if parts == nil {
		return mark{}, false
	}
	m.made = parts[1] == "made"
	_, _ = hex.Decode(m.mac[:], []byte(parts[2])) // the pattern has checked it
	return m, true
}

// markOf returns a link's mark, or the zero one. A daemon that died while it set a MAC
// leaves two, and then the one with the link's MAC counts.
func markOf(l netlink.Link) (found mark) {
	for _, name := range l.Attrs().AltNames {
		if m, ok := parseMark(name); ok && (found == mark{} || m.mac == describe(l, 0).MAC) {
			found = m
		}
	}
	return found
}

// addMark does nothing before Linux 5.5, which has no alternative names.
func addMark(l netlink.Link, m mark) error {
	if err := netlink.LinkAddAltName(l, m.newName()); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("mark it: %w", err)
	}
	return nil
}

// setMarkedMAC sets a MAC so that the link has a mark for its MAC at every moment.
func setMarkedMAC(l netlink.Link, m mark) error {
	if err := addMark(l, m); err != nil {
		return err
	}
	if err := netlink.LinkSetHardwareAddr(l, m.mac[:]); err != nil {
		return err
	}
	for _, name := range l.Attrs().AltNames {
		if _, isMark := parseMark(name); isMark {
			if err := netlink.LinkDelAltName(l, name); err != nil {
				return fmt.Errorf("remove its old mark: %w", err)
			}
		}
	}
	return nil
}
