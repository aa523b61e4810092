package encap

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"eoib/eth"
	"eoib/ib"
)

func randomBytes(r *rand.Rand, b []byte) []byte {
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// cut returns the datagrams that a ring makes of a frame.
func cut(ring *Ring, frame []byte, headLen int, mtu ib.MTU) (datagrams [][]byte) {
	space := ring.Space(len(frame))
	n := copy(space, frame[headLen:])
	ring.Take(n)
	copy(ring.Head(), frame[:headLen])
	ring.Add(ib.Dest{}, mtu, TCPGood, headLen, space[:n])
	ring.Seal()
	for _, send := range ring.Unposted() {
		datagrams = append(datagrams, slices.Concat(send.Head, send.Payload))
	}
	ring.Finish(len(datagrams))
	return datagrams
}

func newRing() *Ring { return NewRing(make([]byte, 16*SlotLen+32<<10), 16) }

func feed(r *Reassembler, now time.Duration, from ib.QPN, datagram []byte) []byte {
	h, rest, ok := ParseHeader(datagram)
	if !ok {
		return nil
	}
	frame, _ := r.Add(now, &ib.Received{From: ib.Addr{QPN: from}}, h, rest)
	return slices.Clone(frame)
}

func TestHeaderBits(t *testing.T) {
	var heads [][]byte
	for _, length := range []int{1020, 2041} {
		for _, datagram := range cut(newRing(), make([]byte, length), 0, ib.MTU1024) {
			heads = append(heads, datagram[:HeaderLen])
		}
	}
	if want := [][]byte{{0xC4, 0, 0, 0}, {0xC4, 0x20, 0, 1}, {0xC4, 0x21, 0, 1}, {0xC4, 0x02, 0, 1}}; !slices.EqualFunc(heads, want, bytes.Equal) {
		t.Errorf("got %x, want %x", heads, want)
	}
	for _, bad := range [][]byte{{0xC0, 0, 0}, {0xD0, 0, 0, 0}, {0x80, 0, 0, 0}} {
		if _, _, ok := ParseHeader(bad); ok {
			t.Errorf("%x was accepted", bad)
		}
	}
	if h, _, _ := ParseHeader([]byte{0xCC, 0, 0, 0}); h.Checksum() != Unknown {
		t.Error("a bad checksum is vouched for")
	}
	if got := feed(NewReassembler(1), 0, 2, []byte("\xC0\x40\x00\x00frameFCS!")); string(got) != "frame" {
		t.Errorf("with an FCS: %q", got)
	}
}

func TestEveryLengthComesBackOnEveryMTU(t *testing.T) {
	r, ring, reassembler := rand.New(rand.NewPCG(1, 1)), newRing(), NewReassembler(16)
	source := randomBytes(r, make([]byte, eth.MaxFrameLen))
	for _, mtu := range []ib.MTU{ib.MTU1024, ib.MTU2048, ib.MTU4096} {
		for length := eth.HeaderLen; length <= eth.MaxFrameLen; length++ {
			var got []byte
			for _, datagram := range cut(ring, source[:length], r.IntN(min(length, SlotLen-HeaderLen)), mtu) {
				got = feed(reassembler, 0, 2, datagram)
				if len(datagram) > int(mtu) {
					t.Fatalf("a datagram of %d bytes on MTU %d", len(datagram), mtu)
				}
			}
			if lost := reassembler.Release(); lost != 0 || !bytes.Equal(got, source[:length]) {
				t.Fatalf("%d bytes on MTU %d came back as %d, with %d lost", length, mtu, len(got), lost)
			}
		}
	}
}

// Whatever is lost, repeated or swapped, only frames that were sent come out.
func TestAFaultyFabricNeverYieldsAWrongFrame(t *testing.T) {
	r, reassembler := rand.New(rand.NewPCG(2, 2)), NewReassembler(1)
	sent, streams := map[string]bool{}, make([][][]byte, 600)
	for i := range streams {
		ring := newRing()
		for range 4 {
			frame := randomBytes(r, make([]byte, 500+r.IntN(3000)))
			sent[string(frame)], streams[i] = true, append(streams[i], cut(ring, frame, 0, ib.MTU1024)...)
		}
	}
	var whole, lost int
	for range 20_000 {
		i := r.IntN(len(streams))
		if len(streams[i]) < 2 {
			continue
		}
		next := streams[i][r.IntN(20)/19]
		streams[i] = streams[i][min(r.IntN(20), 1):]
		if frame := feed(reassembler, 0, ib.QPN(i), next); frame != nil {
			whole++
			if !sent[string(frame)] {
				t.Fatal("a frame came out that nobody sent")
			}
		}
		lost += reassembler.Release()
	}
	if whole == 0 || lost == 0 {
		t.Fatalf("%d frames came out, and %d were lost", whole, lost)
	}
}

func TestAPartialFrameIsDiscarded(t *testing.T) {
	segments := cut(newRing(), make([]byte, 1500), 0, ib.MTU1024)
	for name, between := range map[string]func(*Reassembler) time.Duration{
		"by time":   func(*Reassembler) time.Duration { return 51 * time.Millisecond },
		"by Expire": func(r *Reassembler) time.Duration { r.Expire(time.Second); return 0 },
		"by a whole frame": func(r *Reassembler) time.Duration {
			feed(r, 0, 2, []byte("\xC0\x00\x00\x00frame"))
			return 0
		},
	} {
		r := NewReassembler(4)
		feed(r, 0, 2, segments[0])
		if frame, lost := feed(r, between(r), 2, segments[1]), r.Release(); frame != nil || lost != 2 {
			t.Errorf("%s: %d bytes came out, and %d were lost", name, len(frame), lost)
		}
	}
}

// The fabric keeps order only within a service level, and unicast apart from multicast.
func TestOneSendersStreamsMayInterleave(t *testing.T) {
	r, ring, reassembler := rand.New(rand.NewPCG(4, 4)), newRing(), NewReassembler(4)
	streams := []ib.Received{{}, {SL: 1}, {Multicast: true}}
	var frames, lastSegments [][]byte
	add := func(stream int, datagram []byte) eth.Frame {
		h, rest, _ := ParseHeader(datagram)
		frame, _ := reassembler.Add(0, &streams[stream], h, rest)
		return frame
	}
	for i := range streams {
		frame := randomBytes(r, make([]byte, 1500))
		segments := cut(ring, frame, 0, ib.MTU1024)
		add(i, segments[0])
		frames, lastSegments = append(frames, frame), append(lastSegments, segments[1])
	}
	for i, stream := range streams {
		if !bytes.Equal(add(i, lastSegments[i]), frames[i]) {
			t.Errorf("the frame on SL %d, multicast %t, did not come back", stream.SL, stream.Multicast)
		}
	}
}

// With equal ids, a receiver that lost two segments would join halves of different frames.
func TestMulticastsOfDifferentOriginsHaveDifferentIDs(t *testing.T) {
	ring := newRing()
	var ids [2]uint16
	for i := range ids {
		frame := ring.Space(1500)[:1500]
		ring.Take(len(frame))
		ring.Add(ib.Dest{QPN: ib.MulticastQPN, Tag: ib.Tag(i)}, ib.MTU1024, Unknown, 0, frame)
		h, _, _ := ParseHeader(ring.Unposted()[0].Head)
		ids[i], _, _ = h.Segment()
	}
	if ids[0] == ids[1] {
		t.Errorf("both frames have id %d", ids[0])
	}
}

func TestNothingIsReusedBeforeItsSendHasFinished(t *testing.T) {
	r, ring := rand.New(rand.NewPCG(3, 3)), newRing()
	var flying []ib.Send
	var copies [][]byte
	var refused int
	for range 20_000 {
		length := 1 + r.IntN(eth.MaxFrameLen)
		if space := ring.Space(eth.MaxFrameLen); space == nil || !ring.HasRoom() {
			refused++
		} else {
			copy(space, bytes.Repeat([]byte{byte(r.Uint32())}, len(space)))
			ring.Take(length)
			randomBytes(r, ring.Head()[:8])
			ring.Add(ib.Dest{}, ib.MTU4096, Unknown, 8, space[:max(length-8, 0)])
			if r.IntN(3) > 0 {
				ring.Seal()
			}
			for _, send := range ring.Unposted() {
				flying, copies = append(flying, send), append(copies, slices.Concat(send.Head, send.Payload))
			}
		}
		done := min(r.IntN(4), len(flying))
		for i, send := range flying[:done] {
			if !bytes.Equal(slices.Concat(send.Head, send.Payload), copies[i]) {
				t.Fatal("a datagram changed in flight")
			}
		}
		flying, copies = flying[done:], copies[done:]
		ring.Finish(done)
		if len(flying) == 0 {
			ring.Seal()
			if len(ring.Space(1)) != 32<<10 {
				t.Fatal("arena leaked")
			}
		}
	}
	if refused == 0 {
		t.Fatal("the ring was never full")
	}
}

// FuzzReassembly reads its input as datagrams: sender, length in 32 bytes, header.
func FuzzReassembly(f *testing.F) {
	f.Add([]byte("\x01\x7f\xC0\x20\x00\x01\x01\x7f\xC0\x21\x00\x01\x01\x10\xC0\x42\x00\x01"))
	r, payload := NewReassembler(1), make([]byte, 255*32)
	f.Fuzz(func(t *testing.T, script []byte) {
		for ; len(script) >= 6; script = script[6:] {
			frame := feed(r, 0, ib.QPN(script[0]), slices.Concat(script[2:6], payload[:32*int(script[1])]))
			r.Release()
			if len(frame) > bufferSize {
				t.Fatalf("a frame of %d bytes", len(frame))
			}
		}
		r.Expire(time.Second)
		r.Release()
		if r.open != 0 || len(r.free) != ways<<setBits+1 {
			t.Fatalf("%d frames are open and %d buffers free", r.open, len(r.free))
		}
	})
}
