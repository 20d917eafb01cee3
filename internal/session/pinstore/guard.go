package pinstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

const (
	probeEvery = 250 * time.Millisecond
	// A batch is no request's, so it may take this many times longer.
	batchPatience = 5
	// writeBack is how long other replicas get to renew their pins after an outage.
	writeBack = 30 * time.Second
	// thawAfter is how long they get to notice its end, and to store the pins that they made in it.
	thawAfter = 5 * time.Second
)

// errAway is the answer of a store that has failed and not yet recovered.
var errAway = errors.New("the pin store is away")

// A Store is an [affinity.SharedStore] that fails fast. After one failure no request
// waits for it again until the call that failed succeeds in the background.
type Store struct {
	backend backend
	valkey  *valkeyStore // the backend, if it is that
	name    string
	shared  bool
	timeout time.Duration
	log     *slog.Logger

	groups   groups
	pools    atomic.Pointer[Pools] // nil before Start
	away     atomic.Bool
	failing  sync.Mutex // lets no request learn of an outage before the pools are frozen
	lastOK   atomic.Pointer[time.Time]
	failed   chan call
	life     context.Context
	end      context.CancelFunc
	prober   sync.WaitGroup
	calls    *prometheus.CounterVec
	failures prometheus.Counter
}

func guard(b backend, name string, timeout time.Duration, opts Options) *Store {
	s := &Store{backend: b, name: name, timeout: timeout, log: opts.Log, failed: make(chan call, 1)}
	s.calls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_pin_store_calls_total",
		Help: "Calls to the pin store, by operation: get, put or delete. A batch is one call.",
	}, []string{"operation"})
	s.failures = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "limpet_pin_store_outages_total",
		Help: "Times that the pin store failed or was too slow.",
	})
	opts.Metrics.MustRegister(s.calls, s.failures, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "limpet_pin_store_up",
		Help: "1 while the pin store answers; 0 while traffic goes on from memory and placement.",
	}, func() float64 {
		if s.away.Load() {
			return 0
		}
		return 1
	}))
	s.life, s.end = context.WithCancel(context.Background())
	s.prober.Go(s.probe)
	return s
}

// Name describes the store, without its password.
func (s *Store) Name() string { return s.name }

// Shared reports whether replicas can share the store.
func (s *Store) Shared() bool { return s.shared }

// Up reports whether the store answers.
func (s *Store) Up() bool { return !s.away.Load() }

// Start gives the pools every stored pin, and then what other replicas change. If
// Valkey is away it returns at once, and does that later.
func (s *Store) Start(ctx context.Context, cluster Cluster, pools Pools) error {
	s.pools.Store(&pools)
	if err := s.backend.start(ctx, cluster, pools, s.fail); err != nil {
		return fmt.Errorf("loading pins from %s: %w", s.name, err)
	}
	return nil
}

// Close ends the store's work.
func (s *Store) Close() error {
	s.end()
	s.prober.Wait()
	return s.backend.close()
}

// Get implements [affinity.Store].
func (s *Store) Get(ctx context.Context, pool string, key affinity.Key) (affinity.Pin, bool, error) {
	type answer struct {
		pin   affinity.Pin
		found bool
	}
	a, err := try(ctx, s, "get", 1, func(ctx context.Context) (a answer, err error) {
		a.pin, a.found, err = s.backend.Get(ctx, pool, key)
		return a, err
	})
	return a.pin, a.found, err
}

// Put implements [affinity.Store].
func (s *Store) Put(ctx context.Context, pool string, writes []affinity.Write) ([]affinity.Pin, error) {
	// One caller's end must not end the call of the others. A file groups its writes by itself.
	if len(writes) == 1 && s.shared && ctx.Done() == nil {
		return s.groups.put(pool, writes[0], func(writes []affinity.Write) ([]affinity.Pin, error) {
			return s.put(ctx, pool, writes, 1) // requests wait for it, so it gets no more time than one
		})
	}
	return s.put(ctx, pool, writes, len(writes))
}

func (s *Store) put(ctx context.Context, pool string, writes []affinity.Write, size int) ([]affinity.Pin, error) {
	return try(ctx, s, "put", size, func(ctx context.Context) ([]affinity.Pin, error) {
		return s.backend.Put(ctx, pool, writes)
	})
}

// Delete implements [affinity.Store].
func (s *Store) Delete(ctx context.Context, pool string, pins []affinity.Pin) error {
	_, err := try(ctx, s, "delete", len(pins), func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.backend.Delete(ctx, pool, pins)
	})
	return err
}

func try[T any](ctx context.Context, s *Store, operation string, size int, do func(context.Context) (T, error)) (result T, err error) {
	if s.away.Load() {
		return result, errAway
	}
	do = failOnPanic(do)
	s.calls.WithLabelValues(operation).Inc()
	timeout := s.timeout
	if size > 1 {
		timeout *= batchPatience
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if result, err = do(bounded); err != nil && ctx.Err() == nil {
		// Every call can be repeated, and only the same one shows that the fault is
		// over: a ping succeeds on a full disk, or beside a cluster's dead shard.
		s.fail(err, func(ctx context.Context) error { _, err := do(ctx); return err })
	}
	return result, err
}

func (s *Store) answered() {
	now := time.Now()
	s.lastOK.Store(&now)
}

func (s *Store) fail(err error, again call) {
	s.failing.Lock()
	defer s.failing.Unlock()
	if s.away.Load() {
		return
	}
	if pools := s.pools.Load(); pools != nil && s.shared {
		// Replicas notice a closed connection together, but a silence each in its own time.
		lost := time.Now()
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && s.lastOK.Load() != nil {
			lost = *s.lastOK.Load()
		}
		(*pools).Freeze(lost)
	}
	s.away.Store(true)
	s.failures.Inc()
	s.log.Error("the pin store is away; serving from memory and placement until it returns", "store", s.name, "cause", err)
	s.failed <- again
}

func (s *Store) thaw() {
	s.failing.Lock()
	defer s.failing.Unlock()
	if pools := s.pools.Load(); pools != nil && !s.away.Load() {
		(*pools).Thaw()
	}
}

func (s *Store) probe() {
	var settled <-chan time.Time
	for {
		select {
		case <-s.life.Done():
			return
		case <-settled:
			s.thaw()
		case again := <-s.failed:
			for !s.succeeds(again) {
				select {
				case <-s.life.Done():
					return
				case <-time.After(probeEvery):
				}
			}
			s.reprieve(writeBack)
			s.log.Info("the pin store is back; writing pins back", "store", s.name)
			s.away.Store(false)
			settled = time.After(thawAfter)
		}
	}
}

// reprieve keeps pins from expiring while the renewals of other replicas cannot arrive.
func (s *Store) reprieve(d time.Duration) {
	if pools := s.pools.Load(); pools != nil && s.shared {
		for _, pool := range (*pools).All() {
			pool.Reprieve(d)
		}
	}
}

func (s *Store) succeeds(again call) bool {
	s.reprieve(s.timeout*batchPatience + writeBack) // outlasts this attempt
	ctx, cancel := context.WithTimeout(s.life, s.timeout*batchPatience)
	defer cancel()
	started := time.Now()
	// One that is still too slow for requests would only fail the next of them.
	return again(ctx) == nil && time.Since(started) < s.timeout
}
