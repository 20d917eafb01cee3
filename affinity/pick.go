package affinity

import (
	"context"
	"time"
)

const (
	// catchUp is how long a request waits for a lagging replica to hear of its pod.
	catchUp = 10 * time.Second
	// recheck is how soon a waiting request sees that its session was moved by another.
	recheck = 100 * time.Millisecond
)

// A pick is one request on its way to a choice.
type pick struct {
	Request
	choice        Choice // once a step is done without an error. It is too large to return through each call.
	mayBlock      bool
	asked         bool // the store has been asked for a pin that memory lacks
	peersAnswered bool // all of them, when they were asked instead
	hasTurn       bool // see Pool.takeTurn
	peeks         bool // see Pool.Peek. It changes nothing, and choice.Ticket says where the session is.
	unclosed      bool // the chosen session may have that flag
	// A replay takes the session off the pod leaves, and may name the member that it goes to.
	leaves PodID
	to     *Member
	// awaited is the member of the step awaitReady, and refusing one that takes no connections.
	awaited, refusing *Member
}

// A step is what a pick must wait for before it tries again.
type step uint8

const (
	done step = iota
	again
	awaitStore
	awaitTurn
	awaitPod
	awaitReady
	awaitView
)

// TryPick is [Pool.Pick] for callers that must not block. Where Pick would wait
// for a pod or the store, it changes nothing and returns [ErrWouldBlock].
func (p *Pool) TryPick(r Request) (Choice, error) {
	var k pick
	k.Request = r
	switch next, err := p.decide(context.Background(), &k); {
	case next == done && err != nil:
		return Choice{}, err
	case next != done, p.mustArrive(&k) && p.arrive(context.Background(), &k) != done:
		return Choice{}, ErrWouldBlock
	}
	return k.choice, nil
}

func (k *pick) choose(m *Member, reason Reason) (step, error) {
	k.choice.Member, k.choice.Reason = m, reason
	return done, nil
}

// Pick returns the pod for a request, and counts as a use of its session.
// Concurrent first requests for one key get one pod. A pick that follows a pin
// allocates nothing and does not reach the store.
func (p *Pool) Pick(ctx context.Context, r Request) (Choice, error) {
	return p.pick(ctx, &pick{Request: r, mayBlock: true})
}

func (p *Pool) pick(ctx context.Context, k *pick) (Choice, error) {
	var since time.Time
	for {
		changed := p.Changed()
		next, err := p.decide(ctx, k)
		if next == awaitTurn {
			next, err = p.decideInTurn(ctx, k)
		}
		if next == done && err != nil {
			return Choice{}, err
		}
		if next == done && p.mustArrive(k) {
			next = p.arrive(ctx, k)
		}
		if next == done {
			return k.choice, nil
		}
		if err := ctx.Err(); err != nil {
			return Choice{}, err
		}
		if next == again {
			continue
		}
		if next == awaitReady && !p.accepts(ctx, k.awaited) {
			k.refusing = k.awaited
			continue
		}
		if since.IsZero() {
			// The place is kept between rechecks, so that no newcomer can take it.
			defer p.waiting.Add(-1)
			if !p.queue() {
				return Choice{}, ErrBusy
			}
			since = time.Now()
		}
		left := catchUp - time.Since(since)
		switch {
		case next == awaitReady:
			left = recheck // the grace ends by the pod's time, not the request's
		case next == awaitPod:
			if left = k.Wait - time.Since(since); left <= 0 {
				k.Wait = 0
				continue
			}
		case left <= 0:
			return Choice{}, ErrBehind
		}
		if err := wait(ctx, changed, min(left, recheck)); err != nil {
			return Choice{}, err
		}
	}
}

func (p *Pool) decideInTurn(ctx context.Context, k *pick) (step, error) {
	defer p.takeTurn(ctx)()
	k.hasTurn = true
	defer func() { k.hasTurn = false }()
	return p.decide(ctx, k)
}

// mustBlock reports whether placing the key would make a request wait that must not.
func (k *pick) mustBlock(s *shard, key Key) bool {
	return !k.mayBlock && (s.table.stored || k.CloseFirst && (s.holds[key] != nil || s.closing[key] > 0))
}

// causeOf returns why a session leaves that pod, which cannot serve for the given cause.
func (k *pick) causeOf(pod PodID, cause Cause) Cause {
	if pod == k.leaves {
		return CauseReplay
	}
	return cause
}

// Await waits up to d for the pool's next update, as one of the requests that
// [Options.MaxWaiting] bounds. It is for a caller that waits to dial a pod again.
func (p *Pool) Await(ctx context.Context, d time.Duration) error {
	defer p.waiting.Add(-1)
	if !p.queue() {
		return ErrBusy
	}
	return wait(ctx, p.Changed(), d)
}

// queue counts one more waiting request, and reports whether it is within the bound.
func (p *Pool) queue() bool { return p.waiting.Add(1) <= int64(p.opts.MaxWaiting) }

func wait(ctx context.Context, changed <-chan struct{}, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-changed:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p *Pool) tables() [2]*table { return [...]*table{&p.pins, &p.tickets} }

func (p *Pool) tableOf(key Key) *table {
	if key.isOfTicket() {
		return &p.tickets
	}
	return &p.pins
}

func (p *Pool) decide(ctx context.Context, k *pick) (next step, err error) {
	if k.Timeout == 0 {
		k.Timeout = DefaultTimeout
	}
	now := p.clock.now()
	switch {
	case k.Mode == Carried:
		next, err = p.decideTicket(ctx, k, now)
	case k.hasSession():
		next, err = p.decidePin(ctx, k, now)
	case k.Mode == Opening && p.Limited():
		next, err = p.reservePlace(ctx, k, ReasonBalanced, now)
	case k.to != nil:
		return k.choose(k.to, ReasonBalanced)
	case k.peeks && len(p.view.Load().open) == 0:
		return done, ErrNoPod
	case k.peeks:
		return k.choose(nil, ReasonBalanced)
	default:
		k.choice.Reason = ReasonBalanced
		k.choice.Member, err = p.next(p.view.Load(), k.Failed, now)
		return done, err
	}
	if c := &k.choice; next == done && err == nil && !k.peeks {
		if c.Member.used(now); k.Mode == Carried || c.Reason == ReasonUnpinned {
			c.Member.usedWithoutPin.advance(now)
		}
		k.unclosed = k.unclosed || c.Reason == ReasonMoved
	}
	return next, err
}

func (p *Pool) report(key Key, from PodID, to string, cause Cause) {
	if p.opts.OnMove != nil {
		p.opts.OnMove(Move{Pool: p.name, Key: key, FromID: from, From: p.identities.name(from), To: to, Cause: cause})
	}
}
