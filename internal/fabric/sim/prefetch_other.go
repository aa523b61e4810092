//go:build !amd64

package sim

func prefetch([]byte)         {}
func prefetchForWrite([]byte) {}
