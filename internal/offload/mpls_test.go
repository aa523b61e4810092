package offload

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"eoib/eth"
)

// labelled puts two labels, and then more, before a frame's IP packet.
func labelled(f eth.Frame, more []byte) eth.Frame {
	_, at := f.Payload()
	return slices.Concat(f[:at-2], []byte{0x88, 0x47, 0x45, 0, 0x40, 64, 0x60, 0, 0x81, 64}, more, f[at:])
}

func labelledPacket(p Packet, more []byte) Packet {
	f := labelled(p.Frame(), more)
	p.Header.ChecksumStart += uint16(len(f) - len(p.Frame()))
	return Packet{Buf: f, Header: p.Header}
}

func TestMPLSIsSplitBehindItsLabels(t *testing.T) {
	// A control word, and an Ethernet header whose address looks like the start of IPv4.
	pseudowire := []byte{0, 0, 0, 0, 0x45, 0, 0, 0, 0, 1, 0x62, 0, 0, 0, 0, 2, 0x08, 0}
	rapid.Check(t, func(t *rapid.T) {
		f, size := drawFlow(t), rapid.IntRange(1, 1400).Draw(t, "size")
		payload := noise(rapid.IntRange(1, 20*size).Draw(t, "length"))
		more := rapid.SampledFrom([][]byte{nil, pseudowire}).Draw(t, "more")
		want := f.segments(payload, size)
		for i := range want {
			want[i] = labelled(want[i], more)
		}
		wantSplit(t, labelledPacket(f.packet(payload, size), more), want, Unverified)
	})
}
