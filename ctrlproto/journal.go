package ctrlproto

import (
	"time"

	"eoib/mactable"
)

const (
	// flushEvery is the least time between updates, so that changes share them.
	flushEvery = 50 * time.Millisecond
	// Repairs go out in bursts that a host's control QP can hold.
	repairEvery = 10 * time.Millisecond
	repairBurst = 64
	// A page that is asked for again and again waits twice as long each time, so
	// that one broadcast serves ever more hosts. The wait starts over after holdOffRest.
	firstHoldOff = 25 * time.Millisecond
	maxDoublings = 5
	holdOffRest  = 2 * time.Second
	// snapshotRest is how long nobody must have asked for a snapshot before it is
	// replaced. Replacing one that hosts are collecting would restart them for ever.
	snapshotRest = time.Second
)

// page is the changes of one update or one chunk.
type page struct {
	changes []change
	size    int
	wanted  bool
	resends uint8
	resent  time.Duration
}

type pages []*page

// add appends c to the last page or, if that is full or among the first closed, to a new one.
func (p *pages) add(c change, closed int) {
	size := c.size()
	if len(*p) == closed || (*p)[len(*p)-1].size+size > changeRoom {
		*p = append(*p, &page{resent: longAgo})
	}
	last := (*p)[len(*p)-1]
	last.changes, last.size = append(last.changes, c), last.size+size
}

// resend reports whether the page should be broadcast now, and takes it as done.
func (p *page) resend(now time.Duration, doublings uint8) bool {
	if now-p.resent > holdOffRest {
		p.resends = 0
	}
	if !p.wanted || now-p.resent < firstHoldOff<<p.resends/2 {
		return false
	}
	p.wanted, p.resent, p.resends = false, now, min(p.resends+doublings, maxDoublings+1)
	return true
}

// journal is how a gateway's table reaches its hosts: the log of updates, a frozen
// snapshot, and the repair of both.
type journal struct {
	fullTable
	broadcast func(message)

	log     pages
	oldest  sequence // of log[0]
	sent    int      // pages of log; the rest wait for a flush
	flushed time.Duration

	snapshot      pages
	frozen        sequence
	snapshotAsked time.Duration

	repairAt time.Duration
}

func newJournal(table *mactable.Table, broadcast func(message)) journal {
	return journal{fullTable: newFullTable(table), broadcast: broadcast, oldest: 1, flushed: longAgo, repairAt: never}
}

// record applies c to the table, and returns the update that will carry it.
func (j *journal) record(now time.Duration, c change) sequence {
	j.apply(now, c)
	j.log.add(c, j.sent)
	return j.oldest + sequence(len(j.log)) - 1
}

// latest is the last update that was broadcast.
func (j *journal) latest() sequence { return j.oldest + sequence(j.sent) - 1 }

func (j *journal) flushAt() time.Duration {
	if j.sent == len(j.log) {
		return never
	}
	return j.flushed + flushEvery
}

func (j *journal) deadline() time.Duration { return min(j.flushAt(), j.repairAt) }

func (j *journal) tick(now time.Duration) {
	if now >= j.flushAt() {
		j.flush(now)
	}
	if now >= j.repairAt {
		j.repair(now)
	}
}

func (j *journal) flush(now time.Duration) {
	for j.sent < len(j.log) {
		j.sent++
		j.broadcast(&update{j.latest(), j.log[j.sent-1].changes})
		j.flushed = now
	}
	if excess := len(j.log) - logLen; excess > 0 {
		clear(j.log[:excess])
		j.log, j.sent, j.oldest = j.log[excess:], logLen, j.oldest+sequence(excess)
	}
}

func (j *journal) want(now time.Duration, p *page) {
	p.wanted = true
	if j.repairAt == never {
		j.repairAt = now
	}
}

func (j *journal) wantUpdates(now time.Duration, missing bitmap) {
	for n := range missing.all() {
		if n := sequence(n); n >= j.oldest && n <= j.latest() {
			j.want(now, j.log[n-j.oldest])
		}
	}
}

func (j *journal) wantSnapshot(now time.Duration, have sequence, missing bitmap) {
	behind := j.oldest + sequence(len(j.log)) - 1 - j.frozen
	if j.snapshot == nil || behind > logLen/2 || behind > 0 && now-j.snapshotAsked > snapshotRest {
		j.freeze(now)
	}
	j.snapshotAsked = now
	if have != j.frozen || have == 0 {
		for _, p := range j.snapshot {
			j.want(now, p)
		}
		return
	}
	for n := range missing.all() {
		if n < uint64(len(j.snapshot)) {
			j.want(now, j.snapshot[n])
		}
	}
}

// freeze makes a new snapshot. Even that of an empty table has a chunk.
func (j *journal) freeze(now time.Duration) {
	j.flush(now)
	build := func(t fullTable) {
		j.snapshot = pages{{resent: longAgo}}
		t.describe(func(c change) { j.snapshot.add(c, 0) })
	}
	j.frozen = j.latest()
	build(j.fullTable)
	if len(j.snapshot) > maxChunks {
		build(newFullTable(j.table)) // with nothing marked as taken, hosts reach peers' members over the LAN
	}
}

// repair serves updates first: hosts that forward by their tables wait for those.
func (j *journal) repair(now time.Duration) {
	budget, busy := repairBurst, false
	// Among more hosts a page is missed more often. Backing off faster keeps what
	// each host hears in proportion to the table.
	members, _ := j.table.Size()
	doublings := uint8(min(1+members/1024, 3))
	due := func(p *page) bool {
		busy = busy || p.wanted
		if budget == 0 || !p.resend(now, doublings) {
			return false
		}
		budget--
		return true
	}
	for i, p := range j.log {
		if due(p) {
			j.broadcast(&update{j.oldest + sequence(i), p.changes})
		}
	}
	for i, p := range j.snapshot {
		if due(p) {
			j.broadcast(&chunk{j.frozen, uint16(i), uint16(len(j.snapshot)), p.changes})
		}
	}
	j.repairAt = never
	if busy {
		j.repairAt = now + repairEvery
	}
}
