package offload

import "golang.org/x/sys/cpu"

// minVectorLen is where vectors start to repay the cost of adding up their lanes.
const minVectorLen = 128

func sumSwapped(b []byte) uint64 {
	if len(b) >= minVectorLen && cpu.X86.HasAVX2 {
		return sumAVX2(b)
	}
	return sumPortable(b)
}

// sumAVX2 needs at least 32 bytes, since its last load ends where b ends.
//
//go:noescape
func sumAVX2(b []byte) uint64
