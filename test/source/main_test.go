//go:build lab

package source

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestCluster(t *testing.T) {
	c := cluster.Start(t)
	run := func(t *testing.T, name string, test func(*testing.T, *cluster.Cluster)) {
		t.Run(name, func(t *testing.T) { test(t, c.For(t)) })
	}
	run(t, "first batch and trimming", testTrimming)
	run(t, "version", testVersion)
	run(t, "secrets", testSecrets)
	run(t, "loading", testLoading)
	run(t, "one namespace", testOneNamespace)
	run(t, "status", testStatus)
	run(t, "rival replicas", testRivals)
	run(t, "publish service", testPublishService)
	run(t, "events", testEvents)
	run(t, "doctor", testDoctor)
	t.Run("those that mostly wait", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *cluster.Cluster){
			"custom resources": testCustomResources, "no right to list": testNoList, "no right to watch": testNoWatch,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, c.For(t))
			})
		}
	})
	run(t, "outage", testOutage)
}

// A follower runs a source, and keeps what it has been given.
type follower struct {
	t      *testing.T
	log    logBuffer
	source *source.Source

	mu      sync.Mutex
	set     objects.Set
	batches []batch
}

type batch struct {
	objects.Batch
	// Complete says that the source had called the Secrets loaded before this was taken.
	Complete bool
}

// follow asks for the Secrets after the first batch.
func follow(t *testing.T, config *rest.Config, options source.Options, secrets ...finding.Ref) *follower {
	t.Helper()
	f := &follower{t: t}
	options.Log = f.log.logger()
	s, err := source.New(config, options)
	process.Check(t, err)
	f.source = s
	background(t, func(ctx context.Context) {
		if err := s.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	background(t, func(ctx context.Context) {
		var loaded <-chan struct{}
		for complete := false; ; {
			justLoaded := false
			select {
			case <-ctx.Done():
				return
			case <-s.Changed():
			case <-loaded:
				loaded, complete, justLoaded = nil, true, true
			}
			next, ok := s.Take()
			f.mu.Lock()
			if ok && len(f.batches) == 0 {
				loaded = s.Want(secrets)
			} else if !ok && justLoaded {
				next, ok = f.batches[len(f.batches)-1].Batch, true
				next.Changes = nil
			}
			for _, change := range next.Changes {
				f.set.Apply(change)
			}
			if ok {
				f.batches = append(f.batches, batch{next, complete})
			}
			f.mu.Unlock()
		}
	})
	f.until("the first batch", func() bool { return len(f.batches) > 0 })
	return f
}

func background(t *testing.T, run func(context.Context)) {
	var done sync.WaitGroup
	done.Go(func() { run(t.Context()) })
	t.Cleanup(done.Wait)
}

// until calls done with the lock held.
func (f *follower) until(what string, done func() bool) {
	f.t.Helper()
	process.Eventually(f.t, what, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return done()
	})
}

func (f *follower) history() []batch {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.batches)
}

// changesOf returns every change to an object so far.
func (f *follower) changesOf(ref finding.Ref) (changes []objects.Change) {
	for _, batch := range f.history() {
		for _, change := range batch.Changes {
			if change.Ref == ref {
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// await waits for an object that satisfies ok, if that is given.
func await[T objects.Object](f *follower, kind objects.Kind[T], namespace, name string, ok func(T) bool) (object T) {
	f.t.Helper()
	f.until(kind.Ref(namespace, name).String(), func() (found bool) {
		object, found = kind.Get(&f.set, namespace, name)
		return found && (ok == nil || ok(object))
	})
	return object
}

func awaitGone[T objects.Object](f *follower, kind objects.Kind[T], namespace, name string) {
	f.t.Helper()
	f.until(kind.Ref(namespace, name).String()+" to go", func() bool {
		_, found := kind.Get(&f.set, namespace, name)
		return !found
	})
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func rule(verbs, group, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources)}
}
