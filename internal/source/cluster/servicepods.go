package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"limpet.dev/limpet/internal/model/objects"
)

// maxSelectorValues keeps a label selector short enough for a URL.
const maxSelectorValues = 50

// servicePods stands before the sink of Services, and keeps a watch on the Pods of those
// that are wanted: one for each namespace that has any. Only the follower of Services calls it.
type servicePods struct {
	sink
	wanted func(*corev1.Service) bool
	inbox  *inbox
	pods   scope
	// follow starts a watch. When stop returns, the sink gets no more calls.
	follow func(scope scope, labels string, to sink) (stop func())

	selectors map[string]map[string]map[string]string // by namespace and Service
	watches   map[string]*podWatch                    // by namespace
}

// narrowPods replaces the follower of all Pods as [Options.PodsOf] says.
func (s *Source) narrowPods(ctx context.Context, watches *sync.WaitGroup, followers []follower) []follower {
	of := func(name string) func(follower) bool { return func(f follower) bool { return f.scope.name == name } }
	services, pods := slices.IndexFunc(followers, of(serviceKind.name)), slices.IndexFunc(followers, of(string(objects.Pod)))
	if s.podsOf == nil || services < 0 || pods < 0 {
		return followers
	}
	s.inbox.update(func() { delete(s.inbox.unsynced, string(objects.Pod)) })
	followers[services].sink = &servicePods{
		sink: followers[services].sink, wanted: s.podsOf, inbox: s.inbox, pods: followers[pods].scope,
		selectors: map[string]map[string]map[string]string{}, watches: map[string]*podWatch{},
		follow: func(scope scope, labels string, to sink) func() {
			ctx, cancel := context.WithCancel(ctx)
			scope.labels = labels
			done := make(chan struct{})
			watches.Go(func() {
				defer close(done)
				follower{client: s.client, scope: scope, sink: to}.run(ctx)
			})
			return func() { cancel(); <-done }
		},
	}
	return slices.Delete(followers, pods, pods+1)
}

func (p *servicePods) put(o objects.Object) {
	p.note(o.(*corev1.Service))
	p.rewatch(o.GetNamespace())
	p.sink.put(o)
}

func (p *servicePods) remove(o objects.Object) {
	p.sink.remove(o)
	delete(p.selectors[o.GetNamespace()], o.GetName())
	p.rewatch(o.GetNamespace())
}

func (p *servicePods) replace(all []objects.Object, version string) {
	clear(p.selectors)
	for _, o := range all {
		p.note(o.(*corev1.Service))
	}
	for namespace := range sets.KeySet(p.selectors).Union(sets.KeySet(p.watches)) {
		p.rewatch(namespace)
	}
	p.sink.replace(all, version)
}

func (p *servicePods) note(s *corev1.Service) {
	if delete(p.selectors[s.Namespace], s.Name); !p.wanted(s) {
		return
	}
	if p.selectors[s.Namespace] == nil {
		p.selectors[s.Namespace] = map[string]map[string]string{}
	}
	p.selectors[s.Namespace][s.Name] = s.Spec.Selector
}

// rewatch starts, changes or ends a namespace's watch.
func (p *servicePods) rewatch(namespace string) {
	w, selectors := p.watches[namespace], slices.Collect(maps.Values(p.selectors[namespace]))
	if len(selectors) == 0 {
		if delete(p.selectors, namespace); w != nil {
			w.stop()
			w.replace(nil, "")
			w.failing(nil)
			delete(p.watches, namespace)
		}
		return
	}
	labels := covering(selectors)
	switch {
	case w == nil:
		w = p.newWatch(namespace)
		p.watches[namespace] = w
	case w.labels == labels:
		return
	default:
		w.stop()
	}
	w.labels, w.stop = labels, p.follow(w.scope, labels, witnessed{sink: w})
}

// covering returns a label selector for at least the pods that any of these selects. A Service
// without a selector can list any pod.
func covering(selectors []map[string]string) string {
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(selectors[0])) {
		values := sets.New[string]()
		for _, selector := range selectors {
			values.Insert(selector[key])
		}
		switch lacks := func(selector map[string]string) bool { _, has := selector[key]; return !has }; {
		case slices.ContainsFunc(selectors, lacks):
		case values.Len() > maxSelectorValues || values.Has(""):
			terms = append(terms, key)
		default:
			terms = append(terms, key+" in ("+strings.Join(sets.List(values), ",")+")")
		}
	}
	return strings.Join(terms, ",")
}

// A podWatch is the sink of one namespace's Pods.
type podWatch struct {
	*mirror
	labels string
	stop   func()
}

// newWatch makes the first batch wait for the Pods. Later ones do not: one namespace's
// slow list must not hold up every Service's endpoints.
func (p *servicePods) newWatch(namespace string) *podWatch {
	w := &podWatch{mirror: newMirror(p.pods, p.inbox)}
	w.scope.namespace = namespace
	p.inbox.update(func() {
		if !p.inbox.started {
			p.inbox.unsynced[w.key()] = true
		}
	})
	return w
}

func (w *podWatch) key() string { return w.scope.name + " in " + w.scope.namespace }

func (w *podWatch) replace(all []objects.Object, version string) {
	w.mirror.replace(all, version)
	w.synced()
}

// failing lets Services be served without their Pods if a right is missing. The mirror reports that.
func (w *podWatch) failing(err error) {
	w.mirror.failing(err)
	if _, forbidden := errors.AsType[*rightError](err); forbidden {
		w.synced()
	}
}

func (w *podWatch) synced() { w.inbox.update(func() { delete(w.inbox.unsynced, w.key()) }) }
