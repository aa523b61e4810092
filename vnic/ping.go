package vnic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/internal/admin"
	"eoib/mactable"
)

// target is something that answers echoes.
type target struct {
	name     string
	endpoint mactable.Endpoint
}

// Ping sends from the first vNIC that knows the target.
func (a *agent) Ping(ctx context.Context, name string) (admin.Pong, error) {
	joined := false
	for _, n := range a.nics {
		var targets []target
		var limited bool
		n.vport.View(func(time.Duration) {
			targets, limited, joined = n.find(name), n.standing.Member.Endpoint.Limited, joined || n.standing.joined()
		})
		if len(targets) == 0 {
			continue
		}
		for _, other := range targets[1:] {
			if other.endpoint.GID != targets[0].endpoint.GID {
				return admin.Pong{}, fmt.Errorf("%q names both %s on port %s and %s on port %s: give a MAC or a GUID", name, targets[0].name, targets[0].endpoint.GID.GUID(), other.name, other.endpoint.GID.GUID())
			}
		}
		if limited && targets[0].endpoint.Limited {
			return admin.Pong{}, fmt.Errorf("this port and that of %s are both limited members of the partition, and reach each other only through the gateway: ping that", targets[0].name)
		}
		return n.ping(ctx, targets[0])
	}
	if !joined {
		return admin.Pong{}, errors.New("no vNIC has joined a gateway: eoibhost status says why")
	}
	return admin.Pong{}, fmt.Errorf("no gateway or member is known as %q: eoibhost fdb lists the members, and eoibhost status the gateway", name)
}

func (n *nic) find(name string) []target {
	s := &n.standing
	if !s.joined() {
		return nil
	}
	// A name that is neither gives zero, which nobody has.
	guid, _ := ib.ParseGUID(name)
	mac, _ := eth.ParseMAC(name)
	if name == "gateway" || name == s.Gateway || guid == s.Endpoint.GID.GUID() {
		return []target{{s.Gateway, s.Endpoint}}
	}
	var targets []target
	for seat := range n.machine.Table().Seats() {
		m := seat.Member()
		full := m.Host + "/" + m.VNIC
		hasMAC := slices.ContainsFunc(seat.Keys(), func(key mactable.Key) bool { return key.MAC() == mac })
		if strings.EqualFold(name, m.Host) || strings.EqualFold(name, full) || guid == m.Endpoint.GID.GUID() || hasMAC {
			targets = append(targets, target{full, m.Endpoint})
		}
	}
	return targets
}

func (n *nic) ping(ctx context.Context, t target) (admin.Pong, error) {
	answered, sent := make(chan time.Time, 1), time.Now()
	var nonce ctrlproto.Nonce
	n.vport.Do(func(time.Duration) {
		if n.tenancy != nil {
			nonce = ctrlproto.Nonce(n.port.Rand.Uint64())
			n.echoes[nonce] = answered
			n.machine.Echo(t.endpoint.ControlAddr(), nonce)
		}
	})
	select {
	case at := <-answered:
		return admin.Pong{From: t.name, LID: t.endpoint.LID, GID: t.endpoint.GID, RoundTrip: admin.Seconds(at.Sub(sent).Seconds())}, nil
	case <-ctx.Done():
		n.vport.View(func(time.Duration) { delete(n.echoes, nonce) })
		return admin.Pong{}, fmt.Errorf("no answer from %s: %w", t.name, ctx.Err())
	}
}
