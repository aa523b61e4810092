package mcast

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Generation changes whenever a gateway has had to join its groups again, so that the SA
// may have forgotten those of other ports too. Zero means that the gateway cannot tell.
type Generation uint32

// pace is how often a Keeper asks the SA. Each pause is cut short by up to a third.
type pace struct {
	verify     time.Duration
	maxBackoff time.Duration
}

// Groups are rejoined within 5 s of the SA's return. A request whose last try has just been
// lost costs 1.5 s and then maxBackoff. A gateway's hosts need 1.25 s more to hear of it,
// and then newsSpread.
var (
	hostPace    = pace{verify: 3500 * time.Millisecond, maxBackoff: 3 * time.Second}
	gatewayPace = pace{verify: 2 * time.Second, maxBackoff: time.Second}
)

const (
	// newsSpread keeps the hosts that hear of a new generation from asking in step.
	newsSpread = 500 * time.Millisecond
	// restPeriod replaces pace.verify while a gateway verifies for this port. 4,096 vNICs
	// that start together then ask about 150 times a second, and later 60.
	restPeriod = 4 * time.Minute
)

func jitter(pause time.Duration) time.Duration { return pause - rand.N(pause/3) }

// VerifyForHosts makes k a gateway's Keeper, which verifies more often and has a
// Generation. Call it before Run.
func (k *Keeper) VerifyForHosts() { k.forHosts, k.pace = true, gatewayPace }

// Generation returns what a gateway tells its hosts. It is zero until the SA has
// confirmed a membership.
func (k *Keeper) Generation() Generation {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.verifies {
		return 0
	}
	return k.generation
}

// nextGeneration needs k.mu. A random number also differs from that of any other gateway.
func (k *Keeper) nextGeneration() {
	if k.forHosts {
		k.generation = Generation(rand.Uint32() | 1)
		k.changed.raise()
	}
}

// Follow gives a host's Keeper the latest generation of its gateway, and says whether the
// gateway is heard now. While it is, and has a generation, the Keeper rests.
func (k *Keeper) Follow(generation Generation, heard bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	relies := heard && generation != 0
	isNews := generation != 0 && k.followed != 0 && generation != k.followed
	if isNews || relies != k.relies {
		for _, e := range k.wanted {
			pause := jitter(k.pace.verify)
			if isNews {
				pause = rand.N(newsSpread)
			}
			e.askWithin(pause)
		}
	}
	k.followed, k.relies = cmp.Or(generation, k.followed), relies
}

// Resting reports whether the Keeper leaves all its groups to a gateway's verification.
func (k *Keeper) Resting() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.relies && !slices.ContainsFunc(k.wanted, func(e *entry) bool { return !e.resting })
}

// askWithin brings the group's next request forward, and never puts it off. So news that
// comes during a request is followed by another. It needs the Keeper's lock.
func (e *entry) askWithin(pause time.Duration) {
	if due := time.Now().Add(pause); e.due.IsZero() || due.Before(e.due) {
		e.due, e.resting = due, pause > hostPace.verify
		e.timer.Reset(pause)
	}
}
