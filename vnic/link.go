package vnic

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/internal/ethport"
)

// linkKeeper keeps a TAP and the gateway agreed. A MAC or MTU that the keeper did
// not set is the operator's, and becomes the vNIC's wish; the gateway's answer is
// then set on the TAP.
type linkKeeper struct {
	*nic
	known   ctrlproto.Wish // as the TAP had them at the last look; zero before the first
	wanted  ctrlproto.Wish
	granted ctrlproto.Wish // the last wish that the gateway met
	on      bool
	mbps    uint32
}

func (n *nic) keepLink(ctx context.Context) {
	k := linkKeeper{nic: n}
	n.vport.View(func(time.Duration) { k.wanted, k.granted = n.wish, n.wish })
	for {
		var retry <-chan time.Time
		if err := k.look(); err != nil {
			n.log.Warn("cannot set up the interface", zap.Error(err))
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-n.tap.Changed():
		case <-n.changed:
		case <-retry:
		}
	}
}

func (k *linkKeeper) look() error {
	link, renewed, err := k.vport.Link()
	if renewed {
		k.log.Warn("the interface was deleted, and is made anew")
		k.known, k.on, k.mbps = ctrlproto.Wish{}, false, 0
	}
	if err != nil {
		return err
	}
	k.noteWishes(link)
	var s standing
	k.vport.Do(func(now time.Duration) {
		k.bridging.Store(link.Bridging)
		if k.wish, s = k.wanted, k.standing; k.tenancy != nil {
			k.machine.SetWish(now, k.wanted)
			k.machine.SetBridging(now, link.Bridging)
		}
	})
	target := ctrlproto.Wish{MAC: cmp.Or(k.wanted.MAC, link.MAC), MTU: link.MTU}
	answered := s.joined() && s.Wish == k.wanted
	if answered {
		target = ctrlproto.Wish{MAC: s.Member.MAC, MTU: s.Terms.MTU}
		k.noteAnswer(target)
	} else if s.joined() {
		target.MAC = link.MAC
	}
	if err := k.set(target); err != nil {
		return err
	}
	return k.signal(s, answered)
}

func (k *linkKeeper) noteWishes(link ethport.Link) {
	if k.known != (ctrlproto.Wish{}) {
		if link.MAC != k.known.MAC {
			k.wanted.MAC = link.MAC
		}
		if link.MTU != k.known.MTU {
			k.wanted.MTU = max(link.MTU, eth.MinMTU)
		}
	}
	k.known = ctrlproto.Wish{MAC: link.MAC, MTU: link.MTU}
}

// noteAnswer says why the TAP is about to be set back, and gives up a MAC that was
// refused, which would otherwise bar the next join too.
func (k *linkKeeper) noteAnswer(answer ctrlproto.Wish) {
	if k.wanted.MTU == k.known.MTU && k.known.MTU != answer.MTU {
		k.log.Warn("the network does not allow this MTU", zap.Uint16("wanted", uint16(k.wanted.MTU)), zap.Uint16("mtu", uint16(answer.MTU)))
	}
	if k.wanted.MAC == k.known.MAC && k.known.MAC != answer.MAC {
		k.log.Warn("the gateway does not allow this MAC: it is in use, or the policy fixes the vNIC's own", zap.Stringer("wanted", k.wanted.MAC), zap.Stringer("mac", answer.MAC))
		k.wanted.MAC = k.granted.MAC
	}
	k.granted = k.wanted
}

func (k *linkKeeper) set(target ctrlproto.Wish) error {
	if target.MAC != k.known.MAC {
		if err := k.tap.SetMAC(target.MAC); err != nil {
			return err
		}
		k.known.MAC = target.MAC
	}
	if target.MTU != k.known.MTU {
		if err := k.tap.SetMTU(target.MTU); err != nil {
			return err
		}
		k.known.MTU = target.MTU
	}
	return nil
}

// signal sets the speed and the carrier. Carrier comes once the vNIC can forward,
// and stays through a move to another gateway.
func (k *linkKeeper) signal(s standing, answered bool) error {
	if s.mbps != k.mbps && s.mbps != 0 {
		if err := k.tap.SetSpeed(s.mbps); err != nil {
			return err
		}
		k.mbps = s.mbps
	}
	on := s.joined() && s.portUp && (k.on || answered && s.Ready && s.listening)
	if k.config.CarrierFollowsGateway && (s.Lost || !s.UplinkUp) {
		on = false
	}
	if on == k.on {
		return nil
	}
	if err := k.tap.SetCarrier(on); err != nil {
		return err
	}
	k.on = on
	k.vport.View(func(time.Duration) { k.carrier = on })
	return nil
}
