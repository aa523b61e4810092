package vnic

import (
	"slices"
	"testing"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/internal/ethport"
	"eoib/mactable"
)

func TestChoiceOfGuestsToAnnounce(t *testing.T) {
	type (
		keys     = []mactable.Key
		stations = []ethport.Station
	)
	own, temporary, guest, other := eth.MAC{2, 5: 1}, eth.MAC{2, 5: 2}, eth.MAC{2, 5: 3}, eth.MAC{2, 5: 4}
	moved, disowned := eth.MAC{2, 5: 5}, eth.MAC{2, 5: 6}
	key := mactable.MakeKey
	table := mactable.New(mactable.Options{MaxMembers: 2, MaxEntries: 2})
	table.PutMember(&mactable.Member{ID: 1})
	table.PutMember(&mactable.Member{ID: 2})
	table.Put(0, key(0, disowned), 1)
	table.Put(0, key(0, moved), 2)
	table.Lookup(key(0, disowned)).Disown(1)

	for name, c := range map[string]struct {
		behind             stations
		foreign            []eth.MAC
		incomplete, early  bool
		remembered, placed keys
		terms              ctrlproto.Terms
		want               keys
	}{
		"what the kernel has, once":   {behind: stations{{MAC: guest}, {MAC: guest}, {MAC: other, VLAN: 7}}, want: keys{key(0, guest), key(7, other)}},
		"not what the kernel dropped": {remembered: keys{key(0, guest)}},
		"memory too where the kernel cannot tell": {
			behind: stations{{MAC: guest}}, incomplete: true, remembered: keys{key(7, other)}, want: keys{key(0, guest), key(7, other)},
		},
		"but not what is behind a NIC": {incomplete: true, foreign: []eth.MAC{other}, remembered: keys{key(0, other)}},
		"an unseen tag comes from memory": {
			behind: stations{{MAC: guest, MayTag: true}, {MAC: other, MayTag: true}}, remembered: keys{key(7, guest)}, placed: keys{key(8, guest)},
			want: keys{key(0, other), key(7, guest), key(8, guest)},
		},
		"a known tag wins over memory": {behind: stations{{MAC: guest, VLAN: 8}}, remembered: keys{key(7, guest)}, want: keys{key(8, guest)}},
		"an access port":               {behind: stations{{MAC: guest}, {MAC: other, VLAN: 8}}, terms: ctrlproto.Terms{Access: 7}, want: keys{key(7, guest)}},
		"own MAC only":                 {behind: stations{{MAC: guest}, {MAC: own, VLAN: 7}}, terms: ctrlproto.Terms{OwnMACOnly: true}, want: keys{key(7, own)}},
		"the TAP's MAC stands for the vNIC's": {
			behind: stations{{MAC: temporary, Static: true}, {MAC: temporary, VLAN: 7, Static: true}}, early: true, want: keys{key(7, own)},
		},
		"static entries yield to the table": {
			behind: stations{{MAC: moved, Static: true}, {MAC: disowned, Static: true}, {MAC: guest, Static: true}}, want: keys{key(0, guest)},
		},
		"learnt entries do not": {behind: stations{{MAC: moved}, {MAC: disowned}}, early: true, want: keys{key(0, moved), key(0, disowned)}},
		"static entries wait for the table, unless remembered": {
			behind: stations{{MAC: guest, Static: true}, {MAC: other, Static: true}}, early: true, remembered: keys{key(0, other)}, want: keys{key(0, other)},
		},
	} {
		member := mactable.Member{ID: 1, MAC: own, VLANs: eth.AllVLANs()}
		if c.terms.Access != eth.Untagged {
			member.VLANs = eth.OnlyVLAN(c.terms.Access)
		}
		r := round{membership: ctrlproto.Membership{Member: member, Terms: c.terms}, remembered: c.remembered, placed: c.placed, tableFilled: !c.early}
		got := r.guests(ethport.Stations{Own: temporary, Behind: c.behind, Foreign: c.foreign, Complete: !c.incomplete}, table)
		slices.Sort(c.want)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
