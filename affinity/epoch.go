package affinity

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

// SessionState says what a session is to the pod that a pick chose.
type SessionState string

// The states of a session.
const (
	SessionNew   SessionState = "new"   // this is its first request
	SessionHeld  SessionState = "held"  // the pod has had it before
	SessionMoved SessionState = "moved" // this is its first request since it left another pod
)

const (
	// An epoch is a pin's time, counted from 2020 so that it has at most 15 digits.
	epochStart = 1_577_836_800_000_000
	// originLasts is how long after a move the old pod's name is kept at least.
	originLasts = time.Minute
)

// SetEpochs says whether picks fill in [Choice.State], [Choice.Epoch] and [Choice.From].
func (p *Pool) SetEpochs(on bool) { p.epochs.Store(on) }

// lifeOf returns what tells this life of the pod from others in a pin, or zero
// in a pool that has no use for that.
func (p *Pool) lifeOf(m *Member) uint16 {
	if !p.epochs.Load() {
		return 0
	}
	pod := m.Pod()
	sum := xxhash.Sum64String(pod.UID)
	if pod.UID == "" && len(pod.Endpoints) > 0 {
		addr := pod.Endpoints[0].Addr.As16()
		sum = xxhash.Sum64(addr[:])
	}
	return max(uint16(sum), 1)
}

func (p *Pool) mustArrive(k *pick) bool { return k.CloseFirst && k.unclosed || p.epochs.Load() }

// arrive completes a choice before it is handed out: it waits for a moved
// session's old connections, and says what the session is to its pod.
func (p *Pool) arrive(ctx context.Context, k *pick) step {
	epochs, c := p.epochs.Load(), &k.choice
	if c.Reason == ReasonBalanced || c.Reason == ReasonUnpinned {
		return done
	}
	state := SessionHeld
	switch c.Reason {
	case ReasonPlaced:
		state = SessionNew
	case ReasonMoved:
		state = SessionMoved
	}
	key, m := k.sessionKey(), c.Member
	for life := p.lifeOf(m); ctx.Err() == nil; {
		now := p.clock.now()
		s := p.tableOf(key).lock(key)
		e, ok := s.live(key, now)
		closing := k.CloseFirst && e.flags&unclosed != 0
		replaced := epochs && e.life != 0 && e.life != life && !p.lags(e)
		// A container's restart shows only as a time in which its pod was not ready.
		restarted := replaced || epochs && e.placed < m.who.stopped.Load()
		tells := epochs && e.flags&untold != 0
		switch {
		case !ok && k.Mode == Carried: // the table is full
			e.placed = c.Ticket.Placed
			s.mu.Unlock()
		case !ok, e.pod != m.ID(), e.flags&pending != 0:
			s.mu.Unlock()
			return again
		case !k.mayBlock && (closing || s.table.stored && (restarted || tells)):
			s.mu.Unlock()
			return awaitStore
		case closing:
			s.mu.Unlock()
			p.awaitClosed(ctx, key, e.placed)
			k.CloseFirst = false // one wait is enough
			continue
		case restarted:
			from := p.origins.of(key, e.placed)
			if replaced && (!tells || from == "") {
				from = m.Name()
			}
			m.who.sessions[s.table.kind].Add(1)
			if _, ours := p.moveEntry(ctx, s, key, e, m, p.view.Load(), from, now); ours && replaced {
				state = SessionMoved
			}
			p.settle(ctx) // so that no replica tells the pod the old epoch after this one has told it the new
			continue
		case tells:
			if state = SessionNew; p.origins.of(key, e.placed) != "" {
				state = SessionMoved
			}
			p.unlockTold(ctx, s, key, e)
		case e.life == 0 && epochs:
			e.life = life
			s.markDirty(key, &e)
			s.entries[key] = e
			s.mu.Unlock()
		default:
			s.mu.Unlock()
		}
		if epochs {
			if k.Mode == Carried {
				e.placed = max(e.placed, c.Ticket.Placed)
				c.Ticket.Placed = e.placed
			}
			c.State, c.Epoch, c.From = state, e.placed-epochStart, p.origins.of(key, e.placed)
		}
		return done
	}
	return again
}

// lags reports whether the entry may name a life of its pod that this replica has yet to hear of.
func (p *Pool) lags(e entry) bool {
	_, version := p.identities.describe(e.pod, 0, 0)
	return version > max(p.view.Load().version, p.confirmed.Load()) && age(e.placed) < maxUnversionedLag
}

// unlockTold releases the shard, and has every replica note that the pod knows of the session.
func (p *Pool) unlockTold(ctx context.Context, s *shard, key Key, e entry) {
	e.flags &^= untold
	s.entries[key] = e
	if s.mu.Unlock(); s.table.stores(e) {
		_ = p.write(context.WithoutCancel(ctx), []Write{p.renewal(key, e)}) // or else a flush will
		p.settle(ctx)
	}
}

// origins are the pods that sessions have lately left. An entry has no room for one.
type origins struct {
	mu     sync.RWMutex
	byKey  map[Key]origin
	rested tick // no sweep before this
}

type origin struct {
	pod    string
	placed int64 // that of the move
}

func (o *origins) note(key Key, placed int64, pod string) {
	if pod == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byKey == nil {
		o.byKey = map[Key]origin{}
	}
	o.byKey[key] = origin{pod, placed}
}

func (o *origins) of(key Key, placed int64) string {
	if !isMove(placed) {
		return ""
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	if from := o.byKey[key]; from.placed == placed {
		return from.pod
	}
	return ""
}

// sweepOrigins keeps those of recent moves, and of sessions that have yet to reach their new pod.
func (p *Pool) sweepOrigins(now tick) {
	o := &p.origins
	var stale map[Key]origin
	if o.mu.Lock(); now >= o.rested {
		stale, o.rested = maps.Clone(o.byKey), now.add(originLasts)
	}
	o.mu.Unlock()
	maps.DeleteFunc(stale, func(key Key, from origin) bool {
		e, ok := p.lookup(key)
		return ok && (e.flags&untold != 0 || age(from.placed) < originLasts)
	})
	if len(stale) == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := map[Key]origin{} // a map keeps its peak size
	for key, from := range o.byKey {
		if stale[key] != from {
			kept[key] = from
		}
	}
	o.byKey = kept
}
