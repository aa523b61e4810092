package fabric

import "eoib/ib"

// GroupRate returns the rate with which this port creates a group. A port that is slower
// than a group cannot join it, and the LAN is no faster than 10 Gb/s.
func (a Attrs) GroupRate() ib.Rate {
	const dataMbpsOf10G = 8000 // its encoding takes a fifth
	if a.Mbps != 0 && a.Mbps < dataMbpsOf10G {
		return ib.Rate2500M
	}
	return ib.Rate10G
}
