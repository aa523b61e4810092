package offload

import (
	"encoding/binary"

	"eoib/eth"
)

// protocol is an IP protocol number.
type protocol uint8

const (
	protoHopByHop    protocol = 0
	protoIPv4        protocol = 4
	protoTCP         protocol = 6
	protoUDP         protocol = 17
	protoIPv6        protocol = 41
	protoRouting     protocol = 43
	protoGRE         protocol = 47
	protoDestOptions protocol = 60
	protoSCTP        protocol = 132
)

// Lengths of headers without options, and offsets of fields within them.
const (
	ipv4Len        = 20
	ipv4LengthAt   = 2
	ipv4IDAt       = 4
	ipv4FragmentAt = 6
	ipv4TTLAt      = 8
	ipv4ProtocolAt = 9
	ipv4ChecksumAt = 10
	ipv4SrcAt      = 12
	ipv4DstAt      = 16

	ipv6Len        = 40
	ipv6LengthAt   = 4
	ipv6ProtocolAt = 6
	ipv6SrcAt      = 8
	ipv6DstAt      = 24

	tcpLen        = 20
	tcpSeqAt      = 4
	tcpAckAt      = 8
	tcpFlagsAt    = 12 // the word that they share with the header's length
	tcpChecksumAt = 16
	tcpUrgentAt   = 18

	udpLen        = 8
	udpLengthAt   = 4
	udpChecksumAt = 6

	greChecksumAt  = 4
	sctpChecksumAt = 8
)

const (
	ipv4FragmentMask = 0x3FFF // more-fragments and the offset

	tcpFIN = 0x01
	tcpSYN = 0x02
	tcpRST = 0x04
	tcpPSH = 0x08
	tcpURG = 0x20
	tcpCWR = 0x80
	// tcpLastOnly is the flags of a large frame that only its last segment has.
	tcpLastOnly = tcpFIN | tcpPSH
)

func get16(b []byte, at int) uint16    { return binary.BigEndian.Uint16(b[at : at+2]) }
func get32(b []byte, at int) uint32    { return binary.BigEndian.Uint32(b[at : at+4]) }
func get64(b []byte, at int) uint64    { return binary.BigEndian.Uint64(b[at : at+8]) }
func put16(b []byte, at int, v uint16) { binary.BigEndian.PutUint16(b[at:at+2], v) }
func put32(b []byte, at int, v uint32) { binary.BigEndian.PutUint32(b[at:at+4], v) }

// ipLayer is where an unfragmented IP packet lies in a frame.
type ipLayer struct {
	start   int
	payload int // past options and extension headers
	end     int // by its own length field, so before any padding
	dst     int // the final destination, which is not the header's in a source route
	proto   protocol
	v6      bool
}

// parseFrame finds the packet behind the tags of f, which has a whole header.
func (l *ipLayer) parseFrame(f eth.Frame) bool { return l.parseHead(f, len(f)) }

// parseHead is parseFrame for the first bytes of a frame, which must hold all IP headers.
func (l *ipLayer) parseHead(head eth.Frame, frameLen int) bool {
	t, at := head.Payload()
	return (t == eth.TypeIPv4 || t == eth.TypeIPv6) && l.parse(head, at) && l.end <= frameLen && l.v6 == (t == eth.TypeIPv6)
}

// parse reports whether whole IP headers start at f[at:]. The packet may end beyond f.
func (l *ipLayer) parse(f []byte, at int) bool {
	if len(f)-at < ipv4Len {
		return false
	}
	l.start, l.v6 = at, f[at]>>4 == 6
	if l.v6 {
		return l.parseIPv6(f)
	}
	h := f[at:]
	l.payload, l.end = at+int(h[0]&0xF)*4, at+int(get16(h, ipv4LengthAt))
	l.dst, l.proto = at+ipv4DstAt, protocol(h[ipv4ProtocolAt])
	if h[0]>>4 != 4 || l.payload < at+ipv4Len || l.payload > min(l.end, len(f)) {
		return false
	}
	return get16(h, ipv4FragmentAt)&ipv4FragmentMask == 0 && (l.payload == at+ipv4Len || l.parseOptions(f))
}

