// Package live applies a source's changes to a running process: an endpoint
// change swaps one pool, and any other gives the doors a new snapshot.
package live

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
	"limpet.dev/limpet/internal/pools"
	"limpet.dev/limpet/internal/snapshot"
)

// retryEvery is how soon doors try again what they could not do, such as bind a port.
const retryEvery = 3 * time.Second

// Options configure an [Engine]. Its functions are called one at a time.
type Options struct {
	Compile compile.Options
	Pools   *pools.Registry
	// Apply gives the doors a snapshot, and returns what they could not do.
	Apply func(*snapshot.Snapshot) []finding.Finding
	// Report, if set, is given the result and every finding when either changes.
	Report  func(*compile.Result, []finding.Finding)
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// An Engine keeps the pools and the doors in step with the objects.
type Engine struct {
	opts     Options
	ready    chan struct{}
	resolve  chan struct{}
	reloads  prometheus.Counter
	findings atomic.Pointer[[]finding.Finding]
	current  atomic.Pointer[snapshot.Snapshot]

	mu       sync.Mutex
	set      objects.Set
	result   *compile.Result
	version  uint64
	complete bool
	problems problems
}

// New returns an engine that has no objects yet.
func New(opts Options) *Engine {
	opts.Compile.Certificates = new(compile.CertificateCache)
	e := &Engine{opts: opts, ready: make(chan struct{}), resolve: make(chan struct{}, 1)}
	e.problems.byPool = map[string][]finding.Finding{}
	e.findings.Store(new([]finding.Finding))
	e.register(opts.Metrics)
	return e
}

// Ready is closed once the doors have their first complete snapshot.
func (e *Engine) Ready() <-chan struct{} { return e.ready }

// Snapshot returns what the doors serve, or nil before [Engine.Ready].
func (e *Engine) Snapshot() *snapshot.Snapshot { return e.current.Load() }

// Findings returns every present problem. The caller must not change the slice.
func (e *Engine) Findings() []finding.Finding { return *e.findings.Load() }

// Run follows the source until ctx ends or the source fails.
func (e *Engine) Run(ctx context.Context, source objects.Source) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tasks.Go(func() { e.retryDoors(ctx) })
	tasks.Go(func() { e.followExternalNames(ctx) })
	return source.Run(ctx, e.consume)
}

// stale is what a batch has made out of date.
type stale struct {
	routes      bool
	services    map[finding.Ref]bool
	podBackends map[finding.Ref]bool
}

func (e *Engine) consume(batch objects.Batch) []finding.Ref {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := stale{routes: e.result == nil, services: map[finding.Ref]bool{}, podBackends: map[finding.Ref]bool{}}
	for _, change := range batch.Changes {
		e.mark(&s, change.Ref, e.set.Apply(change), change.Object)
	}
	e.version = batch.Version
	if s.routes {
		e.compile(&s)
	}
	// Pools come first, so that no route is served before its pods are known.
	for ref := range s.services {
		e.updateService(ref)
	}
	for ref := range s.podBackends {
		e.updatePodBackend(ref)
	}
	e.opts.Pools.Confirm(batch.Version)

	first := batch.Complete && e.Snapshot() == nil
	if first || s.routes && e.Snapshot() != nil {
		e.applyToDoors()
		e.reloads.Inc()
	}
	e.problems.set(&e.problems.source, batch.Findings)
	e.complete = batch.Complete
	e.publish()
	if first {
		close(e.ready)
	}
	return e.result.Secrets
}

func (e *Engine) mark(s *stale, ref finding.Ref, before, after objects.Object) {
	switch ref.Kind {
	case string(objects.EndpointSlice):
		for _, o := range []objects.Object{before, after} {
			if slice, ok := o.(*discoveryv1.EndpointSlice); ok {
				s.services[objects.ServiceOf(slice)] = true
				e.markPodBackends(s, func(pod finding.Ref) bool { return compile.Lists(slice, pod) })
			}
		}
	case string(objects.Pod):
		e.markPodBackends(s, func(pod finding.Ref) bool { return pod == ref })
		if drainMark(before) != drainMark(after) && e.result != nil {
			id := affinity.IDOf(ref.Namespace + "/" + ref.Name)
			for _, service := range e.result.Snapshot.Services {
				if service.Namespace == ref.Namespace && e.opts.Pools.Pool(service.Pool).Member(id) != nil {
					s.services[objects.Service.Ref(service.Namespace, service.Name)] = true
				}
			}
		}
	case string(objects.Service):
		s.services[ref], s.routes = true, true
	case string(objects.Deployment), string(objects.StatefulSet): // only doctor reads them
	default:
		s.routes = true
	}
}

func (e *Engine) markPodBackends(s *stale, concerns func(finding.Ref) bool) {
	if e.result == nil {
		return
	}
	for _, pod := range e.result.PodBackends {
		if concerns(pod) {
			s.podBackends[pod] = true
		}
	}
}

func drainMark(o objects.Object) string {
	if pod, ok := o.(*corev1.Pod); ok {
		return pod.Annotations[compile.AnnotationDrain]
	}
	return ""
}

func (e *Engine) compile(s *stale) {
	var before []finding.Ref
	if e.result != nil {
		before = e.result.PodBackends
	}
	e.result = compile.Compile(&e.set, e.opts.Compile)
	for _, pod := range slices.Concat(before, e.result.PodBackends) {
		if hasRef(before, pod) != hasRef(e.result.PodBackends, pod) {
			s.podBackends[pod] = true
		}
	}
	e.problems.changed = true

	e.opts.Pools.Retain(namedPools(e.result))
	for _, service := range e.result.Snapshot.Services {
		e.opts.Pools.Pool(service.Pool).SetBalance(service.Balance)
	}
	select {
	case e.resolve <- struct{}{}:
	default:
	}
}

func (e *Engine) updateService(ref finding.Ref) {
	name := compile.PoolName(ref.Namespace, ref.Name)
	switch service, exists := objects.Service.Get(&e.set, ref.Namespace, ref.Name); {
	case !exists:
		e.emptyPool(name)
	case service.Spec.Type == corev1.ServiceTypeExternalName: // its pods come from DNS
		e.problems.setPool(name, nil)
	default:
		pods, findings := compile.Pods(&e.set, ref.Namespace, ref.Name)
		e.opts.Pools.Pool(name).UpdateAt(e.version, pods)
		e.problems.setPool(name, findings)
	}
}

func (e *Engine) updatePodBackend(ref finding.Ref) {
	name := compile.PodPoolName(ref)
	if !hasRef(e.result.PodBackends, ref) {
		e.emptyPool(name)
		return
	}
	pods, findings := compile.PodPool(&e.set, ref)
	e.opts.Pools.Pool(name).UpdateAt(e.version, pods)
	e.problems.setPool(name, findings)
}

func (e *Engine) emptyPool(name string) {
	if pool := e.opts.Pools.Find(name); pool != nil {
		pool.UpdateAt(e.version, nil)
	}
	e.problems.setPool(name, nil)
}

func (e *Engine) applyToDoors() {
	e.problems.set(&e.problems.doors, e.opts.Apply(e.result.Snapshot))
	e.current.Store(e.result.Snapshot)
}

func (e *Engine) retryDoors(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryEvery):
		}
		e.mu.Lock()
		if len(e.problems.doors) > 0 {
			e.applyToDoors()
			e.publish()
		}
		e.mu.Unlock()
	}
}

func hasRef(sorted []finding.Ref, ref finding.Ref) bool {
	_, found := slices.BinarySearchFunc(sorted, ref, finding.Ref.Compare)
	return found
}
