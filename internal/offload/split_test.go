package offload

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/google/gopacket/layers"
	"pgregory.net/rapid"

	"eoib/eth"
)

// split also checks what holds for every packet.
func split(t rapid.TB, p Packet) (frames []eth.Frame, v Verified, err error) {
	t.Helper()
	var s Splitter
	err = s.Reset(&p)
	longest := 0
	for s.More() {
		var head [eth.MaxFrameLen]byte
		n, payload, verified := s.Next(head[:])
		frames, v, longest = append(frames, slices.Concat(head[:n], payload)), verified, max(longest, n+len(payload))
	}
	if longest != s.Longest() || (err != nil) != (frames == nil) {
		t.Fatalf("%d frames of up to %d bytes, with Longest %d and error %v", len(frames), longest, s.Longest(), err)
	}
	return frames, v, err
}

func wantFrames(t rapid.TB, got, want []eth.Frame) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d frames, want %d", len(got), len(want))
	}
	for i := range got {
		if !bytes.Equal(got[i], want[i]) {
			t.Fatalf("frame %d:\n got %.200x\nwant %.200x", i, got[i], want[i])
		}
	}
}

func wantSplit(t rapid.TB, p Packet, want []eth.Frame, wantV Verified) {
	t.Helper()
	got, v, err := split(t, p)
	if err != nil || v != wantV {
		t.Fatalf("verified %d and error %v, want %d and none", v, err, wantV)
	}
	wantFrames(t, got, want)
}

func TestSplitGivesTheSegmentsThatGopacketBuilds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			f, size := drawFlow(t), rapid.IntRange(1, 9000).Draw(t, "size")
			payload := noise(rapid.IntRange(1, min(20*size, 65000)).Draw(t, "length"))
			p := f.packet(payload, size)
			if f.Wrap == bare && rapid.Bool().Draw(t, "lro") {
				p.Header.Flags, p.Header.ChecksumStart, p.Header.ChecksumOffset = DataValid, 0, 0
			}
			if rapid.Bool().Draw(t, "push") {
				p.PushTag(eth.TypeVLAN, 0xA064)
				f.Tags++
			}
			wantSplit(t, p, f.segments(payload, size), f.verified())
		}
	})
}

func TestAccurateECNKeepsCWR(t *testing.T) {
	p := flow{CWR: true}.packet(noise(200), 100)
	p.Header.GSO &^= GSOECN
	first, _ := flow{CWR: true}.build(noise(200)[:100])
	second, _ := flow{CWR: true, ID: 1, Seq: 100}.build(noise(200)[100:])
	wantSplit(t, p, []eth.Frame{first, second}, TCPGood)
}

func TestFinishInPlaceLeavesPaddingOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, payload := drawFlow(t), noise(rapid.IntRange(0, 1500).Draw(t, "length"))
		padding := noise(rapid.IntRange(0, 9).Draw(t, "padding"))
		want, _ := f.build(payload)
		p, v := f.packet(payload, 0), Unverified
		if f.Wrap == bare {
			v = f.verified()
		}
		p.Buf = append(p.Buf, padding...)
		wantSplit(t, p, []eth.Frame{append(want, padding...)}, v)
	})
}

func TestUDPChecksumIsNeverZero(t *testing.T) {
	f := flow{UDP: true}
	frame, at := f.build([]byte{0, 0})
	payload := frame[at+6 : at+8] // brings the sum to 0xFFFF
	want := f.segments(payload, 2)
	if get16(want[0], at+6) != 0xFFFF {
		t.Fatalf("the payload misses the case: %x", want[0])
	}
	wantSplit(t, f.packet(payload, 0), want, UDPGood)
	wantSplit(t, f.packet(payload, 2), want, UDPGood)
}

func TestWrongSeedIsNotCalledGood(t *testing.T) {
	p := flow{}.packet(noise(100), 0)
	p.Frame()[p.Header.ChecksumStart+16]++
	if _, v, err := split(t, p); v != Unverified || err != nil {
		t.Fatalf("verified %d, error %v", v, err)
	}
}

func TestSCTPGetsItsCRC(t *testing.T) {
	sctp := serialize(noise(40), &layers.SCTP{SrcPort: 1, DstPort: 2, VerificationTag: 3})
	want := link(serialize(sctp, newIP(false, 1, layers.IPProtocolSCTP)), 0, false)
	p := Packet{Buf: slices.Clone(want), Header: Header{Flags: NeedsChecksum, ChecksumStart: 34, ChecksumOffset: 8}}
	clear(p.Buf[42:46])
	wantSplit(t, p, []eth.Frame{want}, Unverified)
}

