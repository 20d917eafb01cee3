package pinstore

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/test/process"
)

// A replica is a store with its pools, as in one process.
type replica struct {
	*Store
	pools *pools.Registry
	log   *logBuffer
	stop  func()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func options() Options {
	return Options{Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()}
}

func start(t *testing.T, spec string) *replica {
	t.Helper()
	return startIn(t, Cluster{}, spec)
}

func startIn(t *testing.T, cluster Cluster, spec string) *replica {
	t.Helper()
	r, opts := &replica{log: &logBuffer{}}, options()
	opts.Log = slog.New(slog.NewTextHandler(r.log, nil))
	var err error
	if r.Store, err = Open(spec, opts); err != nil {
		t.Fatal(err)
	}
	r.stop = sync.OnceFunc(func() { _ = r.Close() })
	t.Cleanup(r.stop)
	r.pools = pools.New(pools.Options{Store: r.Store, Log: opts.Log, Metrics: opts.Metrics})
	if err := r.Start(t.Context(), cluster, r.pools); err != nil {
		t.Fatal(err)
	}
	return r
}

func key(i int) affinity.Key { return affinity.ValueKey(fmt.Appendf(nil, "secret-%d", i)) }

func pods(from, to int) (list []affinity.Pod) {
	for i := from; i < to; i++ {
		list = append(list, affinity.Pod{Name: fmt.Sprintf("default/web-%d", i), State: affinity.Ready})
	}
	return list
}

func podOf(t *testing.T, pool *affinity.Pool, i int) string {
	t.Helper()
	c, err := pool.Pick(t.Context(), affinity.Request{Key: key(i)})
	if err != nil {
		t.Error(err)
		return ""
	}
	return c.Member.Name()
}

var epoch = time.UnixMicro(1_800_000_000_000_000)

func pin(i int, pod string, placed time.Duration) affinity.Pin {
	return affinity.Pin{Key: key(i), Pod: pod, Placed: epoch.Add(placed), Expires: time.Now().Add(time.Hour)}
}

// contract is what every store must do. Each case has a pool of its own.
func contract(t *testing.T, spec string) {
	r := start(t, spec)
	put := func(t *testing.T, w affinity.Write) affinity.Pin {
		t.Helper()
		stands, err := r.Put(t.Context(), t.Name(), []affinity.Write{w})
		if err != nil {
			t.Error(err)
			return affinity.Pin{}
		}
		return stands[0]
	}
	get := func(t *testing.T, i int) affinity.Pin {
		t.Helper()
		stands, found, err := r.Get(t.Context(), t.Name(), key(i))
		if err != nil {
			t.Fatal(err)
		}
		if !found {
			return affinity.Pin{}
		}
		return stands
	}

	t.Run("the first pin stands", func(t *testing.T) {
		put(t, affinity.Write{Pin: pin(1, "a", 1000)})
		if got := put(t, affinity.Write{Pin: pin(1, "b", 2000)}); got.Pod != "a" || get(t, 1).Pod != "a" || get(t, 2).Pod != "" {
			t.Errorf("got %+v", got)
		}
		if _, found, _ := r.Get(t.Context(), "another pool", key(1)); found {
			t.Error("pools share keys")
		}
	})
	t.Run("a renewal only adds", func(t *testing.T) {
		put(t, affinity.Write{Pin: pin(1, "a", 1000)})
		more := pin(1, "a", 2000)
		more.Version, more.Established, more.Expires = 1<<50+1, true, time.Now().Add(5*time.Hour)
		put(t, affinity.Write{Pin: more})
		put(t, affinity.Write{Pin: pin(1, "a", 3000)})
		got := get(t, 1)
		if !got.Placed.Equal(epoch.Add(1000)) || got.Version != more.Version || !got.Established || got.Expires.Sub(more.Expires).Abs() > time.Minute {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("one of many racing moves wins", func(t *testing.T) {
		first := put(t, affinity.Write{Pin: pin(1, "a", 0)})
		got := make([]affinity.Pin, 20)
		var racers sync.WaitGroup
		for i := range got {
			racers.Go(func() {
				got[i] = put(t, affinity.Write{Pin: pin(1, fmt.Sprint("pod ", i), time.Duration(i+1)*time.Microsecond), Replaces: first.Placed})
			})
		}
		racers.Wait()
		for _, stands := range got {
			if stands.Pod == "a" || stands.Pod != got[0].Pod {
				t.Fatalf("got %s and %s", got[0].Pod, stands.Pod)
			}
		}
	})
	t.Run("a late delete spares a newer pin", func(t *testing.T) {
		put(t, affinity.Write{Pin: pin(1, "a", 2000)})
		put(t, affinity.Write{Pin: pin(2, "a", 1000)})
		if err := r.Delete(t.Context(), t.Name(), []affinity.Pin{pin(1, "a", 1000), pin(2, "a", 1000), pin(3, "a", 0)}); err != nil {
			t.Fatal(err)
		}
		if get(t, 1).Pod != "a" || get(t, 2).Pod != "" {
			t.Errorf("got %+v and %+v", get(t, 1), get(t, 2))
		}
	})
	t.Run("marks and origins are kept", func(t *testing.T) {
		want := pin(1, "a pod", 0)
		want.Alias, want.Connected, want.Untold, want.Handshake, want.Life, want.From = true, true, true, true, 7, "default/b"
		put(t, affinity.Write{Pin: want})
		got := get(t, 1)
		if got.Expires = want.Expires; got != want {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("an expired pin is none", func(t *testing.T) {
		brief := pin(1, "a", 0)
		brief.Expires = time.Now().Add(20 * time.Millisecond)
		put(t, affinity.Write{Pin: brief})
		process.Eventually(t, "the pin expires", func() bool { return get(t, 1).Pod == "" })
		if got := put(t, affinity.Write{Pin: pin(1, "b", 0)}); got.Pod != "b" {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("a batch keeps its order", func(t *testing.T) {
		var writes []affinity.Write
		for i := range 300 {
			writes = append(writes, affinity.Write{Pin: pin(i, fmt.Sprint(i), 0)})
		}
		stands, err := r.Put(t.Context(), t.Name(), writes)
		if err != nil || len(stands) != len(writes) {
			t.Fatal(len(stands), err)
		}
		for i, got := range stands {
			if got.Key != key(i) || got.Pod != fmt.Sprint(i) {
				t.Fatalf("at %d: %+v", i, got)
			}
		}
	})
	t.Run("pins outlive a restart and a scale-up", func(t *testing.T) {
		pool, was := r.pools.Pool(t.Name()), make([]string, 100)
		pool.Update(pods(0, 3))
		for i := range was {
			was[i] = podOf(t, pool, i)
		}
		r.stop() // nothing is flushed: a pick has returned only once its pin was stored
		pool = start(t, spec).pools.Pool(t.Name())
		pool.Update(pods(0, 9))
		for i := range was {
			// TryPick cannot reach the store, so the pins must have been loaded.
			if c, err := pool.TryPick(affinity.Request{Key: key(i)}); err != nil || c.Member.Name() != was[i] {
				t.Fatalf("key %d was on %s: %v, %v", i, was[i], c, err)
			}
		}
	})
}
