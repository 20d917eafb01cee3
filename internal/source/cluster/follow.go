package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	// retryEvery, with jitter of as much again, is the pause before a new attempt.
	// A replica that lags makes requests wait, so it must be back when the API
	// server is, and an attempt on one that is down costs it nothing.
	retryEvery = 250 * time.Millisecond
	// maxRetryEvery is for one that is up, and keeps refusing.
	maxRetryEvery = 10 * time.Second
	// rediscoverEvery is how often a custom resource that is absent is looked for.
	rediscoverEvery = 5 * time.Second
)

// A sink takes in what a watch sees. Its objects are trimmed.
type sink interface {
	put(objects.Object)
	remove(objects.Object)
	replace(all []objects.Object, version string)
	// reached says that nothing has changed up to version.
	reached(version string)
	// failing reports the outcome of each attempt: nil once a watch is open.
	failing(error)
}

// A follower lists and watches one scope, for ever.
type follower struct {
	client *client
	scope  scope
	sink   sink
}

func (f follower) run(ctx context.Context) {
	ctx = logr.NewContext(ctx, logr.Discard()) // the sink says what matters, once
	for ctx.Err() == nil {
		resource, err := f.client.versions.resolve(ctx, f.scope.kind)
		switch {
		case err == nil:
			f.follow(ctx, resource)
			sleep(ctx, wait.Jitter(retryEvery, 1))
		case errors.Is(err, errNotInstalled):
			f.sink.replace(nil, "")
			f.sink.failing(nil)
			sleep(ctx, time.Until(time.Now().Truncate(rediscoverEvery).Add(rediscoverEvery))) // all kinds at once
		default:
			f.observe(ctx, "list", err)
			sleep(ctx, wait.Jitter(2*retryEvery, 1))
		}
	}
}

// follow returns when ctx ends, or a custom resource is no longer served at this version.
func (f follower) follow(ctx context.Context, resource schema.GroupVersionResource) {
	api := f.client.lister(f.scope, resource)
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := api.ListWithContext(ctx, options)
			if err != nil {
				f.observe(ctx, "list", err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := api.WatchWithContext(ctx, options)
			// A server that refuses to stream a list is asked for a plain one next.
			if err == nil || options.SendInitialEvents == nil || !answered(err) {
				f.observe(ctx, "watch", err)
			}
			return w, err
		},
	}, nil, reflectorStore{f.sink}, cache.ReflectorOptions{
		Name: f.scope.name, Logger: new(logr.Discard()),
		Backoff: &wait.Backoff{Duration: retryEvery, Jitter: 1},
	})

	refusedSince := time.Now()
	for ctx.Err() == nil {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if f.scope.custom() && apierrors.IsNotFound(err) {
			return
		}
		if err != nil && !answered(err) || time.Since(began) > maxRetryEvery {
			refusedSince = time.Now()
		}
		sleep(ctx, wait.Jitter(min(max(time.Since(refusedSince)/8, retryEvery), maxRetryEvery), 1))
	}
}

func (f follower) observe(ctx context.Context, verb string, err error) {
	switch {
	case ctx.Err() != nil, apierrors.IsResourceExpired(err), f.scope.custom() && apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		f.sink.failing(&rightError{verb, f.scope.resource.GroupResource(), f.scope.namespace, err})
	default:
		f.sink.failing(err)
	}
}

// answered says whether err came from the API server, and not from the way to it.
func answered(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// A reflectorStore passes a reflector's calls to a sink. Unlike an informer's, it
// has no queue that would part a change from its resource version.
type reflectorStore struct{ sink sink }

func trimmed(item any) objects.Object {
	object := item.(objects.Object)
	trim(object)
	return object
}

func (s reflectorStore) Add(item any) error            { s.sink.put(trimmed(item)); return nil }
func (s reflectorStore) Update(item any) error         { return s.Add(item) }
func (s reflectorStore) Delete(item any) error         { s.sink.remove(item.(objects.Object)); return nil }
func (s reflectorStore) Bookmark(version string) error { s.sink.reached(version); return nil }
func (s reflectorStore) Resync() error                 { return nil }

// Replace gets items that were trimmed by page, or by Transformer as they were streamed.
func (s reflectorStore) Replace(items []any, version string) error {
	all := make([]objects.Object, len(items))
	for i, item := range items {
		all[i] = item.(objects.Object)
	}
	s.sink.replace(all, version)
	return nil
}

func (s reflectorStore) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return trimmed(item), nil }
}

// followOne reports one object at once and after each change, and nil while there is none.
func (c *client) followOne(ctx context.Context, k kind, ref finding.Ref, seen oneSink) {
	k.fields = fields.OneTermEqualSelector("metadata.name", ref.Name).String()
	follower{c, scope{kind: k, namespace: ref.Namespace}, seen}.run(ctx)
}

type oneSink func(objects.Object, error)

func (s oneSink) put(o objects.Object)  { s(o, nil) }
func (s oneSink) remove(objects.Object) { s(nil, nil) }
func (s oneSink) reached(string)        {}

func (s oneSink) replace(all []objects.Object, _ string) { s(cmp.Or(all...), nil) }

func (s oneSink) failing(err error) {
	if err != nil {
		s(nil, err)
	}
}
