//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/bench/rig"
)

func init() { rig.Register("pick", pickSuite) }

func pickSuite(b *rig.B) {
	if !b.Wants("pinned", "allocations", "memory") {
		return
	}
	keys := randomKeys(b.Size(1_000_000, 50_000))
	b.Row(rig.Row{
		Name: "pinned", Unit: fmt.Sprintf("ns a lookup among %d", len(keys)), Targets: []rig.Target{rig.AtMost(2, "sync.Map")},
		Contenders: []rig.Contender{
			{Name: "Limpet", Start: func(b *rig.B) rig.Trial { return timeLookups(keys, pinAll(b, keys)) }},
			{Name: "sync.Map", Start: func(b *rig.B) rig.Trial {
				var pins sync.Map
				pod := new(affinity.Pod)
				for _, key := range keys {
					pins.Store(key, pod)
				}
				return timeLookups(keys, func(key affinity.Key) {
					if _, ok := pins.Load(key); !ok {
						b.Fatalf("a key is missing")
					}
				})
			}},
		},
	})
	b.Row(rig.Row{
		Name: "allocations", Unit: "allocations a pick", Cold: true, Repeats: 1, Targets: []rig.Target{rig.AtMost(0)},
		Contenders: []rig.Contender{{Name: "Limpet", Start: func(b *rig.B) rig.Trial {
			pick := pinAll(b, keys)
			return func(time.Duration) rig.Sample {
				return rig.Sample{Value: testing.AllocsPerRun(100_000, func() { pick(keys[rand.IntN(len(keys))]) })}
			}
		}}},
	})
	b.Row(rig.Row{
		Name: "memory", Unit: "bytes a pin", Cold: true, Repeats: 3, Targets: []rig.Target{rig.AtMost(150)},
		Contenders: []rig.Contender{{Name: "Limpet", Start: func(b *rig.B) rig.Trial {
			return func(time.Duration) rig.Sample {
				_, bytes := pinAllWeighed(b, keys)
				return rig.Sample{Value: bytes}
			}
		}}},
	})
}

func randomKeys(n int) []affinity.Key {
	keys := make([]affinity.Key, n)
	for i := range keys {
		keys[i] = affinity.RandomKey()
	}
	return keys
}

// pinAll returns a pick that follows a pin.
func pinAll(b *rig.B, keys []affinity.Key) func(affinity.Key) {
	pods := make([]affinity.Pod, 100)
	for i := range pods {
		pods[i] = affinity.Pod{Name: fmt.Sprint("default/pod-", i), State: affinity.Ready}
	}
	pool := affinity.NewPool("default/app", affinity.Options{MaxPins: 2 * len(keys)})
	pool.Update(pods)
	pick := func(key affinity.Key) affinity.Reason {
		choice, err := pool.Pick(context.Background(), affinity.Request{Key: key})
		b.Check(err)
		return choice.Reason
	}
	for _, key := range keys {
		pick(key)
	}
	return func(key affinity.Key) {
		if reason := pick(key); reason != affinity.ReasonPinned {
			b.Fatalf("a pinned key got its pod for another reason: %v", reason)
		}
	}
}

// pinAllWeighed is pinAll, with the bytes that each pin took.
func pinAllWeighed(b *rig.B, keys []affinity.Key) (pick func(affinity.Key), bytes float64) {
	before := liveHeap()
	pick = pinAll(b, keys)
	bytes = (liveHeap() - before) / float64(len(keys))
	runtime.KeepAlive(keys)
	return pick, bytes
}

// timeLookups takes keys in a random order, so that no cache flatters the table.
func timeLookups(keys []affinity.Key, lookUp func(affinity.Key)) rig.Trial {
	keys = slices.Clone(keys)
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	var left []affinity.Key // a trial goes on where the last ended
	return func(d time.Duration) rig.Sample {
		runtime.GC()
		n, start := 0, time.Now()
		for time.Since(start) < d/2 {
			if len(left) == 0 {
				left = keys
			}
			step := min(len(left), 10_000)
			for _, key := range left[:step] {
				lookUp(key)
			}
			left, n = left[step:], n+step
		}
		return rig.Sample{Value: float64(time.Since(start)) / float64(n)}
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
