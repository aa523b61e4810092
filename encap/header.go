// Package encap puts Ethernet frames into datagrams and takes them out again:
// the EoIB header, segmentation, reassembly and the send ring. It does no I/O.
package encap

import "encoding/binary"

// HeaderLen is the length of the EoIB header in bytes.
const HeaderLen = 4

// Header is the EoIB header. From the top bit: signature:2 version:2
// transport-checksum:2 IP-checksum:2 reserved:1 FCS:1 more:1 index:5 id:16.
type Header uint32

const (
	plain       Header = 0xC0 << 24 // signature 3, version 0
	versionMask Header = 0xF0 << 24
	sumShift           = 26
	fcsBit      Header = 1 << 22
	moreBit     Header = 1 << 21
	indexShift         = 16
	indexMask   Header = 0x1F << indexShift
	fcsLen             = 4
)

// Checksum is what a sender vouches for of a frame's TCP or UDP checksum.
type Checksum uint8

// The values of the header's field. Its fourth, "bad", is never sent.
const (
	Unknown Checksum = iota
	TCPGood
	UDPGood
)

// ParseHeader splits a datagram. ok is false if it is too short, or if its
// signature or version is not ours.
func ParseHeader(datagram []byte) (h Header, rest []byte, ok bool) {
	if len(datagram) < HeaderLen {
		return 0, nil, false
	}
	h = Header(binary.BigEndian.Uint32(datagram))
	return h, datagram[HeaderLen:], h&versionMask == plain
}

// Checksum returns what the sender vouches for.
func (h Header) Checksum() Checksum {
	if sum := Checksum(h >> sumShift & 3); sum <= UDPGood {
		return sum
	}
	return Unknown
}

// Segment returns which part of which frame follows. It is all zero for a whole frame.
func (h Header) Segment() (id uint16, index uint8, more bool) {
	return uint16(h), uint8(h & indexMask >> indexShift), h&moreBit != 0
}

func (h Header) isSegment() bool { return h&(moreBit|indexMask) != 0 }

// next returns the index and id that the following segment must have.
func (h Header) next() Header { return h.place() + 1<<indexShift }

// place returns the segment's index and its frame's id.
func (h Header) place() Header { return h & (indexMask | 0xFFFF) }

func (h Header) trimFCS(frame []byte) []byte {
	if h&fcsBit == 0 {
		return frame
	}
	return frame[:max(len(frame)-fcsLen, 0)]
}
