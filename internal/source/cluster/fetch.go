package cluster

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	readersPerKind = 8
	// pollEvery is for an account that may get objects of a kind, but not watch them.
	pollEvery = 30 * time.Second
	// maxFailures, some five seconds of them, is how often the API server may fail on one
	// object, as on one that it cannot decrypt, before nothing waits for that any longer.
	maxFailures = 8
)

// A fetcher keeps the objects of one kind that the consumer asks for, and no others. One
// watch of metadata says which have changed, and each of those is then fetched, so
// thousands cost no more connections than one. The inbox's lock guards it.
type fetcher struct {
	client *client
	scope  scope
	inbox  *inbox
	queue  workqueue.TypedDelayingInterface[finding.Ref]

	needed  chan struct{} // closed when the first is asked for
	once    sync.Once
	wanted  map[finding.Ref]*wantedObject
	polling bool
	hasRead bool // some object, so the API server does not fail on all
}

type wantedObject struct {
	object  objects.Object // nil if there is none
	version string
	// refusals and failures count the answers 403 and 500 since it was last read.
	refusals, failures int
}

func newFetcher(c *client, s scope, in *inbox) *fetcher {
	return &fetcher{
		client: c, scope: s, inbox: in, queue: workqueue.NewTypedDelayingQueue[finding.Ref](),
		needed: make(chan struct{}), wanted: map[finding.Ref]*wantedObject{},
	}
}

func (f *fetcher) run(ctx context.Context) {
	var readers sync.WaitGroup
	defer readers.Wait()
	defer f.queue.ShutDown()
	select {
	case <-ctx.Done():
		return
	case <-f.needed: // until then, Limpet needs no right to the kind
	}
	for range readersPerKind {
		readers.Go(func() {
			for ref, closed := f.queue.Get(); !closed; ref, closed = f.queue.Get() {
				f.fetch(ctx, ref)
				f.queue.Done(ref)
			}
		})
	}
	follower{client: f.client, scope: f.scope, sink: f}.run(ctx)
}

// want makes those of refs that have its kind the objects that are kept. It needs the lock.
func (f *fetcher) want(refs []finding.Ref) {
	wanted := make(map[finding.Ref]*wantedObject, len(f.wanted))
	for _, ref := range refs {
		if ref.Kind != f.scope.name {
			continue
		}
		if wanted[ref] = f.wanted[ref]; wanted[ref] == nil {
			wanted[ref] = &wantedObject{}
			f.once.Do(func() { close(f.needed) })
			f.inbox.loading[ref] = true
			f.queue.Add(ref)
		}
	}
	for ref, w := range f.wanted {
		if wanted[ref] == nil {
			f.settle(ref, w, nil)
			f.inbox.report(ref.String(), finding.Finding{})
			f.inbox.health.note(ref.String(), nil)
		}
	}
	f.wanted = wanted
}

func (f *fetcher) fetch(ctx context.Context, ref finding.Ref) {
	object, err := f.client.get(ctx, f.scope.namespace, ref)
	f.inbox.update(func() {
		w := f.wanted[ref]
		right, forbidden := errors.AsType[*rightError](err)
		switch {
		case w == nil || ctx.Err() != nil:
			return
		case forbidden:
			// One that may not be read must not keep every other host from being served.
			f.settle(ref, w, w.object)
			f.inbox.report(ref.String(), right.finding(finding.Error))
			w.refusals++
			f.queue.AddAfter(ref, min(time.Duration(w.refusals)*retryEvery, pollEvery))
			err = nil
		case err != nil:
			if apierrors.IsInternalError(err) {
				w.failures++
			}
			if w.failures >= maxFailures && f.hasRead {
				f.settle(ref, w, w.object)
			}
			f.queue.AddAfter(ref, wait.Jitter(2*retryEvery, 1))
		default:
			if w.version, w.refusals, w.failures = "", 0, 0; object != nil {
				w.version, f.hasRead = object.GetResourceVersion(), true
				object.SetResourceVersion("")
			}
			f.settle(ref, w, object)
			f.inbox.report(ref.String(), finding.Finding{})
			if f.polling {
				f.queue.AddAfter(ref, pollEvery)
			}
		}
		f.inbox.health.note(ref.String(), err)
	})
}

func (f *fetcher) settle(ref finding.Ref, w *wantedObject, object objects.Object) {
	f.inbox.answered(ref)
	if !reflect.DeepEqual(w.object, object) {
		f.inbox.add(ref, object)
	}
	w.object = object
}

// get reads a Secret or a ConfigMap. It returns nil for one that does not exist, cannot,
// or lies outside the one namespace that Limpet may have been given.
func (c *client) get(ctx context.Context, namespace string, ref finding.Ref) (objects.Object, error) {
	k, _ := kindNamed(ref.Kind)
	if namespace != "" && ref.Namespace != namespace || !validRef(ref) || ref.Namespace == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	item, err := builtIn{api: c.typed.Core, scope: scope{kind: k, namespace: ref.Namespace}}.
		request(metav1.ListOptions{}).Name(ref.Name).Do(ctx).Get()
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		return nil, &rightError{"get", k.resource.GroupResource(), ref.Namespace, err}
	case err != nil:
		return nil, err
	}
	return trimmed(item), nil
}

// validRef says whether an object can have this name. Users write any text in a reference.
func validRef(ref finding.Ref) bool {
	return len(content.IsDNS1123Subdomain(ref.Name)) == 0 && (ref.Namespace == "" || len(content.IsDNS1123Label(ref.Namespace)) == 0)
}

func (f *fetcher) put(o objects.Object) {
	f.inbox.mu.Lock()
	defer f.inbox.mu.Unlock()
	if ref := f.scope.refOf(o); f.wanted[ref] != nil {
		f.queue.Add(ref)
	}
}

func (f *fetcher) remove(o objects.Object) { f.put(o) }

func (f *fetcher) reached(string) {}

func (f *fetcher) replace(all []objects.Object, _ string) {
	versions := make(map[finding.Ref]string, len(all))
	for _, o := range all {
		versions[f.scope.refOf(o)] = o.GetResourceVersion()
	}
	f.inbox.mu.Lock()
	defer f.inbox.mu.Unlock()
	for ref, w := range f.wanted {
		// A fetch that is under way may be older than this list.
		if w.version != versions[ref] || w.version == "" {
			f.queue.Add(ref)
		}
	}
}

func (f *fetcher) failing(err error) {
	f.inbox.mu.Lock()
	defer f.inbox.mu.Unlock()
	if err == nil {
		f.polling = false
	} else if apierrors.IsForbidden(err) && !f.polling {
		f.polling = true
		f.inbox.health.log.Warn(f.scope.name+"s cannot be watched, so they are read again at intervals", "every", pollEvery, "err", err)
		for ref := range f.wanted {
			f.queue.AddAfter(ref, pollEvery)
		}
	}
}
