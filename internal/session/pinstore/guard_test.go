package pinstore

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/pools"
)

// A hangingBackend keeps nothing, and answers no read while it is down.
type hangingBackend struct {
	affinity.Store
	down atomic.Bool
}

func (*hangingBackend) start(context.Context, Cluster, Pools, func(error, call)) error { return nil }
func (*hangingBackend) close() error                                                   { return nil }

func (b *hangingBackend) Get(ctx context.Context, _ string, _ affinity.Key) (affinity.Pin, bool, error) {
	if b.down.Load() {
		<-ctx.Done()
	}
	return affinity.Pin{}, false, ctx.Err()
}

func TestPinsOutlastTheOutageOfASharedStore(t *testing.T) {
	for _, shared := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			backend, opts := &hangingBackend{}, options()
			store := guard(backend, "test", 20*time.Second, opts) // one attempt takes longer than writeBack
			store.shared = shared
			defer store.Close()
			registry := pools.New(pools.Options{Store: store, Log: opts.Log, Metrics: opts.Metrics})
			if err := store.Start(t.Context(), Cluster{}, registry); err != nil {
				t.Fatal(err)
			}
			pool := registry.Pool("default/web")
			pool.Observe(affinity.Pin{Key: key(1), Pod: "default/web-0", Expires: time.Now().Add(25 * time.Second)})
			expect := func(want bool, when string) {
				t.Helper()
				if _, ok := pool.Lookup(key(1)); ok != want {
					t.Fatalf("shared %t, %s: pinned %t, want %t", shared, when, ok, want)
				}
			}

			backend.down.Store(true)
			if _, _, err := store.Get(t.Context(), "default/web", key(2)); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
			for range 60 {
				time.Sleep(10 * time.Second)
				expect(shared, "in the outage")
			}
			for backend.down.Store(false); !store.Up(); {
				time.Sleep(time.Second)
			}
			time.Sleep(writeBack - 2*time.Second)
			expect(shared, "while replicas write back")
			time.Sleep(3 * time.Second)
			expect(false, "after that")
		})
	}
}
