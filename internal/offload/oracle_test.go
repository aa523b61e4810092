package offload

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"pgregory.net/rapid"

	"eoib/eth"
)

type wrapping int

const (
	bare wrapping = iota
	inVXLAN
	inGeneve
	inGRE
	inIP
)

// flow describes traffic, which gopacket builds either as one large frame or as
// the segments that it stands for.
type flow struct {
	Tags                   int
	V6, UDP, Options       bool
	Wrap                   wrapping
	OuterV6, OuterChecksum bool
	Port, ID               uint16
	Seq                    uint32
	PSH, FIN, CWR          bool
}

func drawPlainFlow(t *rapid.T) flow {
	return flow{
		Tags: rapid.IntRange(0, 2).Draw(t, "tags"),
		V6:   rapid.Bool().Draw(t, "v6"), UDP: rapid.Bool().Draw(t, "udp"), PSH: rapid.Bool().Draw(t, "psh"),
		FIN: rapid.Bool().Draw(t, "fin"), Port: rapid.Uint16().Draw(t, "port"),
		ID: -rapid.Uint16().Draw(t, "id"), Seq: -rapid.Uint32().Draw(t, "seq"),
	}
}

func drawFlow(t *rapid.T) flow {
	f := drawPlainFlow(t)
	f.Tags = rapid.IntRange(0, 3).Draw(t, "more tags")
	f.Options, f.CWR = rapid.Bool().Draw(t, "options"), rapid.Bool().Draw(t, "cwr")
	f.Wrap = wrapping(rapid.IntRange(int(bare), int(inIP)).Draw(t, "wrap"))
	f.OuterV6, f.OuterChecksum = rapid.Bool().Draw(t, "outer v6"), rapid.Bool().Draw(t, "outer checksum")
	return f
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b)
	return b
}

func serialize(payload []byte, l gopacket.SerializableLayer) []byte {
	buf := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buf, options, l, gopacket.Payload(payload)); err != nil {
		panic(err)
	}
	return buf.Bytes()
}

type network interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func newIP(v6 bool, id uint16, proto layers.IPProtocol) network {
	if v6 {
		return &layers.IPv6{Version: 6, HopLimit: 9, FlowLabel: 77, NextHeader: proto, SrcIP: net.ParseIP("fd00::1"), DstIP: net.ParseIP("fd00::2")}
	}
	return &layers.IPv4{Version: 4, TTL: 9, Id: id, Flags: layers.IPv4DontFragment, Protocol: proto, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{10, 0, 0, 2}}
}

func ipType(v6 bool) layers.EthernetType {
	if v6 {
		return layers.EthernetTypeIPv6
	}
	return layers.EthernetTypeIPv4
}

// link adds the Ethernet header by hand, because gopacket would pad.
func link(packet []byte, tags int, v6 bool) []byte {
	b := []byte{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1}
	b = append(b, bytes.Repeat([]byte{0x81, 0, 0xA0, 100}, tags)...)
	return append(binary.BigEndian.AppendUint16(b, uint16(ipType(v6))), packet...)
}

func datagram(payload []byte, ip network, port uint16) []byte {
	l := &layers.UDP{SrcPort: layers.UDPPort(port), DstPort: 4789}
	_ = l.SetNetworkLayerForChecksum(ip)
	b := serialize(payload, l)
	if l.Checksum == 0 {
		b[6], b[7] = 0xFF, 0xFF
	}
	return b
}

// build returns a frame, and where its innermost transport header starts.
func (f flow) build(payload []byte) (frame eth.Frame, transportAt int) {
	var b []byte
	ip := newIP(f.V6, f.ID, layers.IPProtocolTCP)
	if f.UDP {
		ip = newIP(f.V6, f.ID, layers.IPProtocolUDP)
		b = datagram(payload, ip, f.Port)
	} else {
		l := &layers.TCP{
			SrcPort: layers.TCPPort(f.Port), DstPort: 80, Seq: f.Seq, Ack: 5, Window: 900, ACK: true, PSH: f.PSH, FIN: f.FIN, CWR: f.CWR,
			Options: []layers.TCPOption{{OptionType: 1}, {OptionType: 1}, {OptionType: 8, OptionData: []byte("stamping")}},
		}
		_ = l.SetNetworkLayerForChecksum(ip)
		b = serialize(payload, l)
	}
	transportLen := len(b)
	if f.Options {
		b = routeBySource(b, ip)
	}
	b = f.wrap(serialize(b, ip))
	return b, len(b) - transportLen
}

