package dataplane

import (
	"eoib/encap"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/drop"
)

// precedentLen covers all that the checks and a policy read of a datagram whose
// frame has at most one tag.
const precedentLen = encap.HeaderLen + eth.HeaderLen + eth.TagLen

// precedent is the last datagram, if it was whole, unicast and only delivered. The
// segments of a large frame arrive in a row, and so share one look-up, as they did
// at the sender.
type precedent struct {
	datagram *ib.Received // nil if there is none
	head     [precedentLen]byte
	sum      encap.Checksum
	untag    bool
}

func (p *precedent) set(d *ib.Received, f eth.Frame, sum encap.Checksum, verdict Verdict, reason drop.Reason) {
	p.datagram = nil
	whole := len(d.Payload) >= precedentLen && len(f) == len(d.Payload)-encap.HeaderLen && &f[0] == &d.Payload[encap.HeaderLen]
	if !whole || reason != drop.None || !verdict.Deliver || verdict.Relay.Handle != nil || f.Dst().IsGroup() {
		return
	}
	if _, offset := f.Payload(); offset <= eth.HeaderLen+eth.TagLen {
		*p = precedent{d, [precedentLen]byte(d.Payload), sum, verdict.Untag}
	}
}

func (p *precedent) covers(d *ib.Received) bool {
	last := p.datagram
	return last != nil && len(d.Payload) == len(last.Payload) && [precedentLen]byte(d.Payload) == p.head &&
		d.From == last.From && d.Tag == last.Tag && d.SL == last.SL && d.Multicast == last.Multicast
}
