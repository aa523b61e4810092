package ib

import (
	"encoding/binary"
	"errors"
)

// Sizes and codes of a UD packet's parts, in their order on the wire.
const (
	lrhLen       = 8
	grhLen       = 40
	bthLen       = 12
	dethLen      = 8
	immediateLen = 4
	icrcLen      = 4
	vcrcLen      = 2

	nextIsBTH         = 2 // in the LRH
	nextIsGRH         = 3
	grhVersion        = 6
	grhNextIsBTH      = 0x1B
	opSend            = 0x64
	opSendImmediate   = 0x65
	lrhLengthMask     = 0x7FF
	qpnMask           = uint32(MulticastQPN)
	shortestPacketLen = lrhLen + bthLen + dethLen + icrcLen + vcrcLen
)

// Packet is a datagram as it crosses a link. Adapters build the headers, so
// only captures need it.
type Packet struct {
	From, To Addr // the GIDs count only if Global
	Global   bool // it has a GRH
	SL       SL
	PKey     PKey
	QKey     QKey
	Tag      Tag
	Payload  []byte // at most MTU4096 bytes
}

// Append appends p from its LRH to its VCRC. What only the adapter knows, such
// as the virtual lane and the sequence number, is zero.
func (p *Packet) Append(b []byte) []byte {
	be, start := binary.BigEndian, len(b)
	pad := -len(p.Payload) & 3
	transportLen := bthLen + dethLen + immediateLen + len(p.Payload) + pad + icrcLen
	next, length := byte(nextIsBTH), lrhLen+transportLen
	if p.Global {
		next, length = nextIsGRH, length+grhLen
	}

	b = append(b, 0, byte(p.SL)<<4|next)
	b = be.AppendUint16(b, uint16(p.To.LID))
	b = be.AppendUint16(b, uint16(length/4))
	b = be.AppendUint16(b, uint16(p.From.LID))
	if p.Global {
		b = append(b, grhVersion<<4, 0, 0, 0)
		b = be.AppendUint16(b, uint16(transportLen))
		b = append(b, grhNextIsBTH, 0)
		b = append(append(b, p.From.GID[:]...), p.To.GID[:]...)
	}
	b = append(b, opSendImmediate, byte(pad)<<4)
	b = be.AppendUint16(b, uint16(p.PKey))
	b = be.AppendUint32(b, uint32(p.To.QPN)&qpnMask)
	b = be.AppendUint32(b, 0)
	b = be.AppendUint32(b, uint32(p.QKey))
	b = be.AppendUint32(b, uint32(p.From.QPN)&qpnMask)
	b = be.AppendUint32(b, uint32(p.Tag))
	b = append(append(b, p.Payload...), make([]byte, pad)...)
	b = binary.LittleEndian.AppendUint32(b, icrc(b[start:]))
	return binary.LittleEndian.AppendUint16(b, vcrc(b[start:]))
}

var (
	errPacketLength = errors.New("the packet's length does not fit its headers")
	errNotDatagram  = errors.New("the packet is not an unreliable datagram")
)

// ParsePacket is the inverse of Append. The payload is part of b, and the CRCs
// are not checked.
func ParsePacket(b []byte) (Packet, error) {
	be := binary.BigEndian
	if len(b) < shortestPacketLen || int(be.Uint16(b[4:])&lrhLengthMask)*4+vcrcLen != len(b) {
		return Packet{}, errPacketLength
	}
	p := Packet{SL: SL(b[1] >> 4), Global: hasGRH(b)}
	p.To.LID, p.From.LID = LID(be.Uint16(b[2:])), LID(be.Uint16(b[6:]))
	rest := b[lrhLen : len(b)-icrcLen-vcrcLen]
	if p.Global {
		if len(b) < shortestPacketLen+grhLen {
			return Packet{}, errPacketLength
		}
		p.From.GID, p.To.GID, rest = GID(rest[8:]), GID(rest[24:]), rest[grhLen:]
	}
	opcode, pad := rest[0], int(rest[1]>>4&3)
	if b[1]&3 < nextIsBTH || opcode != opSend && opcode != opSendImmediate {
		return Packet{}, errNotDatagram
	}
	p.PKey, p.To.QPN = PKey(be.Uint16(rest[2:])), QPN(be.Uint32(rest[4:])&qpnMask)
	p.QKey, p.From.QPN = QKey(be.Uint32(rest[bthLen:])), QPN(be.Uint32(rest[bthLen+4:])&qpnMask)
	rest = rest[bthLen+dethLen:]
	if opcode == opSendImmediate {
		if len(rest) < immediateLen {
			return Packet{}, errPacketLength
		}
		p.Tag, rest = Tag(be.Uint32(rest)), rest[immediateLen:]
	}
	if len(rest) < pad || len(rest) > int(MTU4096) {
		return Packet{}, errPacketLength
	}
	p.Payload = rest[:len(rest)-pad]
	return p, nil
}

func hasGRH(packet []byte) bool { return packet[1]&3 == nextIsGRH }