func (l *ipLayer) parseOptions(f []byte) bool {
	const end, padding, looseRoute, strictRoute = 0, 1, 131, 137
	for at := l.start + ipv4Len; at < l.payload && f[at] != end; {
		option := f[at:l.payload]
		if option[0] == padding {
			at++
			continue
		}
		if len(option) < 2 || option[1] < 2 || int(option[1]) > len(option) {
			return false
		}
		at += int(option[1])
		isRoute := option[0] == looseRoute || option[0] == strictRoute
		if isRoute && option[1] >= 7 && option[2] <= option[1] {
			l.dst = at - 4
		}
	}
	return true
}

func (l *ipLayer) parseIPv6(f []byte) bool {
	h := f[l.start:]
	l.payload = l.start + ipv6Len
	l.end = l.payload + int(get16(h, ipv6LengthAt))
	l.dst, l.proto = l.start+ipv6DstAt, protocol(h[ipv6ProtocolAt])
	if l.payload > len(f) {
		return false
	}
	for l.proto == protoHopByHop || l.proto == protoRouting || l.proto == protoDestOptions {
		ext := f[l.payload:min(l.end, len(f))]
		if len(ext) < 8 {
			return false
		}
		n := 8 + 8*int(ext[1])
		if n > len(ext) {
			return false
		}
		if kind, hopsLeft := ext[2], ext[3]; l.proto == protoRouting && hopsLeft > 0 {
			// The two kinds that Linux sends both list the final destination first.
			const mobile, segmentRouting = 2, 4
			if n < 24 || kind != mobile && kind != segmentRouting {
				return false
			}
			l.dst = l.payload + 8
		}
		l.proto, l.payload = protocol(ext[0]), l.payload+n
	}
	return true
}

// pseudo sums the pseudo-header, all but its length.
func (l *ipLayer) pseudo(f []byte) partial {
	p := partial(l.proto)
	if !l.v6 {
		return p + partial(get32(f, l.start+ipv4SrcAt)) + partial(get32(f, l.dst))
	}
	for i := 0; i < 16; i += 4 {
		p += partial(get32(f, l.start+ipv6SrcAt+i)) + partial(get32(f, l.dst+i))
	}
	return p
}

// transportLen returns the length of the TCP or UDP header, or 0 if there is no
// whole one.
func (l *ipLayer) transportLen(f []byte) int {
	switch h := f[l.payload:min(l.end, len(f))]; {
	case l.proto == protoUDP && len(h) >= udpLen:
		return udpLen
	case l.proto == protoTCP && len(h) >= tcpLen:
		if n := int(h[tcpFlagsAt]>>4) * 4; n >= tcpLen && n <= len(h) {
			return n
		}
	}
	return 0
}

// transport returns the offset of the checksum in the TCP or UDP header, and
// the Verified value that says it is right.
func (l *ipLayer) transport() (checksumAt int, good Verified) {
	if l.proto == protoTCP {
		return tcpChecksumAt, TCPGood
	}
	return udpChecksumAt, UDPGood
}

// ipTemplate is an IP header from which those of other lengths and IDs follow.
type ipTemplate struct {
	ipLayer
	id    uint16
	fixed partial // the IPv4 header without its length, ID and checksum
}

func (t *ipTemplate) prepare(f []byte) {
	if !t.v6 {
		h := f[t.start:t.payload]
		t.id = get16(h, ipv4IDAt)
		t.fixed = sum(h) + minus(h, ipv4LengthAt) + minus(h, ipv4IDAt) + minus(h, ipv4ChecksumAt)
	}
}

func (t *ipTemplate) checksum(length, id uint16) uint16 {
	return (t.fixed + partial(length) + partial(id)).checksum()
}

// stamp makes the copy of the header in head that of segment number index, in a
// frame of frameLen bytes.
func (t *ipTemplate) stamp(head []byte, frameLen int, index uint16) {
	h, length := head[t.start:t.start+ipv4Len], uint16(frameLen-t.start)
	if t.v6 {
		put16(h, ipv6LengthAt, length-ipv6Len)
		return
	}
	id := t.id + index
	put32(h, ipv4LengthAt, uint32(length)<<16|uint32(id))
	put16(h, ipv4ChecksumAt, t.checksum(length, id))
}
