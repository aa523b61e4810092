package offload

import "eoib/eth"

const (
	typeMPLS          eth.Type = 0x8847
	typeMPLSMulticast eth.Type = 0x8848
	mplsLabelLen               = 4
)

// parseLabelled finds the IP packet in an offloaded MPLS frame, whose innermost transport
// header is at transportAt. Nothing names what follows the labels, and it may be a whole
// Ethernet frame. All that is the same in every segment, so the packet is just the first
// that accounts for exactly the rest of the frame.
func (l *ipLayer) parseLabelled(f eth.Frame, transportAt int) bool {
	kind, labels := f.Payload()
	if kind != typeMPLS && kind != typeMPLSMulticast {
		return false
	}
	for at := labels + mplsLabelLen; at+ipv4Len <= min(transportAt, len(f), eth.MaxFrameLen); at += 2 {
		if l.parse(f, at) && l.end == len(f) && (l.v6 || sum(f[at:l.payload]).checksum() == 0) {
			return true
		}
	}
	return false
}