func TestMalformed(t *testing.T) {
	for name, spoil := range map[string]func(*Packet){
		"runt":                func(p *Packet) { p.Buf = p.Buf[:p.Start+13] },
		"cut short":           func(p *Packet) { p.Buf = p.Buf[:len(p.Buf)-1] },
		"no size":             func(p *Packet) { p.Header.SegmentSize = 0 },
		"other IP version":    func(p *Packet) { p.Header.GSO = GSOTCPv6 },
		"other protocol":      func(p *Packet) { p.Header.GSO = GSOUDP },
		"UDP fragmentation":   func(p *Packet) { p.Header.GSO = 3 },
		"start in payload":    func(p *Packet) { p.Header.ChecksumStart += 40 },
		"wrong offset":        func(p *Packet) { p.Header.ChecksumOffset = 6 },
		"fragment":            func(p *Packet) { p.Frame()[20] |= 0x20 },
		"short TCP header":    func(p *Packet) { p.Frame()[46] = 0x40 },
		"not IP":              func(p *Packet) { p.Frame()[13] = 6 },
		"checksum beyond end": func(p *Packet) { p.Header.GSO, p.Header.ChecksumStart = GSONone, 60000 },
		"checksum over MACs":  func(p *Packet) { p.Header.GSO, p.Header.ChecksumStart, p.Header.ChecksumOffset = GSONone, 0, 6 },
		"headers too long":    func(p *Packet) { *p = flow{Tags: eth.MaxFrameLen / eth.TagLen}.packet(noise(3000), 1000) },
	} {
		p := flow{}.packet(noise(3000), 1000)
		spoil(&p)
		if _, _, err := split(t, p); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: error %v", name, err)
		}
	}
}

func FuzzSplitter(f *testing.F) {
	for i := range 40 {
		p := flow{Wrap: wrapping(i % 5), V6: i&1 != 0, UDP: i&2 != 0, Options: i&4 != 0, OuterChecksum: true}.packet(noise(90), i%3*20)
		if i%7 == 0 {
			p = labelledPacket(p, nil)
		}
		header := make([]byte, HeaderLen)
		p.Header.Encode(header)
		f.Add(append(header, p.Frame()...))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if len(b) < HeaderLen {
			return
		}
		p := Packet{Buf: slices.Clip(slices.Clone(b)), Start: HeaderLen}
		p.Header.Decode(b)
		frames, v, _ := split(t, p)
		for _, frame := range frames {
			if !bytes.HasPrefix(frame, b[HeaderLen:HeaderLen+eth.HeaderLen]) {
				t.Fatalf("the Ethernet header changed: %x", frame)
			}
			var ip ipLayer
			if v != Unverified && (!ip.parseFrame(frame) ||
				(ip.pseudo(frame)+partial(ip.end-ip.payload)+partial(textbookSum(frame[ip.payload:ip.end]))).checksum() != 0) {
				t.Fatalf("called good: %x", frame)
			}
		}
	})
}

func splitAll(s *Splitter, p Packet, head []byte) (last []byte) {
	for _ = s.Reset(&p); s.More(); {
		_, last, _ = s.Next(head)
	}
	return last
}

func TestSplitNeitherAllocatesNorCopies(t *testing.T) {
	var s Splitter
	head := make([]byte, eth.MaxFrameLen)
	for _, p := range []Packet{flow{}.packet(noise(9000), 1448), flow{Wrap: inVXLAN}.packet(noise(9000), 1398), flow{}.packet(noise(99), 0)} {
		var last []byte
		if n := testing.AllocsPerRun(10, func() { last = splitAll(&s, p, head) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
		if &last[len(last)-1] != &p.Buf[len(p.Buf)-1] {
			t.Error("the payload was copied")
		}
	}
}

func BenchmarkSplit(b *testing.B) {
	for name, f := range map[string]flow{"tcp4": {}, "tcp6": {V6: true}, "vxlan": {Wrap: inVXLAN, OuterChecksum: true}} {
		b.Run(name, func(b *testing.B) {
			var s Splitter
			p, head := f.packet(noise(45*1448), 1448), make([]byte, eth.MaxFrameLen)
			b.SetBytes(45 * 1448)
			for b.Loop() {
				splitAll(&s, p, head)
			}
		})
	}
}
