package ethport

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"eoib/eth"
	"eoib/internal/offload"
	"eoib/internal/testenv"
)

// The hash is the kernel's, and has a random key. Of eight flows, it all but surely keeps one apart.
func TestANewFlowIsReadBeforeAnotherFlowsBacklog(t *testing.T) {
	eachKind(t, func(t *testing.T, kind portKind) {
		port, peer := withPeer(t, kind, Config{})
		q, r := port.Queues()[0], newReader()
		bulk := stream{count: 45, size: 1448}.frames()
		send(t, peer, bulk)
		expect(t, port, bulk) // from which a socket learns the sizes
		for range 12 {
			send(t, peer, bulk)
		}
		r.read(t, q)
		for flow := range uint16(8) {
			send(t, peer, stream{udp: true, port: flow, count: 1, size: 20}.frames())
		}
		if frames, _ := r.read(t, q); len(frames[0]) > 100 || len(frames[len(frames)-1]) < 1448 || q.Drained() {
			t.Errorf("the read began with %d bytes and ended with %d; drained: %v", len(frames[0]), len(frames[len(frames)-1]), q.Drained())
		}
	})
}

func TestAnIgnoredFlowIsReadButWakesNobody(t *testing.T) {
	eachKind(t, func(t *testing.T, kind portKind) {
		port, peer := withPeer(t, kind, Config{})
		q, busy := port.Queues()[0], stream{count: 1, size: 20}.frames()
		step := func(when string, frames []eth.Frame, wantReady bool) {
			t.Helper()
			send(t, peer, frames)
			if wantReady {
				testenv.Eventually(t, func() error {
					if !isReady(t, q) {
						return fmt.Errorf("%s, a frame does not make the descriptor readable", when)
					}
					return nil
				})
			} else if isReady(t, q) {
				t.Errorf("%s, a frame makes the descriptor readable", when)
			}
			expect(t, port, frames)
		}
		must := func(change func() bool) {
			t.Helper()
			if !change() {
				t.Fatal("the kernel refused a change of the epoll set")
			}
		}
		for range 2 * busyFrames { // a period may end among them
			step("at first", busy, true)
		}
		must(q.IgnoreBusy)
		step("while its flow is ignored", busy, false)
		must(q.WatchAll)
		step("after WatchAll", busy, true)
		must(q.IgnoreBusy)
		for range 2 * periodReads {
			expect(t, port, nil)
		}
		must(q.IgnoreBusy)
		step("once its flow is quiet again", busy, true)
	})
}

func TestSmallFramesTakeLittleSpace(t *testing.T) {
	eachKind(t, func(t *testing.T, kind portKind) {
		port, peer := withPeer(t, kind, Config{})
		send(t, peer, stream{count: 32, size: 10}.frames())
		r := newReader()
		if n, used, err := port.Queues()[0].Read(r.space, r.packets[:]); n != 32 || used > n*smallSlotLen || err != nil {
			t.Errorf("%d frames took %d bytes; error %v", n, used, err)
		}
	})
}

// writeLarge writes the frames of a stream as one large frame, in two pieces.
func writeLarge(t *testing.T, p Port, s stream) {
	t.Helper()
	segmentation := offload.Segmentation{GSO: offload.GSOTCPv4, Size: uint16(s.size)}
	if s.udp {
		segmentation.GSO = offload.GSOUDP
	}
	frame := stream{udp: s.udp, count: 1, size: s.count * s.size, tags: s.tags}.frames()[0]
	for i := range s.count {
		copy(frame[len(frame)-(s.count-i)*s.size:], bytes.Repeat([]byte{byte(i)}, s.size))
	}
	var l offload.Large
	if !l.Inspect(frame[:100], len(frame), segmentation) {
		t.Fatal("not a large frame")
	}
	if lost := p.Queues()[0].WriteLarge(&l, [][]byte{frame[:100], frame[100:]}, func() bool { return true }); lost != (Lost{}) {
		t.Fatalf("lost %+v", lost)
	}
}

func TestALargeFrameIsWrittenWholeWhereThePortHasOffloads(t *testing.T) {
	eachKind(t, func(t *testing.T, kind portKind) {
		port, peer := withPeer(t, kind, Config{})
		for _, s := range []stream{{count: 40, size: 1448}, {udp: true, count: 9, size: 1000}, {count: 3, size: 500, tags: []byte{0x81, 0, 0, 7}}} {
			writeLarge(t, port, s)
			if large := expect(t, peer, s.frames()); (large == 1) != (port.Queues()[0].merger != nil) {
				t.Errorf("%+v came in %d large frames", s, large)
			}
		}
	})
}

func TestALargeFrameThatTheKernelRefusesIsSplit(t *testing.T) {
	isolate(t)
	port, peer := withPeer(t, offloadPort, Config{})
	refuseMergedWrites(t)
	s := stream{count: 9, size: 1000}
	writeLarge(t, port, s)
	expect(t, peer, s.frames())
}

func TestATAPWithGROOffGetsFramesAsTheyWereOnTheWire(t *testing.T) {
	isolate(t)
	port, peer := withPeer(t, offloadPort, Config{})
	s := stream{count: 9, size: 1000}
	for _, step := range []struct {
		setting string
		large   int
	}{{"off", 0}, {"on", 2}} {
		run(t, "ethtool -K if0 gro "+step.setting)
		testenv.Eventually(t, func() error {
			writeLarge(t, port, s)
			send(t, port, s.frames())
			if large := expect(t, peer, slices.Concat[[]eth.Frame](s.frames(), s.frames())); large != step.large {
				return fmt.Errorf("with gro %s there came %d large frames", step.setting, large)
			}
			return nil
		})
	}
}
