package ctrlsim

import (
	"errors"

	"eoib/eth"
	"eoib/mactable"
)

// Guest is a station behind a host's vNIC. Move it by changing Host.
type Guest struct {
	Key  mactable.Key
	Host *Node
}

// AddGuest adds a guest that has not yet sent anything.
func (w *World) AddGuest(host *Node) *Guest {
	n := len(w.guests)
	g := &Guest{mactable.MakeKey(eth.Untagged, eth.MAC{0x52, 0x54, 0, byte(n >> 16), byte(n >> 8), byte(n)}), host}
	w.guests = append(w.guests, g)
	return g
}

// Speak sends a broadcast frame from the guest.
func (g *Guest) Speak() error { return g.Host.Broadcast(g.Key) }

// Broadcast does to the tables what a host's broadcast frame does: its gateway
// learns the source, and the other gateways see that on the LAN.
func (n *Node) Broadcast(src mactable.Key) error {
	w, gateway := n.world, n.Uplink()
	if gateway == nil || gateway.Side != n.Side || n.Paused {
		return errors.New("the frame reached no gateway")
	}
	if e := n.Host.Table().Lookup(src); e.Seat != nil {
		e.Touch(w.now)
	}
	err := gateway.Gateway.Learn(w.now, n.Host.Membership().Member.ID, src)
	gateway.Flush()
	if err != nil {
		return err
	}
	for _, other := range w.nodes {
		if other.Gateway != nil && other != gateway && other.running() {
			err = errors.Join(err, other.Gateway.SeenOnLAN(w.now, src))
			other.Flush()
		}
	}
	return err
}
