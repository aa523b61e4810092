package ctrlproto

import (
	"errors"
	"testing"

	"eoib/ib"
)

func TestATrialIsPaddedToItsLength(t *testing.T) {
	for _, keys := range [][]Key{nil, {{1}, {2}}} {
		codec := NewCodec("n", keys)
		for _, length := range []int{MinTrialLen, MaxPacketLen, MaxPacketLen + 1, MaxTrialLen} {
			p := new(Survey).Trial(1, length)
			datagram := codec.Seal([]byte("before"), sender, p)[len("before"):]
			if _, err := codec.Open(sender, datagram); err != nil || len(datagram) != length || p.IsLong() != (length > MaxPacketLen) {
				t.Errorf("a trial of %d bytes has %d, and is long %t: %v", length, len(datagram), p.IsLong(), err)
			}
			// Or a short question could draw a long answer.
			if _, err := codec.Open(sender, datagram[:length-1]); !errors.Is(err, ErrMalformed) {
				t.Errorf("a trial of %d bytes that lacks one: %v", length, err)
			}
		}
	}
}

func TestATrialChangesNothingAtAGatewayOrAHost(t *testing.T) {
	p, survey := newPair(), Survey{VNIC: "v", PortMTU: ib.MTU1024}
	for length, answers := range map[int]int{int(ib.MTU2048): 1, int(ib.MTU2048) + 1: 0} {
		question := survey.Trial(7, length)
		if err := errors.Join(p.gateway.Handle(0, sender, question), p.host.Handle(0, sender, question)); err != nil {
			t.Fatal(err)
		}
		output := p.gateway.Take()
		if len(output.Packets) != answers || len(output.Notices)+len(output.Members)+len(p.gateway.Refusals())+len(p.host.Take().Packets) > 0 {
			t.Fatalf("a trial of %d bytes gave %+v", length, output)
		}
		for _, e := range output.Packets {
			if m, _ := e.Packet.body.(*trial); e.To != sender || m.nonce != 7 || m.length != length || m.verdict.Reason != SmallMTU {
				t.Errorf("the answer is %+v to %s", m, e.To)
			}
			if err := p.gateway.Handle(0, sender, e.Packet); err != nil || len(p.gateway.Take().Packets) > 0 {
				t.Errorf("an answer was answered: %v", err)
			}
		}
	}
}

func TestTrialsAreAnsweredWithinABudget(t *testing.T) {
	p, survey := newPair(), Survey{}
	for range 3 * refusalsPerSecond {
		if err := p.gateway.Handle(0, sender, survey.Trial(1, MinTrialLen)); err != nil {
			t.Fatal(err)
		}
	}
	if n := len(p.gateway.Take().Packets); n == 0 || n > refusalsPerSecond+1 {
		t.Errorf("%d answers at once", n)
	}
}
