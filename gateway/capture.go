package gateway

import (
	"eoib/ctrlproto"
	"eoib/internal/capture"
)

// Parties lists the gateway, its members and the vNICs that it has refused.
func (d *daemon) Parties() []capture.Party {
	var members []ctrlproto.Admitted
	var refusals []ctrlproto.Refusal
	var parties []capture.Party
	d.mu.Lock()
	if e := d.epoch; e != nil {
		members, refusals = e.machine.Members(), e.machine.Refusals()
		self := capture.PartyAt(d.config.Name, "", e.port.Endpoint())
		self.QPNs = append(self.QPNs, e.port.ControlQPN(1))
		parties = append(parties, self)
	}
	d.mu.Unlock()
	for _, admitted := range members {
		m := admitted.Member
		parties = append(parties, capture.PartyAt(m.Host, m.VNIC, &m.Endpoint))
	}
	for _, r := range refusals {
		parties = append(parties, capture.Party{Host: r.Host, VNIC: r.VNIC, Port: r.Port})
	}
	return parties
}
