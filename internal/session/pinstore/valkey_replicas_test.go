//go:build lab && unix

package pinstore

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/valkey-io/valkey-go"
	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// three starts replicas that know of each other.
func three(t *testing.T, list []affinity.Pod) (server *valkey.Server, replicas []*replica, all []*affinity.Pool) {
	server = valkey.Start(t)
	for range 3 {
		r := start(t, "valkey://"+server.Addr+"?"+patient)
		replicas, all = append(replicas, r), append(all, r.run(t, slices.Clone(list)))
	}
	process.Eventually(t, "the replicas have heard of each other", func() bool {
		return !slices.ContainsFunc(replicas, func(r *replica) bool {
			r.valkey.others.mu.Lock()
			defer r.valkey.others.mu.Unlock()
			return len(r.valkey.others.heard) < 3
		})
	})
	return server, replicas, all
}

func sessions(pool *affinity.Pool) (n int) {
	for _, m := range pool.Members() {
		n += m.Sessions()
	}
	return n
}

func TestABurstAtThreeReplicasFillsEachPodExactly(t *testing.T) {
	for name, mode := range map[string]affinity.Mode{"named": affinity.Pinned, "learned": affinity.Opening, "cookie": affinity.Carried} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, _, all := three(t, pods(0, 4))
			for _, pool := range all {
				pool.SetBalance(affinity.Balance{MaxSessions: 5})
			}
			var mu sync.Mutex
			taken := map[string]int{}
			var clients sync.WaitGroup
			for i := range 90 {
				clients.Go(func() {
					pool, r := all[i%3], affinity.Request{Key: key(i), Mode: mode}
					c, err := pool.Pick(t.Context(), r)
					if err != nil {
						if !errors.Is(err, affinity.ErrFull) {
							t.Error(err)
						}
						return
					}
					if mode == affinity.Opening {
						pool.LearnFrom(t.Context(), r, c.Member, key(1000+i))
						pool.Finish(r)
					}
					mu.Lock()
					defer mu.Unlock()
					taken[c.Member.Name()]++
				})
			}
			clients.Wait()
			if got := slices.Collect(maps.Values(taken)); !slices.Equal(got, []int{5, 5, 5, 5}) {
				t.Errorf("got %v", taken)
			}
			for _, pool := range all {
				process.Eventually(t, "each replica counts 20", func() bool { return sessions(pool) == 20 })
			}
		})
	}
}

func TestAnEndedSessionIsNotWrittenBack(t *testing.T) {
	server, _, all := three(t, pods(0, 2))
	r := affinity.Request{Key: key(1)}
	podOf(t, all[0], 1)
	stale, _ := all[0].Lookup(r.Key)
	if !all[1].End(t.Context(), r, nil) {
		t.Fatal("the session was not found")
	}
	for _, pool := range all {
		process.Eventually(t, "it has ended", func() bool { return sessions(pool) == 0 })
	}
	late := start(t, "valkey://"+server.Addr+"?"+patient).pools.Pool("default/web")
	late.Observe(stale) // as if it had missed the end
	late.Resync()
	process.Check(t, late.Flush(t.Context()))
	if late.Stats().Pins != 0 || all[0].End(t.Context(), r, nil) {
		t.Error("the pin came back")
	}
	podOf(t, all[2], 1)
	if next, _ := all[2].Lookup(r.Key); !next.Placed.After(stale.Placed) {
		t.Errorf("%+v follows %+v", next, stale)
	}
}

func TestARoomEndsWithItsLastConnectionAtAnyReplica(t *testing.T) {
	t.Parallel()
	_, replicas, all := three(t, pods(0, 1))
	r := affinity.Request{Key: key(1), Linger: time.Second}
	var holds []*affinity.Hold
	for _, pool := range all[:2] {
		c, err := pool.Pick(t.Context(), r)
		process.Check(t, err)
		holds = append(holds, pool.Hold(r, c.Member, func() { t.Error("a connection was closed") }))
	}
	defer holds[1].Release()
	holds[0].Release()
	closed := time.Now()
	process.Eventually(t, "the room outlives the first connection, on a short lease", func() bool {
		pin, ok := all[2].Lookup(r.Key)
		return time.Since(closed) > 7*time.Second && ok && time.Until(pin.Expires) < time.Minute
	})
	replicas[1].stop() // with its connection open
	process.Eventually(t, "the room ends", func() bool { return sessions(all[0])+sessions(all[2]) == 0 })
}

