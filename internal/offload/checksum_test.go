package offload

import (
	"bytes"
	"fmt"
	"math/bits"
	"testing"
)

func TestSumsAgreeWithTheTextbook(t *testing.T) {
	const longest = 70_000
	for _, data := range [][]byte{noise(longest), bytes.Repeat([]byte{0xFF}, longest), make([]byte, longest)} {
		for n := 0; n < longest-4; n += 1 + n/1600*4999 {
			for offset := range 3 {
				b := data[offset : offset+n]
				want := textbookSum(b)
				got, portable := sum(b).fold(), bits.ReverseBytes16(partial(sumPortable(b)).fold())
				if got != want || portable != want {
					t.Fatalf("%d bytes at %d: sum %#x, portable %#x, want %#x", n, offset, got, portable, want)
				}
			}
		}
	}
}

func BenchmarkSum(b *testing.B) {
	for _, n := range []int{64, 1448, 8948} {
		data := noise(n + 2)[2:]
		run := func(name string, add func([]byte) uint64) {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.SetBytes(int64(n))
				for b.Loop() {
					add(data)
				}
			})
		}
		run("best", sumSwapped)
		run("portable", sumPortable)
	}
}
