package sim

// prefetch asks for the cache lines of b, which is not empty.
//
//go:noescape
func prefetch(b []byte)

// prefetchForWrite also takes them from other cores.
//
//go:noescape
func prefetchForWrite(b []byte)
