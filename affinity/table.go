package affinity

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

type tableKind uint8

const (
	pinTable    tableKind = iota
	ticketTable           // the ticket decides: losing an entry moves nothing
	aliasCount            // no table, but the count of the pins that have the flag alias
)

// An entry is a pin in memory. It has no pointer, so the collector skips the table.
type entry struct {
	pod     PodID
	placed  int64 // Unix microseconds; orders the pins of one key
	expires tick
	flags   flags
	life    uint16 // see Pool.lifeOf
}

type flags uint16

const (
	established flags = 1 << iota // used more than once, so never evicted
	pending                       // the store has yet to answer; see shard.flights
	dirty                         // listed in shard.dirty
	unsaved                       // decided while the store was away
	shared                        // a ticket that the store has too; pins always are
	defended                      // see Pool.defend; until the store has answered
	counted                       // scratch mark of trimProbation
	alias                         // see Pin.Alias
	connected                     // see Pin.Connected
	untold                        // see Pin.Untold
	handshake                     // see Pin.Handshake
	unclosed                      // connections to an earlier pod may still be open, at any replica
)

func (f flags) when(set bool) flags {
	if set {
		return f
	}
	return 0
}

const shardCount = 64

// A table maps keys to entries. It refuses new keys at its limit, unless it can
// evict one that was used only once.
type table struct {
	kind       tableKind
	identities *identityTable
	limit      atomic.Int64
	stored     bool
	shared     bool // the store is a SharedStore

	// The array and each shard are made on first use: most pools have few pins or none.
	shards   atomic.Pointer[[shardCount]atomic.Pointer[shard]]
	reprieve atomic.Uint32 // a tick, before which nothing expires
	size     atomic.Int64
	evicted  atomic.Uint64
	hasDirty atomic.Bool
}

// A shard's methods need its lock.
type shard struct {
	mu        sync.Mutex
	table     *table
	entries   map[Key]entry
	holds     map[Key]*Hold
	closing   map[Key]int // holds that a move has closed, until they are released
	flights   map[Key]*flight
	probation []Key // keys used once, oldest first, among some that no longer are
	newcomers int   // entries that are not established
	dirty     []Key
	evicted   []Pin // to delete from the store
	ended     map[Key]tombstone
	dirtyEnds bool // some tombstone may be dirty
	nextSweep tick
	rested    tick // no sweep before this
}

// lock returns the key's shard, locked.
func (t *table) lock(key Key) *shard {
	if t.shards.Load() == nil {
		t.shards.CompareAndSwap(nil, new([shardCount]atomic.Pointer[shard]))
	}
	// By the leading bits, so that pins that are restored in order fill one shard at a time, within the CPU's cache.
	slot := &t.shards.Load()[key[0]/(256/shardCount)]
	if slot.Load() == nil {
		slot.CompareAndSwap(nil, &shard{table: t})
	}
	s := slot.Load()
	s.mu.Lock()
	return s
}

// unlocked yields each shard that has been made.
func (t *table) unlocked() iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		shards := t.shards.Load()
		for i := 0; shards != nil && i < shardCount; i++ {
			if s := shards[i].Load(); s != nil && !yield(s) {
				return
			}
		}
	}
}

// all yields each shard, locked while the loop's body runs.
func (t *table) all() iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		for s := range t.unlocked() {
			s.mu.Lock()
			more := yield(s)
			if s.mu.Unlock(); !more {
				return
			}
		}
	}
}

// live returns the key's entry, unless it has expired.
func (s *shard) live(key Key, now tick) (entry, bool) {
	e, ok := s.entries[key]
	if ok && s.expired(key, e, now) {
		s.expire(key, e, now)
		return entry{}, false
	}
	return e, ok
}

func (s *shard) expired(key Key, e entry, now tick) bool {
	return e.expires <= now && (tick(s.table.reprieve.Load()) <= now || s.table.kind == ticketTable && e.flags&shared == 0) && e.flags&pending == 0 && s.holds[key] == nil
}

// insert adds an entry that the table's size and its pod's sessions already count.
// It returns the entry as stored.
func (s *shard) insert(key Key, e entry) entry {
	if s.entries == nil {
		s.entries = map[Key]entry{}
	}
	if _, ok := s.ended[key]; ok && s.table.shared || s.closing[key] > 0 {
		e.flags |= unclosed
	}
	s.entries[key] = e
	s.nextSweep = min(s.nextSweep, e.expires)
	s.trimDirty()
	if e.flags&established == 0 {
		s.newcomers++
		s.probation = append(s.probation, key)
		s.trimProbation()
	}
	return e
}

