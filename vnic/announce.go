package vnic

import (
	"context"
	"sync"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"eoib/eth"
	"eoib/internal/dataplane"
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

type round struct {
	keys      []mactable.Key
	reachable <-chan struct{} // closed once the route to the gateway is made
}

func startAnnouncer(port *wiring.Attachment) *announcer {
	ctx, cancel := context.WithCancel(context.Background())
	a := &announcer{rounds: make(chan round, 1), cancel: cancel}
	a.running.Go(func() {
		var next round
		for {
			select {
			case <-ctx.Done():
				return
			case next = <-a.rounds:
			case <-next.reachable:
				for _, key := range next.keys {
					if to := port.Routes.ToDefault(0, 0); to.Handle != nil {
						port.Inject(ctx, dataplane.Injection{Frame: announcement(key), To: to})
					}
				}
				next = round{}
			}
		}
	})
	return a
}

// announce replaces a round that has not begun. Only one goroutine may call it.
func (a *announcer) announce(keys []mactable.Key, reachable <-chan struct{}) {
	select {
	case <-a.rounds:
	default:
	}
	a.rounds <- round{keys, reachable}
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
