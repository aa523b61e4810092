package vnic

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/internal/dataplane"
	"eoib/internal/ethport"
	"eoib/internal/wiring"
	"eoib/mactable"
)

// announcer sends a frame from each of some addresses through the gateway, so
// that it and the LAN's switches learn where they are now.
type announcer struct {
	rounds  chan round
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// round is one round of announcements, with what the machine knew when it asked for it.
type round struct {
	membership ctrlproto.Membership
	// remembered is the guests that the machine would announce.
	remembered []mactable.Key
	// placed is the vNIC's entries in the table.
	placed []mactable.Key
	// tableFilled means that the gateway has had time to send its table since the join.
	tableFilled bool
	reachable   <-chan struct{} // closed once the route to the gateway is made
}

// tableTime is how long after a join the table is taken to show who else has an address. It
// falls between the first round and the second.
const tableTime = 100 * time.Millisecond

// newRound takes keys as the machine puts them out, the vNIC's own first. It needs nic.mu.
func (a *attachment) newRound(now time.Duration, keys []mactable.Key) round {
	r := round{membership: a.machine.Membership(), remembered: slices.Clone(keys[1:]), reachable: a.gatewayRoute}
	r.tableFilled = now-r.membership.JoinedAt >= tableTime
	if own := a.machine.Table().Lookup(keys[0]); own.Seat != nil {
		r.placed = slices.Clone(own.Seat.Keys())
	}
	return r
}

func startAnnouncer(n *nic, port *wiring.Attachment, table *mactable.Table) *announcer {
	ctx, cancel := context.WithCancel(context.Background())
	a := &announcer{rounds: make(chan round, 1), cancel: cancel}
	send := func(key mactable.Key) {
		if to := port.Routes.ToDefault(0, 0); to.Handle != nil {
			port.Inject(ctx, dataplane.Injection{Frame: announcement(key), To: to})
		}
	}
	a.running.Go(func() {
		var next round
		for {
			select {
			case <-ctx.Done():
				return
			case next = <-a.rounds:
			case <-next.reachable:
				send(next.membership.Member.Key()) // this need not wait for the kernel
				stations, err := n.tap.Stations()
				if err != nil {
					n.log.Debug("announcing guests from memory alone", zap.Error(err))
				}
				for _, key := range next.guests(stations, table) {
					send(key)
				}
				next = round{}
			}
		}
	})
	return a
}

// guests chooses what to announce besides the vNIC's own key: what the kernel has behind the
// TAP and, if that may not be all, what the machine remembers.
func (r *round) guests(kernel ethport.Stations, table *mactable.Table) []mactable.Key {
	member, terms := &r.membership.Member, r.membership.Terms
	knownVLANs := map[eth.MAC][]eth.VLAN{}
	for _, key := range slices.Concat(r.remembered, r.placed) {
		knownVLANs[key.MAC()] = append(knownVLANs[key.MAC()], key.VLAN())
	}

	var keys []mactable.Key
	for _, s := range kernel.Behind {
		if s.MAC == kernel.Own {
			s.MAC = member.MAC // the TAP may not have been given it yet
		}
		vlans := []eth.VLAN{cmp.Or(s.VLAN, terms.Access)}
		if s.MayTag && len(knownVLANs[s.MAC]) > 0 {
			vlans = knownVLANs[s.MAC]
		}
		for _, vlan := range vlans {
			key := mactable.MakeKey(vlan, s.MAC)
			// A static entry does not show that the station is here. Without memory of it,
			// wait until the table can show that it is not.
			inDoubt := s.Static && s.MAC != member.MAC
			if !inDoubt || !r.seenElsewhere(table, key) && (r.tableFilled || slices.Contains(knownVLANs[s.MAC], vlan)) {
				keys = append(keys, key)
			}
		}
	}
	if !kernel.Complete {
		foreign := map[eth.MAC]bool{}
		for _, mac := range kernel.Foreign {
			foreign[mac] = true
		}
		for _, key := range r.remembered {
			if !foreign[key.MAC()] {
				keys = append(keys, key)
			}
		}
	}

	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key mactable.Key) bool {
		return key == member.Key() || !member.VLANs.Contains(key.VLAN()) || terms.OwnMACOnly && key.MAC() != member.MAC
	})
}

func (r *round) seenElsewhere(table *mactable.Table, key mactable.Key) bool {
	entry := table.Lookup(key)
	return entry.Seat != nil && (entry.Seat.Member().ID != r.membership.Member.ID || entry.Disowned())
}

// announce replaces a round that has not begun. Only one goroutine may call it.
func (a *announcer) announce(r round) {
	select {
	case <-a.rounds:
	default:
	}
	a.rounds <- r
}

func (a *announcer) stop() {
	a.cancel()
	a.running.Wait()
}

// announcement is the reverse ARP request that hypervisors send after a
// migration. It needs no IP address, and nothing answers it.
func announcement(key mactable.Key) eth.Frame {
	const typeRARP, reverseRequest = 0x8035, 3
	mac, all, noIP := key.MAC(), eth.Broadcast(), make([]byte, 4)
	buf := gopacket.NewSerializeBuffer()
	// It fails only for addresses of the wrong length.
	_ = gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true},
		&layers.Ethernet{SrcMAC: mac[:], DstMAC: all[:], EthernetType: typeRARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: reverseRequest,
			SourceHwAddress: mac[:], SourceProtAddress: noIP, DstHwAddress: mac[:], DstProtAddress: noIP,
		})
	if key.VLAN() == eth.Untagged {
		return buf.Bytes()
	}
	return eth.PushTag(append(make([]byte, eth.TagLen), buf.Bytes()...), eth.TypeVLAN, uint16(key.VLAN()))
}
