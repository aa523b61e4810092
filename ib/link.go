package ib

import "fmt"

// MTU is the most payload that one datagram carries, in bytes.
type MTU uint16

// The MTUs that can carry EoIB. InfiniBand also has 256 and 512.
const (
	MTU1024 MTU = 1024
	MTU2048 MTU = 2048
	MTU4096 MTU = 4096
)

// IsUsable reports whether m is one of the MTUs that can carry EoIB.
func (m MTU) IsUsable() bool { return m == MTU1024 || m == MTU2048 || m == MTU4096 }

// MTUFromCode decodes the 1 (256 bytes) to 5 (4096) that verbs and the subnet
// administrator use. Any other code gives 0.
func MTUFromCode(code uint8) MTU {
	if code < 1 || code > 5 {
		return 0
	}
	return 128 << code
}

// Code is the inverse of MTUFromCode.
func (m MTU) Code() uint8 {
	var code uint8
	for ; m > 128; m >>= 1 {
		code++
	}
	return code
}

// SL is a service level, which picks a virtual lane.
type SL uint8

// MaxSL is the highest service level.
const MaxSL SL = 15

// TrafficClass is a field of the GRH. On RoCE v2 it becomes the IP header's DSCP, in
// its upper six bits, and ECN.
type TrafficClass uint8

// Rate is a link rate in the code that path and group records and address
// handles share. Codes are not in order of speed. 0 means the port's own rate.
type Rate uint8

// The rates that groups are created with.
const (
	Rate2500M Rate = 2
	Rate10G   Rate = 3
)

// Group is a multicast group as the subnet administrator records it.
type Group struct {
	MGID MGID
	MLID LID // assigned by the subnet manager, and may differ after it restarts
	PKey PKey
	QKey QKey
	MTU  MTU
	Rate Rate
	SL   SL
}

// Route returns the way to the members of g.
func (g Group) Route() Route {
	return Route{LID: g.MLID, GID: GID(g.MGID), Global: true, SL: g.SL, Rate: g.Rate}
}

// Path is what the subnet administrator says of the way to a port.
type Path struct {
	LID  LID
	SL   SL
	Rate Rate
	MTU  MTU
}

// Route is all that an adapter needs to reach a port or a group.
type Route struct {
	LID    LID
	GID    GID
	Global bool // send a GRH; without one, GID is not used
	SL     SL
	Rate   Rate
}

func (r Route) String() string { return fmt.Sprintf("%s LID %d SL %d", r.GID, r.LID, r.SL) }
