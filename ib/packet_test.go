package ib

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"testing"
)

func samplePacket(global bool, payload []byte) Packet {
	p := Packet{
		From: Addr{LID: 2, QPN: 17}, To: Addr{LID: 0x0304, QPN: 0x050607},
		Global: global, SL: 5, PKey: 0x8001, QKey: 0x8E01B001, Tag: 0xA1B2C3D4, Payload: payload,
	}
	if global {
		p.From.GID, p.To.GID = DefaultPrefix.GID(1), DefaultPrefix.GID(2)
	}
	return p
}

// bitwiseCRC is a reflected CRC by its definition, with as many bits as ones.
func bitwiseCRC(data []byte, polynomial, ones uint32) uint32 {
	crc := ones
	for _, b := range data {
		crc ^= uint32(b)
		for range 8 {
			crc = crc>>1 ^ polynomial*(crc&1)
		}
	}
	return crc ^ ones
}

func TestPacketRoundTripAndCRCs(t *testing.T) {
	dice := rand.NewChaCha8([32]byte{})
	for _, length := range []int{0, 1, 2, 3, 4, 61, 4095, 4096} {
		for global, variant := range map[bool][]byte{
			false: {0: 0xF0, 12: 0xFF},
			true:  {0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 0xFF, 0xFF, 0xFF, 15: 0xFF, 52: 0xFF},
		} {
			want := samplePacket(global, make([]byte, length))
			_, _ = dice.Read(want.Payload)
			wire := want.Append([]byte("before"))[len("before"):]
			if got, err := ParsePacket(wire); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("length %d, GRH %t: parsed %+v, %v", length, global, got, err)
			}
			end := len(wire) - vcrcLen
			if got, want := binary.LittleEndian.Uint16(wire[end:]), bitwiseCRC(wire[:end], 0xD008, 0xFFFF); uint32(got) != want {
				t.Errorf("length %d, GRH %t: VCRC %#x, want %#x", length, global, got, want)
			}
			for i, mask := range variant {
				wire[i] |= mask
			}
			end -= icrcLen
			if got, want := binary.LittleEndian.Uint32(wire[end:]), bitwiseCRC(wire[:end], 0xEDB88320, 0xFFFFFFFF); got != want {
				t.Errorf("length %d, GRH %t: ICRC %#x, want %#x", length, global, got, want)
			}
		}
	}
}

func FuzzParsePacket(f *testing.F) {
	for _, global := range []bool{false, true} {
		p := samplePacket(global, []byte("hello"))
		f.Add(p.Append(nil))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		p, err := ParsePacket(bytes.Clone(wire))
		if err != nil {
			return
		}
		if again, err := ParsePacket(p.Append(nil)); err != nil || !reflect.DeepEqual(again, p) {
			t.Errorf("%+v came back as %+v, %v", p, again, err)
		}
	})
}
