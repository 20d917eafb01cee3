package affinity

import (
	"context"
	"sync"
	"sync/atomic"
)

// A SharedStore is a [Store] that also coordinates the replicas that share it.
//
// Its Put takes pins without a pod, which end the session that was placed then.
// For [EndLasts] it answers every write of that session with such a pin.
type SharedStore interface {
	Store
	// Shared reports whether the store is shared. If not, the rest is unused.
	Shared() bool
	// Turn returns once no other replica has the pool's turn, and the pool has been
	// handed every change made before. After a short time it returns regardless.
	Turn(ctx context.Context, pool string) (leave func())
	// Settle returns once every replica has been handed the changes made so far, with
	// those of the keys that are [Pool.Closing] at one. After a short time it returns regardless.
	Settle(ctx context.Context, pool string, keys []Key) (closing []Key)
	// Replicas says what the store knows of the other replicas.
	Replicas() Replicas
}

// Replicas is what a [SharedStore] knows of the other replicas.
type Replicas struct {
	// NeedLearnedKeys is set while one of them finds a learned value only under its [LearnedKey].
	NeedLearnedKeys bool
	// Silent is set while one has lost the store, and may still hold connections.
	Silent bool
}

// rounds lets requests that arrive together share one exchange with the other
// replicas. A request never joins a round that began before it arrived.
type rounds struct {
	running chan struct{} // holds a value during a round
	mu      sync.Mutex
	next    *round
}

type round struct {
	begun   chan struct{}
	members atomic.Int64
	end     func()
	// keys are those that the members ask about, and closing is the answer.
	keys, closing []Key
}

// join returns once the next round has begun. It ends when all its members have left.
func (q *rounds) join(begin func(*round), keys ...Key) *round {
	q.mu.Lock()
	leads := q.next == nil
	if leads {
		q.next = &round{begun: make(chan struct{})}
	}
	r := q.next
	r.members.Add(1)
	r.keys = append(r.keys, keys...)
	q.mu.Unlock()
	if leads {
		q.running <- struct{}{}
		q.mu.Lock()
		q.next = nil
		q.mu.Unlock()
		begin(r)
		close(r.begun)
	}
	<-r.begun
	return r
}

func (q *rounds) leave(r *round) {
	if r.members.Add(-1) > 0 {
		return
	}
	if r.end != nil {
		r.end()
	}
	<-q.running
}

// takeTurn makes the pool's counts those of all replicas, until leave is called.
func (p *Pool) takeTurn(ctx context.Context) (leave func()) {
	r := p.turns.join(func(r *round) { r.end = p.shared.Turn(context.WithoutCancel(ctx), p.name) })
	return func() { p.turns.leave(r) }
}

// settle is [SharedStore.Settle]. The answer may hold the keys of other requests too.
func (p *Pool) settle(ctx context.Context, keys ...Key) (closing []Key) {
	if p.shared == nil {
		return nil
	}
	r := p.settling.join(func(r *round) { r.closing = p.shared.Settle(context.WithoutCancel(ctx), p.name, r.keys) }, keys...)
	defer p.settling.leave(r)
	return r.closing
}
