package reconcile

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/internal/source/files"
	"limpet.dev/limpet/test/process"
)

// A fakeSource gives what the test puts in it. Like a cluster, it has the engine wait for each newly named Secret.
type fakeSource struct {
	wake chan struct{}

	mu     sync.Mutex
	next   *objects.Batch
	wanted map[finding.Ref]bool
	loaded chan struct{}
}

func (s *fakeSource) Run(ctx context.Context) error { <-ctx.Done(); return nil }
func (s *fakeSource) Changed() <-chan struct{}      { return s.wake }

func (s *fakeSource) Take() (objects.Batch, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.next
	if s.next = nil; next == nil {
		return objects.Batch{}, false
	}
	return *next, true
}

func (s *fakeSource) Want(used []finding.Ref) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loaded = nil
	for _, ref := range used {
		if !s.wanted[ref] {
			s.wanted[ref], s.loaded = true, make(chan struct{})
		}
	}
	return s.loaded
}

func (s *fakeSource) put(batch objects.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = &batch
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func newEngine(apply func(*snapshot.Snapshot)) *Engine {
	log, metrics := slog.New(slog.DiscardHandler), prometheus.NewRegistry()
	return New(&fakeSource{wake: make(chan struct{}, 1), wanted: map[finding.Ref]bool{}}, Options{
		Pools: pools.New(pools.Options{Log: log, Metrics: metrics}), Log: log, Metrics: metrics,
		Apply: func(s *snapshot.Snapshot) []finding.Finding { apply(s); return nil },
	})
}

func (e *Engine) compileWith(opts compile.Options) {
	e.opts.Compile, e.compiler = opts, compile.NewIncremental(opts)
}

func (e *Engine) fake() *fakeSource { return e.source.(*fakeSource) }

// consume has an engine that is not running deal with a batch, without a pause.
func (e *Engine) consume(batch objects.Batch) {
	e.fake().put(batch)
	e.take()
	e.queue.since, e.queue.restUntil = time.Time{}, time.Time{}
	e.step(context.Background())
}

// start runs the engine in a synctest bubble.
func (e *Engine) start(t *testing.T) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := e.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

// send gives a running engine changes, and lets it do all that takes no time.
func (e *Engine) send(changes ...objects.Change) {
	e.fake().put(batchOf(changes...))
	synctest.Wait()
}

// load answers what the engine has asked for.
func (e *Engine) load(changes ...objects.Change) {
	e.send(changes...)
	close(e.fake().loaded)
	synctest.Wait()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func parse(t *testing.T, manifests string) []objects.Change {
	t.Helper()
	batch, err := files.Load([]string{"-"}, strings.NewReader(manifests))
	process.Check(t, err)
	if len(batch.Findings) > 0 {
		t.Fatal(batch.Findings)
	}
	for i := range batch.Changes {
		batch.Changes[i].Origin = objects.Origin{} // as in a cluster
	}
	return batch.Changes
}
