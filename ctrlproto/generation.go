package ctrlproto

import "time"

// GroupGeneration changes whenever a gateway finds that the subnet administrator may have
// forgotten its multicast groups. While it stays the same, hosts need not ask about their
// own. Zero means that the gateway cannot tell.
type GroupGeneration uint32

// SetGroupGeneration sets what each ACK says from now on. ACKs are unicast, so they reach
// a host that has lost its groups.
func (g *Gateway) SetGroupGeneration(generation GroupGeneration) { g.groupGeneration = generation }

// GroupGeneration returns that of the last ACK, and whether the gateway is heard both by
// unicast and by multicast. If it is not, the host must check its groups itself.
func (h *Host) GroupGeneration(now time.Duration) (generation GroupGeneration, heard bool) {
	s := h.session
	if s == nil {
		return 0, false
	}
	return s.ack.groupGeneration, !s.lost && s.gateway.isAlive(now)
}
