package ctrlproto

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"eoib/ib"
	"eoib/internal/printable"
	"eoib/mactable"
)

// FuzzOpen checks that whatever is accepted can be written and read again.
func FuzzOpen(f *testing.F) {
	codec := NewCodec("n", nil)
	for _, m := range largest(f) {
		f.Add(codec.Seal(nil, sender, Packet{body: m}))
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		if text := Describe(datagram); !printable.Is(text) {
			t.Fatalf("described as %q", text)
		}
		p, err := codec.Open(sender, datagram)
		if err != nil || p.body == nil {
			return
		}
		again, err := codec.Open(sender, codec.Seal(nil, sender, p))
		if err != nil || !reflect.DeepEqual(p, again) {
			t.Fatalf("%+v came back as %+v, %v", p.body, again.body, err)
		}
	})
}

// pair is a gateway and a host on a perfect wire, the same each time.
type pair struct {
	now      time.Duration
	codec    *Codec
	gateway  *Gateway
	host     *Host
	recorded [][]byte
}

func newPair() *pair {
	r := rand.New(rand.NewPCG(1, 1))
	endpoint := func(n int) mactable.Endpoint {
		return mactable.Endpoint{LID: ib.LID(n), GID: ib.DefaultPrefix.GID(ib.GUID(n)), Tag: ib.Tag(n), Control: 17, Queues: 1, Data: [16]ib.QPN{19}}
	}
	p := &pair{codec: NewCodec("n", nil)}
	p.gateway = NewGateway(0, GatewayConfig{
		Network: "n", Name: "gw", Endpoint: endpoint(1), SessionQPN: 18, MTU: 1500, FabricMTU: ib.MTU2048,
		Timers: DefaultTimers(), MaxMembers: 4, MaxMACs: 8, Rand: r,
	})
	p.gateway.SetPolicy(0, Policy{Others: new(DefaultGrant())}, nil)
	p.host = NewHost(0, HostConfig{Network: "n", Host: "h", VNIC: "v", Endpoint: endpoint(2), PortMTU: ib.MTU2048, Ageing: time.Minute, Rand: r})
	return p
}

// hear gives a datagram to each machine as if from the other.
func (p *pair) hear(datagram []byte, gateway, host bool) {
	if from := p.host.config.Endpoint.ControlAddr(); gateway {
		if packet, err := p.codec.Open(from, datagram); err != nil {
			_ = p.gateway.Reject(p.now, from, packet, err)
		} else {
			_ = p.gateway.Handle(p.now, from, packet) // it may be ignored
		}
	}
	if from := p.gateway.config.Endpoint.ControlAddr(); host {
		if packet, err := p.codec.Open(from, datagram); err != nil {
			_ = p.host.Reject(p.now, from, packet, err)
		} else {
			_ = p.host.Handle(p.now, from, packet)
		}
	}
}

func (p *pair) run(d time.Duration) {
	for end := p.now + d; p.now < end; p.now += 25 * time.Millisecond {
		p.gateway.Tick(p.now)
		p.host.Tick(p.now)
		for i, output := range []Output{p.host.Take(), p.gateway.Take()} {
			for _, e := range output.Packets {
				datagram := p.codec.Seal(nil, sender, e.Packet)
				p.recorded = append(p.recorded, datagram)
				p.hear(datagram, i == 0, i == 1)
			}
		}
	}
}

// FuzzMachines slips two datagrams into a join, at any moment of it. Neither
// machine may panic, spin or pass its limits.
func FuzzMachines(f *testing.F) {
	p := newPair()
	p.run(1500 * time.Millisecond)
	for i, datagram := range p.recorded {
		f.Add(uint8(i), datagram, p.recorded[(i+1)%len(p.recorded)])
	}
	f.Fuzz(func(t *testing.T, moment uint8, first, second []byte) {
		p := newPair()
		p.run(time.Duration(moment%16) * 25 * time.Millisecond)
		p.hear(first, true, true)
		p.hear(second, true, true)
		p.run(time.Second)
		for range 3 {
			p.gateway.Tick(p.now)
			p.host.Tick(p.now)
		}
		if p.gateway.Deadline() <= p.now || p.host.Deadline() <= p.now {
			t.Fatalf("at %v the deadlines are %v and %v", p.now, p.gateway.Deadline(), p.host.Deadline())
		}
		if members, entries := p.gateway.Table().Size(); members > 4 || entries > 12 {
			t.Fatalf("%d members and %d entries", members, entries)
		}
	})
}

func TestEachEndNamesAnotherVersion(t *testing.T) {
	p := newPair()
	datagram := p.codec.Seal(nil, sender, Packet{body: &probe{1}})
	datagram[1]++
	p.hear(datagram, true, true)
	if got := p.host.Trouble(0); got.Reason != WrongVersion {
		t.Errorf("the host says %v", got)
	}
	if got := p.gateway.Refusals(); len(got) != 1 || got[0].Reason != WrongVersion {
		t.Errorf("the gateway lists %v", got)
	}
}
