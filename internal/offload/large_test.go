package offload

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"eoib/eth"
)

func unpack(l *Large, pieces ...[]byte) (frames []eth.Frame) {
	u := new(Unpacker)
	for u.Reset(l, pieces); u.More(); {
		frame, _ := u.Next()
		frames = append(frames, slices.Clone(frame))
	}
	return frames
}

func TestALargeFrameStandsForTheSegmentsThatGopacketBuilds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, size := drawPlainFlow(t), rapid.IntRange(256, 8000).Draw(t, "size")
		f.Options, f.CWR = rapid.Bool().Draw(t, "options"), rapid.Bool().Draw(t, "cwr")
		payload := noise(rapid.IntRange(size+1, min(20*size, 65000)).Draw(t, "length"))
		p := f.packet(payload, size)
		var l Large
		if !l.InspectPacket(&p, 256) {
			t.Fatal("refused")
		}
		head, rest := slices.Clone(p.Frame()[:256]), p.Frame()[256:]
		put16(head, int(p.Header.ChecksumStart+p.Header.ChecksumOffset), 0xBAD)
		if f.Tags > 0 && rapid.Bool().Draw(t, "pop") {
			head = l.PopTag(head)
			f.Tags--
		}
		header, want := l.Prepare(head), f.packet(payload, size)
		want.Header.HeadLen = uint16(len(want.Frame()) - len(payload))
		if header != want.Header || !bytes.Equal(slices.Concat(head, rest), want.Frame()) {
			t.Fatalf("the kernel gets %+v and %.100x, want %+v and %.100x", header, head, want.Header, want.Frame())
		}
		segments := f.segments(payload, size)
		wantFrames(t, unpack(&l, head, rest), segments)
		if count, length := l.Segments(); count != len(segments) || length != len(slices.Concat(segments...)) {
			t.Fatalf("counted %d segments of %d bytes", count, length)
		}
	})
}

func TestWhatAKernelMightRefuseIsNotLarge(t *testing.T) {
	changed := func(change func(*Packet)) Packet {
		p := flow{}.packet(noise(3000), 1000)
		change(&p)
		return p
	}
	for name, p := range map[string]Packet{
		"no offload":       flow{}.packet(noise(3000), 0),
		"one segment":      flow{}.packet(noise(1000), 1000),
		"tiny segments":    flow{}.packet(noise(3000), minTCPSize-1),
		"many datagrams":   flow{UDP: true}.packet(noise(6500), 100),
		"huge segments":    flow{}.packet(noise(30000), 10000),
		"tunnel":           flow{Wrap: inVXLAN, UDP: true}.packet(noise(3000), 1000),
		"three tags":       flow{Tags: 3}.packet(noise(3000), 1000),
		"no size":          changed(func(p *Packet) { p.Header.SegmentSize = 0 }),
		"padded":           changed(func(p *Packet) { p.Buf = append(p.Buf, 0) }),
		"cut short":        changed(func(p *Packet) { p.Buf = p.Buf[:len(p.Buf)-1] }),
		"multicast":        changed(func(p *Packet) { p.Frame()[0] |= 1 }),
		"SYN":              changed(func(p *Packet) { p.Frame()[47] |= tcpSYN }),
		"accurate ECN":     changed(func(p *Packet) { p.Frame()[47] |= tcpCWR }),
		"other IP version": changed(func(p *Packet) { p.Header.GSO = GSOTCPv6 }),
	} {
		if new(Large).InspectPacket(&p, 1016) {
			t.Errorf("%s: taken", name)
		}
	}
	if p := changed(func(*Packet) {}); !new(Large).InspectPacket(&p, 66) || new(Large).InspectPacket(&p, 65) {
		t.Error("the headers must lie in the first piece, and no more need")
	}
}

func FuzzLarge(f *testing.F) {
	for i := range 8 {
		p := flow{V6: i&1 != 0, UDP: i&2 != 0, Options: i&4 != 0, Tags: i % 3}.packet(noise(250), 100)
		f.Add([]byte(p.Frame()), uint16(140), uint8(p.Header.GSO), uint16(100))
	}
	f.Fuzz(func(t *testing.T, frame []byte, headLen uint16, gso uint8, size uint16) {
		head := slices.Clip(slices.Clone(frame[:min(int(headLen), len(frame))]))
		var l Large
		if !l.Inspect(head, len(frame), Segmentation{GSO(gso), size}) {
			return
		}
		h := l.Prepare(head)
		frames := unpack(&l, head, frame[len(head):])
		if count, length := l.Segments(); count != len(frames) || length != len(slices.Concat(frames...)) || int(h.ChecksumStart+h.ChecksumOffset)+2 > len(head) {
			t.Fatalf("%+v stands for %d frames, with the header %+v", l, len(frames), h)
		}
	})
}

// bigPacket is flow.packet above 64 KiB.
func bigPacket(f flow, payload []byte, size int, jumboOption bool) Packet {
	p := f.packet(nil, size)
	_, at := p.Frame().Payload()
	p.Buf = append(p.Buf, payload...)
	if !f.V6 {
		put16(p.Frame(), at+ipv4LengthAt, 0)
		return p
	}
	put16(p.Frame(), at+ipv6LengthAt, 0)
	if jumboOption {
		p.Buf = slices.Insert(p.Buf, p.Start+at+ipv6Len, byte(protoTCP), 0, 0xC2, 4, 0, 1, 0, 0)
		p.Frame()[at+ipv6ProtocolAt] = byte(protoHopByHop)
		p.Header.ChecksumStart += jumboLen
	}
	return p
}

func cut(t rapid.TB, p Packet) (frames []eth.Frame, ok bool) {
	var c Cutter
	for ok = c.Reset(&p); c.More(); {
		piece := Packet{Buf: make([]byte, 1<<16)}
		var n int
		n, piece.Header = c.Next(piece.Buf)
		piece.Buf = piece.Buf[:n]
		segments, _, _ := split(t, piece)
		frames = append(frames, segments...)
	}
	return frames, ok
}

func TestBigTCPIsCutIntoFramesThatStandForItsSegments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, size := drawPlainFlow(t), rapid.IntRange(4000, 8900).Draw(t, "size")
		f.UDP, f.CWR = false, rapid.Bool().Draw(t, "cwr")
		payload := noise(rapid.IntRange(1<<16, 200_000).Draw(t, "length"))
		frames, _ := cut(t, bigPacket(f, payload, size, rapid.Bool().Draw(t, "jumbo option")))
		wantFrames(t, frames, f.segments(payload, size))
	})
}

func FuzzCutter(f *testing.F) {
	for i := range 3 {
		p := bigPacket(flow{V6: i > 0}, nil, 8000, i == 2)
		header := make([]byte, HeaderLen)
		p.Header.Encode(header)
		f.Add(append(header, p.Frame()...))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		p := Packet{Buf: append(slices.Clone(b), make([]byte, 70_000)...), Start: HeaderLen}
		p.Header.Decode(p.Buf)
		link := slices.Clone(p.Frame()[:eth.HeaderLen])
		frames, ok := cut(t, p)
		if !ok && frames != nil || slices.ContainsFunc(frames, func(f eth.Frame) bool { return !bytes.HasPrefix(f, link) }) {
			t.Fatalf("taken: %v, with %d frames", ok, len(frames))
		}
	})
}
