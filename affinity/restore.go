package affinity

import (
	"iter"
	"math"
	"time"
)

// RestoreAll is [Pool.Restore] for all the pins that a pool has at its start. It is
// several times quicker if they come in the order of their keys. It passes over a
// key that the pool already has.
func (p *Pool) RestoreAll(pins iter.Seq[Pin]) {
	pods := map[string]*identity{}
	defer func() {
		for _, who := range pods {
			p.identities.leave(who)
		}
	}()
	// A shard's pins are gathered first, so that its map is made once, at its full size.
	var gathered [2][]restored // by tableKind
	now := time.Now()
	for pin := range pins {
		who := pods[pin.Pod]
		if who == nil {
			who = p.identities.join(pin.Pod) // so that no sweep takes it before it has a session
			pods[pin.Pod] = who
		}
		t := p.tableOf(pin.Key)
		batch := &gathered[t.kind]
		if len(*batch) > 0 && shardOf((*batch)[0].key) != shardOf(pin.Key) {
			p.restore(t, *batch)
			*batch = (*batch)[:0]
		}
		e := entryOf(&pin, who.id, p.clock.tickAt(pin.Expires, now))
		p.origins.note(pin.Key, e.placed, pin.From)
		*batch = append(*batch, restored{pin.Key, e})
	}
	for kind, t := range p.tables() {
		if batch := gathered[kind]; len(batch) > 0 {
			p.restore(t, batch)
		}
	}
}

type restored struct {
	key Key
	entry
}

func shardOf(key Key) byte { return key[0] / (256 / shardCount) }

func entryOf(pin *Pin, pod PodID, expires tick) entry {
	return entry{
		pod: pod, placed: pin.Placed.UnixMicro(), expires: expires, life: pin.Life,
		flags: shared | established.when(pin.Established) | alias.when(pin.Alias) | connected.when(pin.Connected) |
			untold.when(pin.Untold) | handshake.when(pin.Handshake),
	}
}

// restore inserts entries that belong to one shard.
func (p *Pool) restore(t *table, batch []restored) {
	now := p.clock.now()
	s := t.lock(batch[0].key)
	defer s.mu.Unlock()
	if len(s.entries) == 0 {
		if s.entries = make(map[Key]entry, len(batch)); len(s.ended) == 0 {
			s.nextSweep = math.MaxUint32 // each insert lowers it
		}
	}
	before, sessions := len(s.entries), map[PodID]int64{}
	for _, r := range batch {
		if _, ok := s.entries[r.key]; ok || s.refuses(r.key, r.placed, now) {
			continue
		}
		s.insert(r.key, r.entry)
		if sessions[r.pod]++; r.flags&alias != 0 {
			p.identities.count(r.pod, aliasCount, 1, now)
		}
	}
	t.size.Add(int64(len(s.entries) - before))
	for pod, n := range sessions {
		p.identities.count(pod, t.kind, n, now)
	}
}
