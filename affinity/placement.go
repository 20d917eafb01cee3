package affinity

import (
	"encoding/binary"
	"slices"
)

// Placement is the rule that gives a new key its pod.
type Placement uint8

const (
	// Hash is rendezvous hashing: a pure function of the key and the pods'
	// names, the same in every process and release.
	Hash Placement = iota
	// LeastSessions takes the pod with the fewest sessions, and hashes among equals.
	LeastSessions
)

// Balance says how a pool spreads new sessions.
type Balance struct {
	Placement Placement
	// MaxSessions, if positive, closes a pod with that many sessions to new ones.
	MaxSessions int
}

// SetBalance changes how new sessions are spread. It moves none.
func (p *Pool) SetBalance(b Balance) { p.balance.Store(&b) }

// Balance returns what [Pool.SetBalance] was last given.
func (p *Pool) Balance() Balance { return *p.balance.Load() }

// Place returns the member that [Hash] gives the key, or nil if no pod takes
// new sessions, apart from those excepted. It reads and makes no pin.
func (p *Pool) Place(key Key, except ...*Member) *Member {
	v := p.view.Load()
	if m := v.firstChoice(key); !slices.Contains(except, m) {
		return m
	}
	var best candidate
	for _, m := range v.open {
		if !slices.Contains(except, m) {
			best.consider(candidate{member: m, score: score(key, m.ID())})
		}
	}
	return best.member
}

// score must never change: replicas of different releases have to agree. It is
// the SplitMix64 finalizer over the key's first eight bytes and the pod's ID.
func score(key Key, pod PodID) uint64 { return finish(mix(key.folded() ^ pod.folded())) }

// The finalizer has three steps. The first distributes over XOR, so it is taken
// once for each key and pod, and the last keeps a number's leadingBits.
func fold(x uint64) uint64 { return x ^ x>>30 }

func mix(x uint64) uint64 {
	x *= 0xbf58476d1ce4e5b9
	return (x ^ x>>27) * 0x94d049bb133111eb
}

func finish(x uint64) uint64 { return x ^ x>>31 }

const leadingBits = (1<<31 - 1) << 33

func (k Key) folded() uint64    { return fold(binary.BigEndian.Uint64(k[:])) }
func (id PodID) folded() uint64 { return fold(uint64(id)) }

type candidate struct {
	member *Member
	load   int64 // lower wins, before the score counts
	score  uint64
}

// suspectLoad outweighs any number of sessions.
const suspectLoad = 1 << 40

func (c *candidate) consider(next candidate) {
	if c.member == nil || next.load < c.load || next.load == c.load && next.score > c.score {
		*c = next
	}
}

// firstChoice returns the open member with the highest score, or nil. It reads
// nothing but one array, so that a large pool costs little more than a small one.
func (v *view) firstChoice(key Key) *Member {
	if len(v.open) == 0 {
		return nil
	}
	at, folded := 0, key.folded()
	var highest uint64
	for i := 0; ; i++ {
		if i += fallShort(v.openFolded[i:], folded, highest&leadingBits); i == len(v.open) {
			return v.open[at]
		}
		if s := finish(mix(folded ^ v.openFolded[i])); s > highest {
			at, highest = i, s
		}
	}
}

// fallShort counts the pods at the start of the list whose score is certain to be below floor.
// Inlined, its loop takes twice as many instructions.
//
//go:noinline
func fallShort(pods []uint64, key, floor uint64) int {
	for i, pod := range pods {
		if mix(key^pod) >= floor {
			return i
		}
	}
	return len(pods)
}

func (b Balance) full(m *Member) bool { return b.MaxSessions > 0 && m.Sessions() >= b.MaxSessions }

// choose returns the member that a new session gets under b.
func (v *view) choose(key Key, b Balance, failed []*Member, now tick) (*Member, error) {
	if b.Placement == Hash {
		if m := v.firstChoice(key); m != nil && !slices.Contains(failed, m) && !b.full(m) && !m.suspectedAt(now) {
			return m, nil
		}
	}
	var best candidate
	err := ErrNoPod
	for _, m := range v.open {
		if slices.Contains(failed, m) {
			continue
		}
		if b.full(m) {
			err = ErrFull
			continue
		}
		next := candidate{member: m, score: score(key, m.ID())}
		if b.Placement == LeastSessions {
			next.load = int64(m.Sessions())
		}
		if m.suspectedAt(now) {
			next.load += suspectLoad
		}
		best.consider(next)
	}
	if best.member == nil {
		return nil, err
	}
	return best.member, nil
}

// admit chooses a member and counts the session on it. Where the counts decide,
// both happen under one lock, so that a burst cannot overfill a pod.
func (t *table) admit(v *view, k *pick, b Balance, failed []*Member, now tick) (*Member, error) {
	if b != (Balance{}) {
		t.identities.mu.Lock()
		defer t.identities.mu.Unlock()
	}
	m, err := v.choose(k.Key, b, failed, now)
	if err == nil && !k.peeks {
		m.who.sessions[t.kind].Add(1)
	}
	return m, err
}

// next takes the open members in turn, for requests without a key.
func (p *Pool) next(v *view, failed []*Member, now tick) (*Member, error) {
	var suspect *Member
	var turn uint64
	for i := range uint64(2 * len(v.open)) {
		// Spending a turn on a member that is passed over keeps the others even.
		// Concurrent picks take turns too, so a second round visits every member.
		if turn++; i < uint64(len(v.open)) {
			turn = p.turn.Add(1)
		}
		switch m := v.open[turn%uint64(len(v.open))]; {
		case slices.Contains(failed, m):
		case m.suspectedAt(now):
			suspect = m
		default:
			return m, nil
		}
	}
	if suspect == nil {
		return nil, ErrNoPod
	}
	return suspect, nil
}
