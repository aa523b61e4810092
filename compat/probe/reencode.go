package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"eoib/ctrlproto"
	"eoib/ib"
)

// controlDatagram is one line of a transcript.
type controlDatagram struct {
	route string
	from  ib.Addr
	bytes []byte
}

const datagramFormat = "datagram %q from %d %d %x: %x"

func (d controlDatagram) print() {
	fmt.Printf(datagramFormat+"\n", d.route, uint16(d.from.LID), uint32(d.from.QPN), d.from.GID[:], d.bytes)
}

func parseDatagram(line string) (controlDatagram, error) {
	var d controlDatagram
	var gid []byte
	_, err := fmt.Sscanf(line, datagramFormat, &d.route, &d.from.LID, &d.from.QPN, &gid, &d.bytes)
	copy(d.from.GID[:], gid)
	return d, err
}

// reencode verifies and decodes each datagram of a transcript, and encodes it again.
// That removes the kinds, fields and flags that this tree does not know, and nothing else.
func reencode(transcript io.Reader) {
	codec := ctrlproto.NewCodec(networkName, keys)
	lines := bufio.NewScanner(transcript)
	for lines.Scan() {
		if !strings.HasPrefix(lines.Text(), "datagram ") {
			fmt.Println(lines.Text())
			continue
		}
		d, err := parseDatagram(lines.Text())
		check(err)
		packet, err := codec.Open(d.from, d.bytes)
		if err != nil {
			check(fmt.Errorf("%w: %s", err, lines.Text()))
		}
		if packet.String() != new(ctrlproto.Packet).String() { // a packet of an unknown kind has no body
			d.bytes = codec.Seal(nil, d.from, packet)
			d.print()
		}
	}
	check(lines.Err())
}
