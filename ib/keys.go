package ib

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PKey is a partition key: 15 bits name the partition, and the top bit marks a
// full member.
type PKey uint16

const (
	// DefaultPKey is full membership of the partition that every subnet has.
	DefaultPKey PKey = 0xFFFF
	fullMember  PKey = 0x8000
)

// ParsePKey reads a P_Key. It is always hexadecimal, with or without 0x, as
// sysfs, ip and switches print it.
func ParsePKey(s string) (PKey, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(s)), "0x"), 16, 16)
	if err != nil || PKey(n).Partition() == 0 {
		return 0, fmt.Errorf("%q is not a P_Key: want hex from 0x0001 to 0x7fff, or 0x8001 to 0xffff", s)
	}
	return PKey(n), nil
}

// Partition returns k without its membership bit.
func (k PKey) Partition() PKey { return k &^ fullMember }

// Full returns the key of a full member of k's partition.
func (k PKey) Full() PKey { return k | fullMember }

// IsFull reports whether k is a full member's key.
func (k PKey) IsFull() bool { return k&fullMember != 0 }

// Reaches reports whether ports with these keys can talk: they share a
// partition, and at least one is a full member.
func (k PKey) Reaches(peer PKey) bool {
	return k.Partition() != 0 && k.Partition() == peer.Partition() && (k | peer).IsFull()
}

func (k PKey) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

// MarshalText implements encoding.TextMarshaler.
func (k PKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *PKey) UnmarshalText(text []byte) (err error) {
	*k, err = ParsePKey(string(text))
	return err
}

// PKeyIndex is a position in a port's P_Key table, which is what a QP is given.
type PKeyIndex uint16

// PKeyTable is a port's P_Key table. Unused positions hold partition 0.
type PKeyTable []PKey

// Find returns where t holds the partition of k, preferring full membership.
func (t PKeyTable) Find(k PKey) (PKeyIndex, error) {
	for _, want := range []PKey{k.Full(), k.Partition()} {
		if i := slices.Index(t, want); i >= 0 {
			return PKeyIndex(i), nil
		}
	}
	present := slices.DeleteFunc(slices.Clone(t), func(k PKey) bool { return k.Partition() == 0 })
	return 0, fmt.Errorf("the port is not in partition %s; its P_Keys are %v: pick one with --pkey, or add the port to the partition at the subnet manager", k, present)
}

// QKey is a queue key, which a datagram must share with the QP that receives it.
type QKey uint32

// IsControlled reports whether only a process with CAP_NET_RAW may use k.
func (k QKey) IsControlled() bool { return k>>31 != 0 }
