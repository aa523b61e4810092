package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"eoib/ctrlproto"
	"eoib/ib"
	"eoib/mactable"
)

const (
	networkName ctrlproto.Network = "compat"
	partition   ib.PKey           = 0x8123
)

// keys are two, as during a rotation.
var keys = []ctrlproto.Key{{1, 2, 3}, {4, 5, 6}}

// machine is what the gateway's and the host's state machines have in common.
type machine interface {
	Handle(time.Duration, ib.Addr, ctrlproto.Packet) error
	Tick(time.Duration)
	Deadline() time.Duration
	Take() ctrlproto.Output
	Groups() ctrlproto.Groups
}

type node struct {
	machine
	name     string
	endpoint mactable.Endpoint
	deaf     bool
	stopped  bool // it has no more ticks
}

// stop ends the node's host, which only sends its last packets.
func (n *node) stop(host *ctrlproto.Host) {
	host.Stop()
	n.deaf, n.stopped = true, true
}

// network runs state machines on a simulated clock, and prints each datagram. It
// does not use internal/ctrlsim, which is free to differ between the two trees.
type network struct {
	now   time.Duration
	nodes []*node
	quiet bool // it prints nothing
}

// sameNumber is a source of randomness that repeats one number, so that nonces and
// epochs do not depend on how many numbers a machine has drawn.
type sameNumber uint64

func (n sameNumber) Uint64() uint64 { return uint64(n) }

// add makes a node in which no two fields have the same value.
func (n *network) add(name string) (*node, *rand.Rand) {
	i := len(n.nodes)
	qpn := ib.QPN(0x030400 + 0x10*i)
	added := &node{name: name, endpoint: mactable.Endpoint{
		LID: ib.LID(0x0110 + i), GID: ib.DefaultPrefix.GID(0x0002C903_0020AB00 + ib.GUID(i)), Tag: ib.Tag(0x7A7B7C00 + i),
		Global: i%2 == 1, Limited: i%3 == 2, Control: qpn, Queues: 2, Data: [mactable.MaxQueues]ib.QPN{qpn + 2, qpn + 3},
	}}
	n.nodes = append(n.nodes, added)
	return added, rand.New(sameNumber(0x81828384_85868700 + uint64(i)))
}

// run lets time pass, and prints what is sent under the name of a step.
func (n *network) run(step string, length time.Duration) {
	codec := ctrlproto.NewCodec(networkName, keys)
	for end := n.now + length; n.now < end; n.now += time.Millisecond {
		for _, sender := range n.nodes {
			if !sender.stopped && n.now >= sender.Deadline() {
				sender.Tick(n.now)
			}
			for _, envelope := range sender.Take().Packets {
				from := sender.endpoint.ControlAddr()
				sent := controlDatagram{step + ", " + sender.name + " to " + destination(envelope), from, codec.Seal(nil, from, envelope.Packet)}
				if !n.quiet {
					sent.print()
				}
				packet, err := codec.Open(from, sent.bytes)
				check(err)
				n.deliver(from, envelope, packet)
			}
		}
	}
}

func destination(e ctrlproto.Envelope) string {
	if e.Group != (ib.MGID{}) {
		return fmt.Sprintf("group %x", e.Group[:])
	}
	return fmt.Sprintf("LID %#x QPN %#x", uint16(e.To.LID), uint32(e.To.QPN))
}

func (n *network) deliver(from ib.Addr, e ctrlproto.Envelope, packet ctrlproto.Packet) {
	for _, receiver := range n.nodes {
		addressed := e.To.GID == receiver.endpoint.GID
		if groups := receiver.Groups(); e.Group != (ib.MGID{}) {
			addressed = slices.Contains([]ib.MGID{groups.Discovery.MGID, groups.Table.MGID}, e.Group)
		}
		if addressed && !receiver.deaf {
			_ = receiver.Handle(n.now, from, packet) // a daemon only counts what its machine ignores
		}
	}
}
