package forward

import "eoib/eth"

// typeMACControl is the EtherType of PAUSE, of priority flow control and of the rest of
// IEEE 802.3's MAC control.
const typeMACControl eth.Type = 0x8808

// macControlGroup is the address that is set aside for them. No bridge forwards to it.
var macControlGroup = eth.MAC{0x01, 0x80, 0xC2, 0, 0, 0x01}

// isMACControl reports whether a frame is meant for the other end of one cable. Passed on, a
// PAUSE would stop the LAN's switch port for every host. A tag does not hide one, since an
// access port would take the tag off.
func isMACControl(f eth.Frame) bool {
	kind, _ := f.Payload()
	return kind == typeMACControl || f.Dst() == macControlGroup
}
