package main

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"eoib/encap"
	"eoib/ib"
)

// printData prints how frames are cut into datagrams, and what each bit of the header means.
func printData() {
	for _, mtu := range []ib.MTU{ib.MTU1024, ib.MTU2048, ib.MTU4096} {
		for _, sum := range []encap.Checksum{encap.Unknown, encap.TCPGood, encap.UDPGood} {
			for _, length := range []int{60, int(mtu) - encap.HeaderLen, int(mtu) - encap.HeaderLen + 1, 9018} {
				printDatagrams(mtu, sum, length)
			}
		}
	}
	for bit := range 8 * encap.HeaderLen {
		datagram := []byte{0xC0, 0, 0, 0}
		datagram[bit/8] ^= 0x80 >> (bit % 8)
		header, _, ok := encap.ParseHeader(datagram)
		id, index, more := header.Segment()
		fact(fmt.Sprintf("header %x", datagram), fmt.Sprintf("valid %t, checksum %d, id %d, index %d, more %t", ok, header.Checksum(), id, index, more))
	}
}

func printDatagrams(mtu ib.MTU, sum encap.Checksum, length int) {
	const depth = 16
	ring := encap.NewRing(make([]byte, depth*encap.SlotLen+length), depth)
	frame := ring.Space(length)[:length]
	for i := range frame {
		frame[i] = byte(i % 251)
	}
	ring.Take(length)
	ring.Add(ib.Dest{QPN: 17, Tag: 9}, mtu, sum, 0, frame)
	for i, send := range ring.Unposted() {
		datagram := slices.Concat(send.Head, send.Payload)
		header, rest := datagram[:encap.HeaderLen], datagram[encap.HeaderLen:]
		fact(fmt.Sprintf("frame of %d bytes, checksum %d, MTU %d, datagram %d", length, sum, mtu, i),
			fmt.Sprintf("header %x, then %d bytes with SHA-256 %.4x", header, len(rest), sha256.Sum256(rest)))
	}
}
