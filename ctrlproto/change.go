package ctrlproto

import (
	"time"

	"eoib/mactable"
)

type operation uint8

const (
	putMember operation = 1 + iota
	removeMember
	putEntry
	removeEntry
)

// change is one step in a table's history. Readers skip unknown operations.
type change struct {
	operation operation
	member    *mactable.Member  // putMember
	id        mactable.MemberID // removeMember, putEntry
	key       mactable.Key      // putEntry, removeEntry
}

// changeRoom is what an update or a chunk, signed with two keys, has left for changes.
const changeRoom = MaxPacketLen - headerLen - MaxKeys*(keyIDLen+signatureLen) - 14

func (w *wire) change(c *change) {
	number(w, &c.operation, 1)
	w.record(func(w *wire) {
		switch c.operation {
		case putMember:
			w.member(&c.member)
		case removeMember:
			number(w, &c.id, 8)
		case putEntry:
			w.key(&c.key)
			number(w, &c.id, 8)
		case removeEntry:
			w.key(&c.key)
		}
	})
}

// size is the length of c on the wire. A snapshot asks that of every entry, so only
// members, whose length varies, are encoded to find out.
func (c change) size() int {
	const head, id, key = 3, 8, 8
	switch c.operation {
	case removeMember:
		return head + id
	case putEntry:
		return head + key + id
	case removeEntry:
		return head + key
	default:
	}
	var w wire
	w.change(&c)
	return len(w.buf)
}

func (c change) apply(now time.Duration, t *mactable.Table) {
	switch c.operation {
	case putMember:
		t.PutMember(c.member)
	case removeMember:
		t.RemoveMember(c.id)
	case putEntry:
		t.Put(now, c.key, c.id)
	case removeEntry:
		t.Remove(c.key)
	}
}

// describe calls emit with the changes that build t from nothing.
func describe(t *mactable.Table, emit func(change)) {
	for seat := range t.Seats() {
		member := seat.Member()
		emit(change{operation: putMember, member: member})
		for _, key := range seat.Keys() {
			emit(change{operation: putEntry, key: key, id: member.ID})
		}
	}
}