func TestOldConnectionsCloseAtEveryReplicaBeforeANewOneIsPicked(t *testing.T) {
	_, _, all := three(t, pods(0, 2))
	r := affinity.Request{Key: key(1), CloseFirst: true}
	for _, pool := range all {
		pool.SetEpochs(true)
	}
	old, err := all[0].Pick(t.Context(), r)
	process.Check(t, err)
	var released atomic.Bool
	closing := make(chan struct{})
	hold := all[0].Hold(r, old.Member, func() { close(closing) })

	got := make([]affinity.Choice, 2)
	var clients sync.WaitGroup
	check := func(i int, c affinity.Choice, err error) {
		if got[i] = c; err != nil || !released.Load() {
			t.Errorf("request %d went on before the old connection had closed: %v", i, err)
		}
	}
	clients.Go(func() {
		c, err := all[1].Replay(t.Context(), r, all[1].Member(old.Member.ID()), nil)
		check(0, c, err)
	})
	<-closing
	process.Eventually(t, "the third replica hears of the move", func() bool {
		pin, _ := all[2].Lookup(r.Key)
		return pin.From != ""
	})
	clients.Go(func() {
		c, err := all[2].Pick(t.Context(), r)
		check(1, c, err)
	})
	time.Sleep(200 * time.Millisecond) // a slow client; a request that does not wait returns meanwhile
	released.Store(true)
	hold.Release()
	clients.Wait()
	if a, b := got[0], got[1]; a.State != affinity.SessionMoved || a.Epoch <= old.Epoch || b.Epoch != a.Epoch || b.From != old.Member.Name() {
		t.Errorf("got %+v and %+v after %+v", a, b, old)
	}
}

func TestValuesAreLearnedWhereAnEarlierReleaseLooksWhileOneListens(t *testing.T) {
	server, _, all := three(t, pods(0, 1))
	value := []byte("sid")
	if all[0].KeyOf(value, true) != affinity.ValueKey(value) {
		t.Fatal("replicas of this release were taken for earlier ones")
	}
	earlier, err := client.NewClient(client.ClientOption{InitAddress: []string{server.Addr}, DisableCache: true})
	process.Check(t, err)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer earlier.Close()
	listening.Go(func() {
		_ = earlier.Receive(t.Context(), earlier.B().Subscribe().Channel("limpet:1:changes:0").Build(), func(client.PubSubMessage) {})
	})
	process.Eventually(t, "it is noticed", func() bool { return all[0].KeyOf(value, true) == affinity.LearnedKey(value) })
	if all[0].KeyOf(value, false) != affinity.ValueKey(value) {
		t.Error("a named value left its place")
	}
}

func TestTheScriptMergesAsThePackageDoes(t *testing.T) {
	r := start(t, "valkey://"+valkey.Start(t).Addr+"?"+patient)
	at := rapid.Custom(func(t *rapid.T) time.Time {
		return epoch.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "µs")) * time.Microsecond)
	})
	process.Check(t, flag.Set("rapid.seed", "20261225"))
	pools := 0
	rapid.Check(t, func(rt *rapid.T) {
		pools++
		var want affinity.Pin
		for i := range 4 {
			either := func(name string) bool { return rapid.Bool().Draw(rt, name) }
			w := affinity.Write{Pin: affinity.Pin{
				Key: key(1), Pod: rapid.SampledFrom([]string{"a", "a", "b"}).Draw(rt, "pod"), Placed: at.Draw(rt, "placed"),
				Expires: time.Now().Add(time.Duration(rapid.IntRange(1, 3).Draw(rt, "hours")) * time.Hour), Version: rapid.Uint64Max(2).Draw(rt, "version"),
				Established: either("established"), Alias: either("alias"), Connected: either("connected"), Untold: either("untold"),
				Handshake: either("handshake"), Life: rapid.Uint16Max(2).Draw(rt, "life"), From: rapid.SampledFrom([]string{"", "ns/c"}).Draw(rt, "from"),
			}}
			if either("replaces") {
				w.Replaces = at.Draw(rt, "replaced")
			}
			if want = w.Merge(want); i == 0 {
				want = w.Pin
			}
			stands, err := r.Put(t.Context(), fmt.Sprint(pools), []affinity.Write{w})
			if err != nil {
				rt.Fatal(err)
			}
			got := stands[0]
			if got.Expires.Sub(want.Expires).Abs() < 10*time.Minute {
				got.Expires = want.Expires
			}
			if got != want {
				rt.Fatalf("got %+v, want %+v", got, want)
			}
		}
	})
}
