package cluster

import (
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// gather is how long a change that needs a compile waits for others like it.
const gather = 20 * time.Millisecond

// maxLoading is how long a replica that serves waits for a Secret or ConfigMap, with every
// change of routes held up, before it goes on as if that were missing.
const maxLoading = 5 * time.Second

// An inbox holds what the watches have seen and the consumer has not: at most one
// change for each object.
//
// Changes to pods and slices swap one pool, and go out at once, even during a compile.
// The rest make the consumer compile, so they gather, and take a third of a core.
// While the consumer waits for Secrets or ConfigMaps they are held back, or a stream of
// them, each naming another Secret, could keep it from ever having all that it needs.
type inbox struct {
	wake chan struct{}

	mu       sync.Mutex
	urgent   map[finding.Ref]objects.Object
	other    map[finding.Ref]objects.Object
	fetched  map[finding.Ref]objects.Object
	waiting  time.Time // since when other, fetched or findings has had news
	version  uint64
	findings map[string]finding.Finding // by what they are about
	unsynced map[string]bool            // kinds that the first batch waits for
	loading  map[finding.Ref]bool       // what was asked for, and has no answer
	fatal    error
	health   health

	started     bool
	sentVersion uint64
	complete    bool      // the consumer has all that it has asked for
	askedAt     time.Time // when complete ceased to hold
	serving     bool      // it has had all, at some time
	restUntil   time.Time // before which the consumer gets no more to compile
}

func newInbox(log *slog.Logger) *inbox {
	return &inbox{
		wake: make(chan struct{}, 1), health: health{log: log}, complete: true,
		urgent: map[finding.Ref]objects.Object{}, other: map[finding.Ref]objects.Object{}, fetched: map[finding.Ref]objects.Object{},
		findings: map[string]finding.Finding{}, unsynced: map[string]bool{}, loading: map[finding.Ref]bool{},
	}
}

// update runs change under the lock, which add, load, report and touch need.
func (in *inbox) update(change func()) {
	in.mu.Lock()
	change()
	in.mu.Unlock()
	signal(in.wake)
}

func (in *inbox) add(ref finding.Ref, o objects.Object) {
	if objects.OfPods(ref.Kind) {
		in.urgent[ref] = o
		return
	}
	in.other[ref] = o
	in.touch()
}

// load notes that the consumer has asked for an object.
func (in *inbox) load(ref finding.Ref, now time.Time) {
	if in.complete {
		in.complete, in.askedAt = false, now
	}
	in.loading[ref] = true
}

// report sets the finding about a subject; the zero finding clears it.
func (in *inbox) report(subject string, f finding.Finding) {
	if in.findings[subject] == f {
		return
	}
	if in.findings[subject] = f; f == (finding.Finding{}) {
		delete(in.findings, subject)
	}
	in.touch()
}

func (in *inbox) touch() {
	if in.waiting.IsZero() {
		in.waiting = time.Now()
	}
}

// A delivery is a batch to hand over now, or else how long to wait for one.
type delivery struct {
	batch    *objects.Batch
	compiles bool
	wait     time.Duration // zero: until woken
}

func (in *inbox) take(now time.Time) (delivery, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fatal != nil || len(in.unsynced) > 0 {
		return delivery{}, in.fatal
	}

	var d delivery
	urgent := in.hasUrgent()
	switch {
	case !in.complete:
		if in.serving {
			d.wait = in.askedAt.Add(maxLoading).Sub(now)
		}
		d.compiles = len(in.loading) == 0 || in.serving && d.wait <= 0
	case !in.waiting.IsZero():
		// A Service's change goes with its slice's, if it can, and not after it.
		if d.wait = in.restUntil.Sub(now); !urgent {
			d.wait = max(d.wait, in.waiting.Add(gather).Sub(now))
		}
		d.compiles = d.wait <= 0
	}
	if d.compiles = d.compiles || !in.started; !d.compiles && !urgent {
		return d, nil
	}

	d.batch = &objects.Batch{Version: in.version, Findings: finding.Sort(slices.Collect(maps.Values(in.findings)))}
	if d.compiles {
		d.batch.Changes, d.batch.Meanwhile = drain(d.batch.Changes, &in.fetched), in.meanwhile
		if in.complete {
			d.batch.Changes = drain(d.batch.Changes, &in.other)
		}
		if len(in.other) == 0 {
			in.waiting = time.Time{}
		}
		in.complete = true
		clear(in.loading)
	}
	d.batch.Changes = drain(d.batch.Changes, &in.urgent)
	d.batch.Complete = in.complete
	in.started, in.sentVersion = true, in.version
	return d, nil
}

func (in *inbox) hasUrgent() bool { return len(in.urgent) > 0 || in.version != in.sentVersion }

// meanwhile is [objects.Batch.Meanwhile].
func (in *inbox) meanwhile(done <-chan struct{}) iter.Seq[objects.Batch] {
	return func(yield func(objects.Batch) bool) {
		for {
			select {
			case <-done:
				return
			case <-in.wake:
			}
			if batch, ok := in.takeUrgent(); ok && !yield(batch) {
				return
			}
		}
	}
}

func (in *inbox) takeUrgent() (objects.Batch, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.hasUrgent() {
		return objects.Batch{}, false
	}
	in.sentVersion = in.version
	return objects.Batch{Changes: drain(nil, &in.urgent), Version: in.version}, true
}

// rest leaves the cores to traffic after a compile that took so long.
func (in *inbox) rest(now time.Time, took time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.restUntil = now.Add(min(2*took, time.Second))
}

// drain starts a new map, because one that was large stays slow to walk.
func drain(changes []objects.Change, pending *map[finding.Ref]objects.Object) []objects.Change {
	for ref, o := range *pending {
		changes = append(changes, objects.Change{Ref: ref, Object: o})
	}
	*pending = map[finding.Ref]objects.Object{}
	return changes
}
