package offload

import "eoib/eth"

// jumboLen is the hop-by-hop header in which some kernels give the length of a BIG TCP frame.
const jumboLen = 8

// Cutter cuts a BIG TCP frame, which is longer than its IP header can say, into offloaded
// frames of at most 64 KiB. They stand for the same segments. The zero value is ready.
type Cutter struct {
	head, rest []byte
	header     Header
	ip         ipTemplate
	segments   int // in the frames so far
}

// Reset starts on p, which it changes and borrows. It reports false unless p is BIG TCP, in no tunnel.
func (c *Cutter) Reset(p *Packet) bool {
	c.rest = nil
	f, h := p.Frame(), p.Header
	if len(f) <= maxMergedLen || h.SegmentSize == 0 {
		return false
	}
	kind, at := f.Payload()
	lengthAt := at + ipv4LengthAt
	if kind == eth.TypeIPv6 {
		lengthAt = at + ipv6LengthAt
	}
	if kind != eth.TypeIPv4 && kind != eth.TypeIPv6 || at > eth.MaxFrameLen || get16(f, lengthAt) != 0 {
		return false
	}
	put16(f, lengthAt, uint16(eth.MaxMTU)) // any length that covers the headers lets them be parsed
	const jumboOption = 0xC204             // its type and length
	ext := f[at+ipv6Len:]
	if kind == eth.TypeIPv6 && protocol(f[at+ipv6ProtocolAt]) == protoHopByHop && ext[1] == 0 && get16(ext, 2) == jumboOption {
		f[at+ipv6ProtocolAt] = ext[0]
		copy(f[jumboLen:], f[:at+ipv6Len])
		f, h.ChecksumStart = f[jumboLen:], h.ChecksumStart-jumboLen
	}
	ip := &c.ip.ipLayer
	if !ip.parseFrame(f) || ip.proto != protoTCP || !h.GSO.describes(ip) || ip.transportLen(f) == 0 ||
		h.Flags&NeedsChecksum != 0 && int(h.ChecksumStart) != ip.payload {
		return false
	}
	headLen := ip.payload + ip.transportLen(f)
	if headLen+int(h.SegmentSize) > maxMergedLen {
		return false
	}
	c.ip.prepare(f)
	c.head, c.rest, c.header, c.segments = f[:headLen], f[headLen:], h, 0
	return true
}

// More reports whether Next may be called.
func (c *Cutter) More() bool { return len(c.rest) > 0 }

// Next copies a frame to the start of into, which has room for 64 KiB, and returns its length.
func (c *Cutter) Next(into []byte) (int, Header) {
	size := int(c.header.SegmentSize)
	segments := (maxMergedLen - len(c.head)) / size
	payload := c.rest[:min(segments*size, len(c.rest))]
	c.rest = c.rest[len(payload):]
	n := len(append(append(into[:0], c.head...), payload...))

	c.ip.stamp(into, n, uint16(c.segments))
	t := into[c.ip.payload:]
	put32(t, tcpSeqAt, get32(t, tcpSeqAt)+uint32(c.segments*size))
	flags := get16(t, tcpFlagsAt)
	if c.More() {
		flags &^= tcpLastOnly
	}
	if c.segments > 0 && c.header.GSO&GSOECN != 0 {
		flags &^= tcpCWR
	}
	put16(t, tcpFlagsAt, flags)
	c.segments += segments
	return n, c.header
}
