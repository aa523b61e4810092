package mactable

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"eoib/eth"
	"eoib/ib"
)

func key(n int) Key {
	return MakeKey(eth.VLAN(n%3), eth.MAC{2, 0, 0, byte(n / 3 >> 16), byte(n / 3 >> 8), byte(n / 3)})
}

func TestTheTableAgreesWithAMap(t *testing.T) {
	const maxMembers, maxEntries = 12, 400
	type entry struct {
		id    MemberID
		since time.Duration
	}
	r := rand.New(rand.NewPCG(1, 1))
	table, members, model := New(Options{MaxMembers: maxMembers, MaxEntries: maxEntries, Seed: 1}), map[MemberID]bool{}, map[Key]entry{}
	for now := range time.Duration(200_000) {
		id, k := MemberID(r.IntN(16)), key(r.IntN(1000))
		switch old, present := model[k]; {
		case r.IntN(500) == 0:
			table.RemoveMember(id)
			delete(members, id)
			for k, e := range model {
				if e.id == id {
					delete(model, k)
				}
			}
		case r.IntN(50) == 0:
			if fits := members[id] || len(members) < maxMembers; (table.PutMember(&Member{ID: id}) != nil) != fits {
				t.Fatalf("with %d members, PutMember is wrong", len(members))
			} else if fits {
				members[id] = true
			}
		case r.IntN(3) == 0:
			table.Remove(k)
			delete(model, k)
		default:
			if fits := members[id] && (present || len(model) < maxEntries); table.Put(now, k, id) != fits {
				t.Fatalf("with %d entries, Put is wrong", len(model))
			} else if fits && (!present || old.id != id) {
				model[k] = entry{id, now}
			}
		}
		k = key(r.IntN(1000))
		got := table.Lookup(k)
		if want, present := model[k]; present != (got.Seat != nil) || present && (entry{got.Seat.Member().ID, got.Since()} != want || !slices.Contains(got.Seat.Keys(), k) || got.Seat.Number() >= maxMembers) {
			t.Fatalf("%s is wrong", k)
		}
		if gotMembers, gotEntries := table.Size(); gotMembers != len(members) || gotEntries != len(model) {
			t.Fatalf("the size is %d, %d", gotMembers, gotEntries)
		}
	}
}

func TestReadersSeeSteadyEntriesThroughAnyChurn(t *testing.T) {
	table := New(Options{MaxMembers: 2, MaxEntries: 1 << 16, Seed: 1})
	steady := table.PutMember(&Member{ID: 1})
	table.PutMember(&Member{ID: 2})
	for n := range 100 {
		table.Put(0, key(n), 1)
	}
	var done atomic.Bool
	var readers sync.WaitGroup
	readers.Go(func() {
		for n := 0; !done.Load(); n++ {
			if table.Lookup(key(n%100)).Seat != steady || table.Lookup(key(100+n%50_000)).Seat == steady {
				t.Error("a look-up was wrong")
				return
			}
		}
	})
	for n := 100; n < 50_000; n++ {
		table.Put(0, key(n), 2)
		table.Remove(key(100 + n/2))
	}
	done.Store(true)
	readers.Wait()
}

func TestSendersTellSharersOfALIDApart(t *testing.T) {
	table, senders := New(Options{MaxMembers: 3}), NewSenders(1)
	add := func(guid ib.GUID, lid ib.LID, global bool) *Seat {
		seat := table.PutMember(&Member{ID: MemberID(guid), Endpoint: Endpoint{LID: lid, GID: ib.DefaultPrefix.GID(guid), Global: global, Queues: 2, Data: [MaxQueues]ib.QPN{17, 18}}})
		senders.Add(seat)
		return seat
	}
	physical, virtual, gone := add(1, 5, false), add(2, 5, true), add(3, 6, false)
	senders.Remove(gone)
	for from, want := range map[ib.Addr]*Seat{
		{LID: 5, QPN: 18}: physical, {LID: 5, QPN: 19}: nil, {LID: 6, QPN: 17}: nil,
		{LID: 5, QPN: 17, GID: ib.DefaultPrefix.GID(1)}: physical, {LID: 5, QPN: 17, GID: ib.DefaultPrefix.GID(2)}: virtual,
		{LID: 5, QPN: 17, GID: ib.SubnetPrefix(1).GID(2)}: nil,
	} {
		if senders.Find(&from) != want {
			t.Errorf("%v is taken for the wrong member", from)
		}
	}
}

func TestSightingsAgeAndKeepTheRecent(t *testing.T) {
	s := NewSightings(1, time.Minute)
	for n := range 200_000 {
		s.Note(time.Duration(n+1), key(n))
	}
	last := key(199_999)
	if s.Has(time.Second, key(0)) || !s.Has(time.Second, last) || s.Has(2*time.Minute, last) {
		t.Fatal("the oldest is kept, or the latest is not, or it does not age")
	}
	s.Forget(last)
	if s.Has(time.Second, last) {
		t.Fatal("it was not forgotten")
	}
}

// BenchmarkLookup finds random addresses, each as likely as any, and reads the
// member of each, as the forwarding path does.
func BenchmarkLookup(b *testing.B) {
	for _, size := range []int{100, 65536} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			// Keys are computed, as a frame brings its own: a list would compete for the cache.
			nth := func(n int) Key { return Key(2<<40 | uint64(n)*0x9E3779B1%(1<<40)) }
			table := New(Options{MaxMembers: 4096, MaxEntries: size, Seed: rand.Uint64()})
			for n := range size {
				id := MemberID(n % 4096)
				table.PutMember(&Member{ID: id})
				table.Put(0, nth(n), id)
			}
			for random := uint64(1); b.Loop(); random = random*6364136223846793005 + 1 {
				if table.Lookup(nth(int(random>>32*uint64(size)>>32))).Seat.Member() == nil {
					b.Fatal("no member")
				}
			}
		})
	}
}
