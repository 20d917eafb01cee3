package tunnel

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// maxOpening bounds the handshakes under way for one pod.
	maxOpening = 32
	// A pod keeps up to maxIdle unused tunnels for idleTime, and the last one for good.
	maxIdle  = 64
	idleTime = 90 * time.Second
)

// A pool is one pod's unused tunnels, and the dials that wait for one.
type pool struct {
	client *Client
	pod    Pod
	life   context.Context
	end    context.CancelCauseFunc

	mu      sync.Mutex
	idle    []idleLink // the most recently used last
	waiters []chan opened
	opening int
}

type idleLink struct {
	*link
	expiry *time.Timer
}

type opened struct {
	link *link
	used bool
	err  error
}

func (s *pool) open(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, errTimeout)
	defer cancel()
	l, err := s.client.upgrader.open(ctx, s.pod)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(s.client.life, func() { l.kill(errRetired) })
	context.AfterFunc(l.life, func() {
		stop()
		// A tunnel leads to one sandbox, and a refusal may mean that it has gone.
		if errors.Is(context.Cause(l.life), errRefused) {
			s.dropIdle()
		}
	})
	l.pool = s
	l.start(s.client.pingPeriod)
	return l, nil
}

// take returns an idle tunnel, or else the first to be opened or freed.
func (s *pool) take(ctx context.Context) (l *link, used bool, err error) {
	s.mu.Lock()
	s.prune()
	if last := len(s.idle) - 1; last >= 0 {
		l = s.remove(last)
		s.refill()
		s.mu.Unlock()
		return l, true, nil
	}
	waiter := make(chan opened, 1)
	s.waiters = append(s.waiters, waiter)
	s.refill()
	s.mu.Unlock()

	select {
	case got := <-waiter:
		return got.link, got.used, got.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.waiters, waiter); i >= 0 {
		s.waiters = slices.Delete(s.waiters, i, i+1)
	} else if got := <-waiter; got.link != nil {
		s.put(got)
	}
	return nil, false, context.Cause(ctx)
}

// refill opens a tunnel for each waiter, and one to spare.
func (s *pool) refill() {
	for s.opening < min(len(s.waiters)+1-len(s.idle), maxOpening) {
		s.opening++
		go func() { _ = s.supply(s.life) }() // ends with the pool
	}
}

// supply opens a tunnel that s.opening already counts. A failure is that of every waiter.
func (s *pool) supply(ctx context.Context) error {
	l, err := s.open(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opening--
	if err != nil {
		for _, waiter := range s.waiters {
			waiter <- opened{err: err}
		}
		s.waiters = nil
		return err
	}
	if s.put(opened{link: l}); len(s.waiters) > 0 {
		s.refill()
	}
	return nil
}

func (s *pool) keep(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(opened{link: l, used: true})
}

func (s *pool) put(o opened) {
	switch l := o.link; {
	case len(s.waiters) > 0:
		s.waiters[0] <- o
		s.waiters = slices.Delete(s.waiters, 0, 1)
	case s.life.Err() != nil || len(s.idle) >= maxIdle:
		l.retire(errRetired)
	default:
		s.idle = append(s.idle, idleLink{l, time.AfterFunc(idleTime, func() { s.expire(l) })})
	}
}

// withdraw takes a link back, unless it has been given out again.
func (s *pool) withdraw(l *link) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.index(l)
	return i >= 0 && s.remove(i) == l
}

func (s *pool) expire(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	switch i := s.index(l); {
	case i < 0:
	case len(s.idle) == 1:
		s.idle[i].expiry.Reset(idleTime)
	default:
		s.remove(i).retire(errRetired)
	}
}

func (s *pool) dropIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.idle) > 0 {
		s.remove(0).retire(errRetired)
	}
}

// prune removes the tunnels that have died or been retired while idle.
func (s *pool) prune() {
	for i := len(s.idle) - 1; i >= 0; i-- {
		if !s.idle[i].usable() {
			s.remove(i)
		}
	}
}

func (s *pool) index(l *link) int {
	return slices.IndexFunc(s.idle, func(e idleLink) bool { return e.link == l })
}

func (s *pool) remove(i int) *link {
	e := s.idle[i]
	e.expiry.Stop()
	s.idle = slices.Delete(s.idle, i, i+1)
	return e.link
}
