package offload

import "golang.org/x/sys/cpu"

// vectorLen is the least that sumAVX2 takes: its last load ends where b ends.
const vectorLen = 32

func sumSwapped(b []byte) uint64 {
	if len(b) >= vectorLen && cpu.X86.HasAVX2 {
		return sumAVX2(b)
	}
	return sumPortable(b)
}

//go:noescape
func sumAVX2(b []byte) uint64
