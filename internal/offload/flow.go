package offload

import "eoib/eth"

// FlowHash mixes a frame's IP addresses, protocol and TCP or UDP ports, as far as it has
// them. head is the frame's first bytes. The high bits of the result are the best.
func FlowHash(head eth.Frame) uint64 {
	const goldenRatio = 0x9E3779B97F4A7C15
	if len(head) < eth.HeaderLen {
		return 0
	}
	kind, at := head.Payload()
	ip := head[at:]
	var hash uint64
	var proto protocol
	var transport []byte
	switch {
	case kind == eth.TypeIPv4 && len(ip) >= ipv4Len:
		hash, proto = get64(ip, ipv4SrcAt), protocol(ip[ipv4ProtocolAt])
		if get16(ip, ipv4FragmentAt)&ipv4FragmentMask == 0 {
			transport = ip[min(int(ip[0]&0xF)*4, len(ip)):]
		}
	case kind == eth.TypeIPv6 && len(ip) >= ipv6Len:
		hash = get64(ip, ipv6SrcAt+8)*goldenRatio + get64(ip, ipv6DstAt+8)
		proto, transport = protocol(ip[ipv6ProtocolAt]), ip[ipv6Len:]
	}
	hash = hash*goldenRatio + uint64(proto)
	if (proto == protoTCP || proto == protoUDP) && len(transport) >= 4 {
		hash += uint64(get32(transport, 0)) << 8
	}
	return hash * goldenRatio
}
