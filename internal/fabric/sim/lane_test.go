package sim

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"eoib/ib"
)

func TestRecordFits(t *testing.T) {
	if got := sizeOf[record](); got > recordLen {
		t.Errorf("a record takes %d bytes, but has %d", got, recordLen)
	}
}

// A lane is a queue of RecvDepth datagrams, the borrowed ones included, however
// their sizes fall against the end of the ring.
func TestLaneIsABoundedQueue(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	a, b := r.open("a"), r.open("b")
	for i := range a.Memory() {
		a.Memory()[i] = byte(random.Uint32())
	}
	dest := a.to(b)
	var (
		queue    [][]byte
		borrowed []ib.Received
		overruns uint64
	)
	for step := range 3000 {
		for range random.IntN(20 + step/100%2*60) {
			data := a.Memory()[random.IntN(1<<15):][:min(1+random.IntN(5000*(1+step/200%2*20)), 4096)]
			cut := 1 + random.IntN(len(data))
			must(t, a.Post([]ib.Send{{Dest: dest, Head: data[:cut], Payload: data[cut:]}}))
			if len(queue) == testDepth {
				overruns++
			} else {
				queue = append(queue, data)
			}
		}
		_, err := a.Reap()
		must(t, err)
		for i, got := range borrowed {
			if !bytes.Equal(got.Payload, queue[i]) {
				t.Fatalf("step %d: datagram %d is damaged", step, i)
			}
		}
		queue = queue[len(borrowed):]
		most := random.IntN(60)
		borrowed = b.receive(most)
		if len(borrowed) != min(most, len(queue)) {
			t.Fatalf("step %d: received %d of %d, with room for %d", step, len(borrowed), len(queue), most)
		}
	}
	if got := b.Overruns(); got != overruns || got == 0 {
		t.Errorf("counted %d overruns, want %d", got, overruns)
	}
}

func TestIdleLaneStaysInPlace(t *testing.T) {
	r := newRig(t)
	a, b := r.open("a"), r.open("b")
	places := map[*byte]bool{}
	for range 100 {
		a.send(a.to(b), 1, 1000)
		places[&b.receive(1)[0].Payload[0]] = true
		b.expect()
	}
	if len(places) != 1 {
		t.Errorf("datagrams lay in %d places", len(places))
	}
}

func TestReceiveIsFair(t *testing.T) {
	r := newRig(t)
	rx := r.open("rx")
	for tag := range ib.Tag(3) {
		tx := r.open(fmt.Sprint(tag))
		for range 100 {
			tx.send(tx.to(rx), tag, 8)
		}
	}
	var served []ib.Tag
	for range 3 {
		served = append(served, rx.receive(10)[0].Tag)
	}
	slices.Sort(served)
	if !slices.Equal(served, []ib.Tag{0, 1, 2}) {
		t.Errorf("three batches served senders %v", served)
	}
}

func TestLanesGoWithTheirPeers(t *testing.T) {
	r := newRig(t)
	a, b := r.open("a"), r.open("b")
	a.send(a.to(b), 1, 8)
	b.send(b.to(a), 2, 8)
	must(t, b.Close())
	a.expect(2) // a datagram outlives its sender
	if q := a.QP.(*qp); len(q.in)+len(q.out) != 0 {
		t.Errorf("%d lanes in and %d out remain", len(q.in), len(q.out))
	}
}

// BenchmarkDatagram times Post and Receive together on one thread.
func BenchmarkDatagram(b *testing.B) {
	for _, c := range []struct{ size, batch, idle int }{{64, 1, 0}, {64, 1, 140}, {64, 32, 0}, {1500, 32, 0}, {4092, 32, 0}} {
		b.Run(fmt.Sprintf("size=%d/batch=%d/idle=%d", c.size, c.batch, c.idle), func(b *testing.B) {
			dir, err := os.MkdirTemp("/dev/shm", "sim")
			must(b, err)
			b.Cleanup(func() { must(b, os.RemoveAll(dir)) })
			r := rigAt(b, dir)
			tx, rx := r.open("tx"), r.open("rx")
			for i := range c.idle {
				other := r.open(fmt.Sprint(i))
				other.send(other.to(rx), 0, 8)
			}
			rx.tags()
			sends := slices.Repeat([]ib.Send{{Dest: tx.to(rx), Head: tx.Memory()[:4], Payload: tx.Memory()[64:][:c.size]}}, c.batch)
			into := make([]ib.Received, 64)
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			b.ResetTimer()
			for done := 0; done < b.N; done += c.batch {
				_ = tx.Post(sends)
				_, _ = tx.Reap()
				if n, err := rx.Receive(into); n != c.batch {
					b.Fatalf("received %d, %v", n, err)
				}
			}
		})
	}
}
