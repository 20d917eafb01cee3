// Package journal keeps the moves of sessions and the losses of pods, with their causes.
//
// Every replica holds the whole journal in memory, as it does the pins, and exchanges
// records with the store in the background. docs/journal.md describes the format.
package journal

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/affinity"
)

// Defaults for the zero values of [Options].
const (
	DefaultAge  = 7 * 24 * time.Hour
	DefaultSize = 100_000
)

// MaxSize is the largest [Options.Size]. A query visits every move.
const MaxSize = 1_000_000

const (
	takeEvery   = 250 * time.Millisecond
	syncEvery   = 500 * time.Millisecond
	expireEvery = time.Minute
	// lastSync bounds the writing of what is left when the process ends.
	lastSync = 2 * time.Second
)

// Options configure a [Journal].
type Options struct {
	// Replica is this process's name.
	Replica string
	// Age is how long a move is kept, and Size how many are.
	Age  time.Duration
	Size int
	// Store, if set, keeps the journal beyond this process.
	Store Store
	// Member, if set, returns a pool's present member, or nil.
	Member func(pool string, id affinity.PodID) *affinity.Member
	// Explain, if set, says why the pod with that UID has stopped serving, as it had by that time.
	Explain func(ctx context.Context, uid string, by time.Time) (Evidence, bool)
	// OnLoss, if set, is told once of each pod that this replica saw stop serving sessions. It must not block.
	OnLoss func(Loss)
	Log    *slog.Logger
}

// A Journal is safe for concurrent use. Neither a query nor the store can delay [Journal.Record].
type Journal struct {
	opts    Options
	run     uint64 // tells this process from others with its name
	started int64  // Unix microseconds, as are all times that it holds
	queue   queue
	stopped chan struct{} // has a value when a pod has stopped, and its cause should be asked for

	mu       sync.RWMutex
	pools    map[string]*history
	moves    int     // in all pools
	watching []*loss // this replica's, until their cause is settled and told
	grown    bool    // since the last trim
	unsaved  map[*history]bool
	doomed   []uint64 // places to remove from the store

	syncing    sync.Mutex
	generation string
	read       uint64 // the last place
	complaints rate.Sometimes
}

// New returns an empty journal.
func New(opts Options) *Journal {
	opts.Age, opts.Size = cmp.Or(opts.Age, DefaultAge), cmp.Or(opts.Size, DefaultSize)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	if opts.Member == nil {
		opts.Member = func(string, affinity.PodID) *affinity.Member { return nil }
	}
	return &Journal{
		opts: opts, run: rand.Uint64(), started: time.Now().UnixMicro(), pools: map[string]*history{}, unsaved: map[*history]bool{},
		stopped: make(chan struct{}, 1), complaints: rate.Sometimes{Interval: time.Minute},
	}
}

// Run keeps the journal until ctx ends, and then writes what is left.
func (j *Journal) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	every := func(interval time.Duration, sooner <-chan struct{}, task func()) {
		tasks.Go(func() {
			for tick := time.Tick(interval); ; {
				select {
				case <-tick:
					task()
				case <-sooner:
					task()
				case <-ctx.Done():
					return
				}
			}
		})
	}
	// Each has its own goroutine, so that a slow store or API server lets no queue overflow.
	every(takeEvery, nil, j.take)
	every(takeEvery, j.stopped, func() { j.take(); j.settle(ctx, time.Now()) })
	every(syncEvery, nil, func() { j.Sync(ctx) })
	every(expireEvery, nil, func() { j.expire(time.Now()) })
	tasks.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSync)
	defer cancel()
	j.Sync(last)
}

func (j *Journal) history(pool string) *history {
	h := j.pools[pool]
	if h == nil {
		h = &history{pool: pool, tallies: map[series]*tally{}, losses: map[affinity.PodID][]*loss{}}
		j.pools[pool] = h
	}
	return h
}

// changed notes that the history has something that the store lacks.
func (j *Journal) changed(h *history) {
	if j.opts.Store != nil {
		j.unsaved[h] = true
	}
}

// discard has records removed from the store. Zero is no place.
func (j *Journal) discard(places ...uint64) {
	for _, place := range places {
		if place != 0 {
			j.doomed = append(j.doomed, place)
		}
	}
}
