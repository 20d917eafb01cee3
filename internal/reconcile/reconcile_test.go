package reconcile

import (
	"fmt"
	"iter"
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/pools"
)

func newEngine(apply func(*snapshot.Snapshot)) *Engine {
	log, metrics := slog.New(slog.DiscardHandler), prometheus.NewRegistry()
	return New(Options{
		Pools: pools.New(pools.Options{Log: log, Metrics: metrics}), Log: log, Metrics: metrics,
		Apply: func(s *snapshot.Snapshot) []finding.Finding { apply(s); return nil },
	})
}

func serviceNamed(name string) objects.Change {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
	return objects.Change{Ref: objects.Service.RefOf(s), Object: s}
}

func sliceOf(service string, pods int) objects.Change {
	s := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "a", Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service},
	}}
	for i := range pods {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("10.0.%d.%d", i/256, i%256)}, TargetRef: &corev1.ObjectReference{Name: fmt.Sprint(service, "-", i)},
		})
	}
	return objects.Change{Ref: objects.EndpointSlice.RefOf(s), Object: s}
}

func batchOf(changes ...objects.Change) objects.Batch {
	return objects.Batch{Changes: changes, Complete: true}
}

func (e *Engine) members(service string) []*affinity.Member {
	return e.opts.Pools.Pool(compile.PoolName("a", service)).Members()
}

func TestChangesOfPodsMakeNoSnapshot(t *testing.T) {
	snapshots := 0
	e := newEngine(func(*snapshot.Snapshot) { snapshots++ })
	e.consume(batchOf(serviceNamed("web"), sliceOf("web", 1)))
	e.consume(batchOf(sliceOf("web", 2)))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "web-1", Annotations: map[string]string{compile.AnnotationDrain: "true"}}}
	e.consume(batchOf(objects.Change{Ref: objects.Pod.RefOf(pod), Object: pod}))
	if m := e.members("web"); snapshots != 1 || len(m) != 2 || m[0].Pod().State != affinity.Ready || m[1].Pod().State != affinity.Draining {
		t.Errorf("%d snapshots, and members %v", snapshots, m)
	}
}

func TestEndpointsWaitOnlyForTheRoutesOfTheirOwnService(t *testing.T) {
	var e *Engine
	expect := func(when string, quiet, edited int) {
		if q, d := len(e.members("quiet")), len(e.members("edited")); q != quiet || d != edited {
			t.Errorf("%s: the pools have %d and %d pods, want %d and %d", when, q, d, quiet, edited)
		}
	}
	e = newEngine(func(*snapshot.Snapshot) {})
	e.consume(batchOf(serviceNamed("quiet"), sliceOf("quiet", 1), serviceNamed("edited"), sliceOf("edited", 1)))

	applying, applied := make(chan struct{}), make(chan struct{})
	e.opts.Apply = func(*snapshot.Snapshot) []finding.Finding { close(applying); <-applied; return nil }
	batch, compiled := batchOf(sliceOf("quiet", 2), serviceNamed("edited"), sliceOf("edited", 2)), false
	batch.Meanwhile = func(<-chan struct{}) iter.Seq[objects.Batch] {
		return func(yield func(objects.Batch) bool) {
			if !compiled {
				expect("before the compile", 2, 1)
				yield(batchOf(sliceOf("quiet", 3), sliceOf("edited", 3)))
				expect("during the compile", 3, 1)
				compiled = true
				return
			}
			<-applying
			expect("when the doors get the snapshot", 3, 3)
			yield(batchOf(sliceOf("quiet", 4), sliceOf("edited", 4)))
			expect("while they apply it", 4, 4)
			close(applied)
		}
	}
	e.consume(batch)
	expect("in the end", 4, 4)
}
