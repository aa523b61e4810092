package mactable

import (
	"sync/atomic"
	"time"
)

const (
	sightingSets = 1 << 14
	sightingWays = 4 // one cache line
)

type sighting struct {
	key  atomic.Uint64
	seen atomic.Int64
}

// Sightings remembers up to 65,536 keys for a while, and forgets the oldest
// first. A gateway keeps the LAN's MACs in it, where forgetting one only costs a
// flooded frame. Any number of goroutines may use it at once, and none waits.
type Sightings struct {
	seed   uint64
	ageing time.Duration
	sets   *[sightingSets][sightingWays]sighting
}

// NewSightings returns an empty list. See Options.Seed.
func NewSightings(seed uint64, ageing time.Duration) *Sightings {
	return &Sightings{seed, ageing, new([sightingSets][sightingWays]sighting)}
}

// find returns k's sighting, or else the oldest of those that it could replace.
func (s *Sightings) find(k Key) (way *sighting, found bool) {
	set := &s.sets[scatter(uint64(k), s.seed)%sightingSets]
	way = &set[0]
	for i := range set {
		if set[i].key.Load() == uint64(k) {
			return &set[i], true
		}
		if set[i].seen.Load() < way.seen.Load() {
			way = &set[i]
		}
	}
	return way, false
}

// Note records k as seen now.
func (s *Sightings) Note(now time.Duration, k Key) {
	way, found := s.find(k)
	if !found {
		way.key.Store(uint64(k))
	}
	if !found || now-time.Duration(way.seen.Load()) > s.ageing/16 {
		way.seen.Store(int64(now))
	}
}

// Has reports whether k was seen lately.
func (s *Sightings) Has(now time.Duration, k Key) bool {
	way, found := s.find(k)
	return found && now-time.Duration(way.seen.Load()) < s.ageing
}

// Forget removes k.
func (s *Sightings) Forget(k Key) {
	if way, found := s.find(k); found {
		way.key.Store(0)
		way.seen.Store(0)
	}
}