func (s *shard) remove(key Key, e entry, now tick) {
	delete(s.entries, key)
	if e.flags&established == 0 {
		s.newcomers--
	}
	s.table.size.Add(-1)
	s.count(e, -1, now)
}

// count changes the sessions of the entry's pod.
func (s *shard) count(e entry, delta int64, now tick) {
	if s.table.identities.count(e.pod, s.table.kind, delta, now); e.flags&alias != 0 {
		s.table.identities.count(e.pod, aliasCount, delta, now)
	}
}

// setAlias changes that flag of an entry that is counted. The caller stores the entry.
func (s *shard) setAlias(e *entry, on bool, now tick) {
	if on == (e.flags&alias != 0) {
		return
	}
	delta := int64(-1)
	if e.flags ^= alias; on {
		delta = 1
	}
	s.table.identities.count(e.pod, aliasCount, delta, now)
}

// repoint gives an entry another pod. The caller stores the entry.
func (s *shard) repoint(e *entry, pod PodID, placed int64, now tick) {
	if e.pod != pod {
		s.count(*e, -1, now)
		if e.pod, e.life = pod, 0; s.table.shared {
			e.flags |= unclosed
		}
		s.count(*e, 1, now)
	}
	e.placed = placed
}

func (s *shard) establish(e *entry) {
	if e.flags&established == 0 {
		e.flags |= established
		s.newcomers--
	}
}

// touch records a use of an entry that exists.
func (s *shard) touch(key Key, e entry, timeout time.Duration, now tick) {
	if e.flags&established != 0 && e.expires >= now.add(timeout) {
		return
	}
	s.establish(&e)
	s.table.extend(&e, timeout, now)
	s.markDirty(key, &e)
	s.entries[key] = e
}

// share has a ticket kept in the store from its next touch on. The caller stores the entry.
func (t *table) share(e *entry) {
	if !t.stores(*e) {
		e.flags, e.expires = e.flags|shared, 0
	}
}

// timeout returns how long the entry lives after a use with those settings of [Request].
func (e entry) timeout(timeout, linger time.Duration) time.Duration {
	if linger > 0 && e.flags&connected != 0 {
		return linger
	}
	return timeout
}

// lingerSlack spaces out the renewals of a session that ends with its last connection.
const lingerSlack = 5 * time.Second

// stores reports whether the entry is kept in the store too.
func (t *table) stores(e entry) bool { return t.stored && (t.kind == pinTable || e.flags&shared != 0) }

// extend gives a stored entry a tenth more than its timeout, so that a busy key
// is written ten times per timeout rather than on each request.
func (t *table) extend(e *entry, timeout time.Duration, now tick) {
	expires := now.add(timeout)
	if t.stores(*e) {
		slack := timeout / 10
		if e.flags&connected != 0 {
			slack = max(slack, min(timeout, lingerSlack))
		}
		expires = expires.add(slack)
	}
	e.expires = max(e.expires, expires)
}

func (s *shard) markDirty(key Key, e *entry) {
	if s.table.stores(*e) && e.flags&dirty == 0 {
		e.flags |= dirty
		s.dirty = append(s.dirty, key)
		s.table.hasDirty.Store(true)
	}
}

// trimDirty drops the keys of entries that have gone, which pile up while the store is away.
func (s *shard) trimDirty() {
	if len(s.dirty) <= 2*len(s.entries)+16 {
		return
	}
	s.dirty = s.dirty[:0]
	for key, e := range s.entries {
		if e.flags&dirty != 0 {
			s.dirty = append(s.dirty, key)
		}
	}
}

func (t *table) sweep(now tick) {
	for s := range t.all() {
		s.renewHeld(now)
		s.sweep(now)
	}
}

// sweptPerSecond spaces out a shard's sweeps, which visit every entry.
const sweptPerSecond = 2000

func (s *shard) sweep(now tick) {
	if now < s.nextSweep || now < s.rested {
		return
	}
	before := len(s.entries)
	s.nextSweep = math.MaxUint32
	for key, e := range s.entries {
		if s.expired(key, e, now) {
			s.expire(key, e, now)
		} else {
			s.nextSweep = min(s.nextSweep, e.expires)
		}
	}
	s.sweepEnds(now)
	s.rested = now + 1 + tick(time.Duration(len(s.entries))*time.Second/sweptPerSecond/tickLength)
	if len(s.entries) < before/4 { // a map keeps its peak size
		smaller := make(map[Key]entry, len(s.entries))
		for key, e := range s.entries {
			smaller[key] = e
		}
		s.entries = smaller
	}
	s.trimProbation()
}
