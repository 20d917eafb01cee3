package reconcile

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A faultyValue panics within compile, which encodes the spec of each custom resource.
type faultyValue struct{}

func (faultyValue) MarshalJSON() ([]byte, error) { panic("bug") }

func faulty(kind objects.Kind[*unstructured.Unstructured], namespace string) objects.Change {
	o := &unstructured.Unstructured{Object: map[string]any{"kind": string(kind), "spec": map[string]any{"x": faultyValue{}}}}
	o.SetNamespace(namespace)
	o.SetName("faulty")
	o.SetCreationTimestamp(metav1.Now())
	return objects.Change{Ref: kind.RefOf(o), Object: o}
}

func (e *Engine) expectState(t *testing.T, when string, services int, blamed ...finding.Ref) {
	t.Helper()
	got := -1
	select {
	case <-e.Ready():
		got = len(e.Snapshot().Services)
	default:
	}
	if got != services || !slices.EqualFunc(e.Findings(), blamed, func(f finding.Finding, ref finding.Ref) bool {
		return f.Code == panics.Code && f.Object == ref
	}) {
		t.Errorf("%s: %d Services are served, want %d; findings: %v", when, got, services, e.Findings())
	}
}

func TestAnObjectThatPanicsStopsNoOther(t *testing.T) {
	e, route := newEngine(func(*snapshot.Snapshot) {}), faulty(objects.HTTPRoute, "a")
	e.consume(batchOf(serviceNamed("web"), route))
	e.consume(batchOf(serviceNamed("api")))
	e.expectState(t, "beside the route", 2, route.Ref)
	e.consume(batchOf(objects.Change{Ref: route.Ref}))
	e.expectState(t, "without it", 2)
}

func TestAPanicThatCannotBeIsolatedKeepsTheRoutesAndFollowsThePods(t *testing.T) {
	e, class := newEngine(func(*snapshot.Snapshot) {}), faulty(objects.GatewayClass, "")
	e.consume(batchOf(serviceNamed("web"), sliceOf("web", 1), class))
	e.expectState(t, "at the start", -1, class.Ref)
	e.consume(batchOf(objects.Change{Ref: class.Ref}))
	e.expectState(t, "without the class", 1)
	e.consume(batchOf(class, serviceNamed("api"), serviceNamed("web"), sliceOf("web", 2)))
	e.expectState(t, "with it again", 1, class.Ref)
	if len(e.members("web")) != 2 {
		t.Errorf("the pool has %v", e.members("web"))
	}
}

func TestASnapshotThatPanicsIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		e := newEngine(func(*snapshot.Snapshot) {
			if tries.Add(1) == 1 {
				panic("bug")
			}
		})
		e.start(t)
		e.send(serviceNamed("web"))
		e.expectState(t, "after the panic", -1, finding.Ref{})
		pass(retryEvery)
		e.expectState(t, "after the next try", 1)
	})
}