// routeBySource sends the packet by way of another address, so that the header
// no longer holds the destination that the checksum covers.
func routeBySource(b []byte, ip network) []byte {
	switch ip := ip.(type) {
	case *layers.IPv4:
		ip.Options = []layers.IPv4Option{{OptionType: 1}, {OptionType: 131, OptionLength: 7, OptionData: append([]byte{4}, ip.DstIP...)}}
		ip.DstIP = net.IP{10, 9, 9, 9}
	case *layers.IPv6:
		b = slices.Concat([]byte{43, 0, 1, 4, 0, 0, 0, 0}, []byte{byte(ip.NextHeader), 2, 4, 1, 0, 0, 0, 0}, ip.DstIP, b)
		ip.NextHeader, ip.DstIP = layers.IPProtocolIPv6Destination, net.ParseIP("fd00::9")
	}
	return b
}

func (f flow) wrap(b []byte) []byte {
	proto, id := layers.IPProtocolUDP, f.ID+1000
	switch f.Wrap {
	case bare:
		return link(b, f.Tags, f.V6)
	case inVXLAN:
		b = serialize(link(b, 0, f.V6), &layers.VXLAN{ValidIDFlag: true, VNI: 42})
	case inGeneve:
		b = append([]byte{1, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 0}, link(b, 1, f.V6)...)
	case inGRE:
		proto = layers.IPProtocolGRE
		b = serialize(b, &layers.GRE{ChecksumPresent: f.OuterChecksum, KeyPresent: true, Key: 42, Protocol: ipType(f.V6)})
	case inIP:
		proto = layers.IPProtocolIPv4
		if f.V6 {
			proto = layers.IPProtocolIPv6
		}
	}
	ip := newIP(f.OuterV6, id, proto)
	if proto == layers.IPProtocolUDP {
		b = datagram(b, ip, 999)
		if !f.OuterChecksum {
			b[6], b[7] = 0, 0
		}
	}
	return link(serialize(b, ip), f.Tags, f.OuterV6)
}

func (f flow) segments(payload []byte, size int) []eth.Frame {
	var frames []eth.Frame
	for at := 0; at < len(payload); at += size {
		s, last := f, at+size >= len(payload)
		s.ID, s.Seq = f.ID+uint16(len(frames)), f.Seq+uint32(at)
		s.PSH, s.FIN, s.CWR = f.PSH && last, f.FIN && last, f.CWR && at == 0
		frame, _ := s.build(payload[at:min(at+size, len(payload))])
		frames = append(frames, frame)
	}
	return frames
}

// packet returns the frame as the kernel would hand it over, unsplit if size is not 0.
func (f flow) packet(payload []byte, size int) Packet {
	frame, at := f.build(payload)
	h := Header{Flags: NeedsChecksum, SegmentSize: uint16(size), ChecksumStart: uint16(at), ChecksumOffset: 16}
	pseudo := []byte{0, 6, byte((len(frame) - at) >> 8), byte(len(frame) - at)}
	if f.UDP {
		h.ChecksumOffset, pseudo[1] = 6, 17
	}
	src, dst := newIP(f.V6, 0, 0).NetworkFlow().Endpoints()
	binary.BigEndian.PutUint16(frame[at+int(h.ChecksumOffset):], textbookSum(slices.Concat(src.Raw(), dst.Raw(), pseudo)))
	switch {
	case size == 0:
	case f.UDP:
		h.GSO = GSOUDP
	case f.V6:
		h.GSO = GSOTCPv6
	default:
		h.GSO = GSOTCPv4
	}
	if size != 0 && !f.UDP && f.CWR {
		h.GSO |= GSOECN
	}
	return Packet{Buf: append(make([]byte, 8), frame...), Start: 8, Header: h}
}

func (f flow) verified() Verified {
	switch {
	case f.Wrap == bare && !f.UDP:
		return TCPGood
	case f.Wrap == bare, f.OuterChecksum && (f.Wrap == inVXLAN || f.Wrap == inGeneve):
		return UDPGood
	default:
		return Unverified
	}
}

func textbookSum(b []byte) uint16 {
	total := 0
	for i, c := range b {
		total += int(c) << (8 * (1 - i%2))
		total = total&0xFFFF + total>>16
	}
	return uint16(total)
}
