package affinity

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// A pool reports these only after [Pool.Remember]. Neither is the move of a live session.
const (
	CauseExpired Cause = "expired" // the key's pin had run out, and the key was placed on another pod
	CauseDropped Cause = "dropped" // Pool.DropPin
)

const expirySlots = 1 << 17

// Expiries remembers the pods of pins that have run out, for any number of pools, in 2 MiB from
// its first use. A key has one slot, and may lose it to a later key. The zero value is ready for use.
type Expiries struct {
	slots atomic.Pointer[[expirySlots]expiry]
}

// An expiry needs no lock: check is the key's tag XOR pod, so a half-written one matches no key.
// The lowest bit of check says that the pin was established.
type expiry struct{ check, pod atomic.Uint64 }

// poolExpiries is one pool's use of an [Expiries].
type poolExpiries struct {
	*Expiries
	salt uint64
}

// Remember makes the pool report [CauseExpired] and [CauseDropped]. Call it before the pool is used.
func (p *Pool) Remember(in *Expiries) {
	p.identities.expiries = poolExpiries{in, xxhash.Sum64String(p.name)}
}

func (x poolExpiries) slot(key Key) (_ *expiry, tag uint64) {
	if x.Expiries == nil || x.slots.Load() == nil {
		return nil, 0
	}
	return &x.slots.Load()[(binary.BigEndian.Uint64(key[:])^x.salt)%expirySlots], binary.BigEndian.Uint64(key[8:]) ^ x.salt
}

func (e *expiry) podOf(tag uint64) PodID {
	if pod := e.pod.Load(); (e.check.Load()^pod^tag)&^1 == 0 {
		return PodID(pod)
	}
	return 0
}

// note lets no key that was used only once take the slot of an established one.
func (x poolExpiries) note(key Key, e entry) {
	if x.Expiries == nil || key.isOfTicket() || e.flags&alias != 0 {
		return
	}
	if x.slots.Load() == nil {
		x.slots.CompareAndSwap(nil, new([expirySlots]expiry))
	}
	slot, tag := x.slot(key)
	check := (tag ^ uint64(e.pod)) &^ 1
	if e.flags&established != 0 {
		check |= 1
	} else if slot.check.Load()&1 != 0 && slot.podOf(tag) == 0 {
		return
	}
	slot.pod.Store(uint64(e.pod))
	slot.check.Store(check)
}

// take returns the pod that the key last had, or zero, and forgets it.
func (x poolExpiries) take(key Key) (pod PodID) {
	if slot, tag := x.slot(key); slot != nil {
		if pod = slot.podOf(tag); pod != 0 {
			slot.check.Store(0)
			slot.pod.Store(0)
		}
	}
	return pod
}

// expire removes an entry that has run out.
func (s *shard) expire(key Key, e entry, now tick) {
	s.table.identities.expiries.note(key, e)
	s.remove(key, e, now)
}

// placed is told of each first placement that this replica has made.
func (p *Pool) placed(key Key, m *Member) {
	if from := p.identities.expiries.take(key); from != 0 && from != m.ID() {
		p.report(key, from, m.Name(), CauseExpired)
	}
}
