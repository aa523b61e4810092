// Package eth holds Ethernet's vocabulary: addresses, VLANs and a view of a
// frame. It does no I/O.
package eth

import (
	"encoding/hex"
	"fmt"
	"net"
	"regexp"
	"strings"
)

// MAC is an Ethernet address.
type MAC [6]byte

// Broadcast returns the address of every station.
func Broadcast() MAC { return MAC{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF} }

var macForms = regexp.MustCompile(`^(?i)([0-9a-f]{2}([:-][0-9a-f]{2}){5}|[0-9a-f]{4}([.:-][0-9a-f]{4}){2}|[0-9a-f]{6}-?[0-9a-f]{6})$`)

// ParseMAC reads a station's address as ip, Windows or a switch prints it.
func ParseMAC(s string) (MAC, error) {
	text := strings.TrimSpace(s)
	b, err := hex.DecodeString(strings.NewReplacer(":", "", "-", "", ".", "").Replace(text))
	if err != nil || !macForms.MatchString(text) {
		return MAC{}, fmt.Errorf("%q is not a MAC address, such as 02:4f:1a:00:9c:e1", s)
	}
	if !MAC(b).IsStation() {
		return MAC{}, fmt.Errorf("%q cannot be an interface's MAC address: it is multicast or all zero", s)
	}
	return MAC(b), nil
}

// IsGroup reports whether m is a multicast address or the broadcast address.
func (m MAC) IsGroup() bool { return m[0]&1 != 0 }

// IsStation reports whether m can be the source of a frame.
func (m MAC) IsStation() bool { return !m.IsGroup() && m != MAC{} }

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText implements encoding.TextMarshaler.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *MAC) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMAC(string(text))
	return err
}
