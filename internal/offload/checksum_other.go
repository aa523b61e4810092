//go:build !amd64

package offload

func sumSwapped(b []byte) uint64 { return sumPortable(b) }
