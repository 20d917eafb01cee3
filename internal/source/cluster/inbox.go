package cluster

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// An inbox holds what the watches have seen and the consumer has not: at most one
// change for each object.
type inbox struct {
	wake  chan struct{}
	fatal chan error

	mu       sync.Mutex
	changes  map[finding.Ref]objects.Object
	version  uint64
	findings map[string]finding.Finding // by what they are about
	news     bool                       // since the last batch
	started  bool                       // the first has been taken
	unsynced map[string]bool            // kinds that it waits for
	loading  map[finding.Ref]bool       // what was last asked for, and has no answer
	loaded   chan struct{}              // closed when loading becomes empty
	health   health
}

func newInbox(log *slog.Logger) *inbox {
	return &inbox{
		wake: make(chan struct{}, 1), fatal: make(chan error, 1), loaded: make(chan struct{}), health: health{log: log}, news: true,
		changes: map[finding.Ref]objects.Object{}, findings: map[string]finding.Finding{},
		unsynced: map[string]bool{}, loading: map[finding.Ref]bool{},
	}
}

// update runs change under the lock, which add, answered and report need.
func (in *inbox) update(change func()) {
	in.mu.Lock()
	change()
	in.mu.Unlock()
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

func (in *inbox) add(ref finding.Ref, o objects.Object) { in.changes[ref], in.news = o, true }

// answered ends the wait for a Secret or ConfigMap.
func (in *inbox) answered(ref finding.Ref) {
	if in.loading[ref] {
		if delete(in.loading, ref); len(in.loading) == 0 {
			close(in.loaded)
		}
	}
}

// report sets the finding about a subject; the zero finding clears it.
func (in *inbox) report(subject string, f finding.Finding) {
	if in.findings[subject] == f {
		return
	}
	if in.findings[subject], in.news = f, true; f == (finding.Finding{}) {
		delete(in.findings, subject)
	}
}

// fail ends [Source.Run].
func (in *inbox) fail(err error) {
	select {
	case in.fatal <- err:
	default:
	}
}

func (in *inbox) take() (objects.Batch, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.news || len(in.unsynced) > 0 {
		return objects.Batch{}, false
	}
	batch := objects.Batch{Version: in.version, Findings: finding.Sort(slices.Collect(maps.Values(in.findings)))}
	for ref, o := range in.changes {
		batch.Changes = append(batch.Changes, objects.Change{Ref: ref, Object: o})
	}
	// A map that was once large stays slow to walk.
	in.changes, in.news, in.started = map[finding.Ref]objects.Object{}, false, true
	return batch, true
}
