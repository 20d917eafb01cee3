// Package cluster follows a Kubernetes API server.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/podcause"
)

// Options say what to read.
type Options struct {
	// Namespace, if set, is the only one read, and a Role in it is enough.
	Namespace string
	// Kinds are names from [objects]. Nil stands for all that serve needs.
	Kinds []string
	// PodsOf, if set, limits the Pods that are watched to those of the Services that it accepts.
	PodsOf func(*corev1.Service) bool
	// Witness, if set, is shown every Pod, and runs with the source. It does not go with PodsOf.
	Witness *podcause.Witness
	Log     *slog.Logger
}

// A Source follows a cluster. Its objects are trimmed to the fields that Limpet
// reads, and have no resource version.
type Source struct {
	client    *client
	scopes    []scope
	namespace string
	podsOf    func(*corev1.Service) bool
	witness   *podcause.Witness
	inbox     *inbox
	fetchers  []*fetcher
}

// New returns a source. It does not yet talk to the API server.
func New(config *rest.Config, options Options) (*Source, error) {
	scopes, err := options.scopes()
	if err != nil {
		return nil, err
	}
	client, err := newClient(config, -1) // the number of watches and of readers are the limit
	if err != nil {
		return nil, err
	}
	in := newInbox(cmp.Or(options.Log, slog.New(slog.DiscardHandler)))
	for _, scope := range scopes {
		in.unsynced[scope.name] = true
	}
	return &Source{client: client, scopes: scopes, namespace: options.Namespace, podsOf: options.PodsOf, witness: options.Witness, inbox: in}, nil
}

// Run implements [objects.Source]. It waits for an API server that is down, at
// the start as later. It fails only if, at the start, it lacks a right that it
// cannot do without.
func (s *Source) Run(ctx context.Context) error {
	var watches sync.WaitGroup
	defer watches.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	for _, k := range fetchedKinds {
		f := newFetcher(s.client, scope{kind: k, namespace: s.namespace}, s.inbox)
		s.fetchers = append(s.fetchers, f)
		watches.Go(func() { f.run(ctx) })
	}
	followers := make([]follower, len(s.scopes))
	for i, scope := range s.scopes {
		followers[i] = follower{client: s.client, scope: scope, sink: newMirror(scope, s.inbox)}
		if scope.name == string(objects.Pod) {
			followers[i].sink = witnessed{followers[i].sink, s.witness}
		}
	}
	if s.witness != nil {
		watches.Go(func() { s.witness.Run(ctx) })
	}
	for _, f := range s.narrowPods(ctx, &watches, followers) {
		watches.Go(func() { f.run(ctx) })
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.inbox.fatal:
		return fmt.Errorf("read from %s: %w", s.client.host, err)
	}
}

// Changed implements [objects.Source].
func (s *Source) Changed() <-chan struct{} { return s.inbox.wake }

// Take implements [objects.Source].
func (s *Source) Take() (objects.Batch, bool) { return s.inbox.take() }

// Want implements [objects.Source]. It keeps no Secret or ConfigMap but these.
func (s *Source) Want(used []finding.Ref) (loaded <-chan struct{}) {
	in := s.inbox
	in.update(func() {
		in.loading, in.loaded = map[finding.Ref]bool{}, make(chan struct{})
		for _, f := range s.fetchers {
			f.want(used)
		}
		if len(in.loading) > 0 {
			loaded = in.loaded
		}
	})
	return loaded
}
