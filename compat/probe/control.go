package main

import (
	"fmt"
	"time"

	"eoib/ctrlproto"
	"eoib/eth"
	"eoib/ib"
	"eoib/mactable"
)

// printControl plays a script in which every kind of message is sent, and every
// flag is set once without its neighbours.
func printControl() {
	const second = time.Second
	n := new(network)
	gw := n.gateway("gw")
	gw.SetUplink(n.now, true, 9000)
	n.run("a gateway alone", second)

	wished := eth.MAC{0x02, 0x11, 0x22, 0x33, 0x44, 0x55}
	trunk, trunkNode := n.host("trunk", ctrlproto.Wish{MAC: wished, MTU: 4000}, ib.MTU4096)
	access, accessNode := n.host("access", ctrlproto.Wish{}, ib.MTU2048)
	vlans, err := eth.ParseVLANSet("untagged,100,200-299")
	check(err)
	policy := ctrlproto.Policy{Grants: map[ctrlproto.Subject]ctrlproto.Grant{
		{Port: trunkNode.endpoint.GID.GUID()}:  {VLANs: vlans, MACLimit: 9, FloodLimit: 70_000},
		{Port: accessNode.endpoint.GID.GUID()}: {Access: 100, MACLimit: 1, OwnMACOnly: true},
	}}
	gw.SetPolicy(n.now, policy, keys)
	n.run("two hosts join", 2*second)
	groups := trunk.Groups()
	printGroup("discovery", groups.Discovery)
	printGroup("table", groups.Table)
	printGroup("data", groups.Data)
	printGroup("trial", ctrlproto.TrialGroup(partition, 7))

	trunk.SetBridging(n.now, true)
	trunk.Echo(accessNode.endpoint.ControlAddr(), 0x1112131415161718)
	n.run("bridging and an echo", second)

	accessNode.deaf = true
	check(gw.Learn(n.now, trunk.Membership().Member.ID, mactable.MakeKey(200, eth.MAC{0x52, 0x54, 1, 2, 3, 4})))
	n.run("an update is lost", second/10)
	accessNode.deaf = false
	n.run("the update is repaired, and the guest ages", 5*second)

	stranger, strangerNode := n.host("stranger", ctrlproto.Wish{}, ib.MTU4096)
	n.run("a stranger", second)
	strangerNode.stop(stranger)

	policy.Others = new(ctrlproto.DefaultGrant())
	gw.SetPolicy(n.now, policy, keys)
	twin, twinNode := n.host("twin", ctrlproto.Wish{MAC: wished}, ib.MTU4096)
	narrow, narrowNode := n.host("narrow", ctrlproto.Wish{}, ib.MTU1024)
	n.run("a duplicate MAC and a small MTU", second)
	twinNode.stop(twin)
	narrowNode.stop(narrow)

	accessNode.stop(access)
	trunk.SetBridging(n.now, false)
	n.run("a host leaves", second)
	gw.SetUplink(n.now, false, 9000)
	n.run("the uplink fails", second)
	gw.SetUplink(n.now, true, 9000)
	gw.SetDraining(n.now, true)
	n.run("draining", 2*second)
	gw.SetDraining(n.now, false)
	gw.Stop(n.now)
	n.run("the gateway stops", time.Millisecond)

	printChoices()
}

// printChoices shows which of two equal gateways each host picks. It prints no
// datagrams, because what gateways say to each other is free to grow.
func printChoices() {
	n := &network{quiet: true}
	for _, name := range []string{"left", "right"} {
		gw := n.gateway(name)
		gw.SetUplink(n.now, true, 9000)
		gw.SetPolicy(n.now, ctrlproto.Policy{Others: new(ctrlproto.DefaultGrant())}, keys)
	}
	for i := range 12 {
		_, added := n.host(fmt.Sprint("host", i), ctrlproto.Wish{}, ib.MTU4096)
		n.run("equal gateways", 300*time.Millisecond)
		printGroup(added.name+"'s data", added.Groups().Data)
	}
}

func printGroup(name string, g ib.Group) {
	fact(name+" group", fmt.Sprintf("MGID %x, P_Key %#x, Q_Key %#x, MTU %d", g.MGID[:], uint16(g.PKey), uint32(g.QKey), g.MTU))
}

func (n *network) gateway(name string) *ctrlproto.Gateway {
	added, random := n.add(name)
	gateway := ctrlproto.NewGateway(n.now, ctrlproto.GatewayConfig{
		Network: networkName, Partition: partition, Name: name, Priority: 0x0506, Rand: random,
		Endpoint: added.endpoint, SessionQPN: added.endpoint.Control + 1, MTU: 9000, FabricMTU: ib.MTU2048, MaxMembers: 16, MaxMACs: 64,
		Timers: ctrlproto.Timers{Heartbeat: 250 * time.Millisecond, Refresh: 700 * time.Millisecond, Expiry: 5 * time.Second},
	})
	added.machine = gateway
	return gateway
}

func (n *network) host(name string, wish ctrlproto.Wish, portMTU ib.MTU) (*ctrlproto.Host, *node) {
	added, random := n.add(name)
	host := ctrlproto.NewHost(n.now, ctrlproto.HostConfig{
		Network: networkName, Partition: partition, Host: name, VNIC: "eoib7", Rand: random,
		Endpoint: added.endpoint, PortMTU: portMTU, Wish: wish, Ageing: 2 * time.Second,
	})
	added.machine = host
	return host, added
}
