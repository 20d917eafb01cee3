package reconcile

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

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
	return objects.Batch{Changes: changes}
}

func (e *Engine) members(service string) []*affinity.Member {
	return e.opts.Pools.Pool(ir.PoolName("a", service)).Members()
}

func TestChangesOfPodsMakeNoSnapshot(t *testing.T) {
	snapshots := 0
	e := newEngine(func(*snapshot.Snapshot) { snapshots++ })
	e.consume(batchOf(serviceNamed("web"), sliceOf("web", 1)))
	e.consume(batchOf(sliceOf("web", 2)))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "web-1", Annotations: map[string]string{native.AnnotationDrain: "true"}}}
	e.consume(batchOf(objects.Change{Ref: objects.Pod.RefOf(pod), Object: pod}))
	if m := e.members("web"); snapshots != 1 || len(m) != 2 || m[0].Pod().State != affinity.Ready || m[1].Pod().State != affinity.Draining {
		t.Errorf("%d snapshots, and members %v", snapshots, m)
	}
}

// A slowValue holds up compile, which encodes the spec of each custom resource, until it is closed.
type slowValue chan struct{}

func (v slowValue) MarshalJSON() ([]byte, error) { <-v; return []byte("1"), nil }

func TestEndpointsWaitOnlyForTheRoutesOfTheirOwnService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var snapshots atomic.Int32
		compiled, applied := make(slowValue), make(chan struct{})
		e := newEngine(func(*snapshot.Snapshot) {
			if snapshots.Add(1) == 2 {
				<-applied
			}
		})
		expect := func(when string, given, quiet, edited int) {
			synctest.Wait()
			if q, d := len(e.members("quiet")), len(e.members("edited")); int(snapshots.Load()) != given || q != quiet || d != edited {
				t.Errorf("%s: %d snapshots, and the pools have %d and %d pods; want %d, %d and %d", when, snapshots.Load(), q, d, given, quiet, edited)
			}
		}
		e.start(t)
		e.send(serviceNamed("quiet"), sliceOf("quiet", 1), serviceNamed("edited"), sliceOf("edited", 1))

		edited, route := serviceNamed("edited"), faulty(objects.HTTPRoute, "a")
		edited.Object.(*corev1.Service).Spec.Ports = []corev1.ServicePort{{Port: 80}}
		route.Object.(*unstructured.Unstructured).Object["spec"] = map[string]any{"x": compiled}
		e.send(sliceOf("quiet", 2), edited, sliceOf("edited", 2), route)
		expect("before the compile", 1, 2, 1)
		e.send(sliceOf("quiet", 3), sliceOf("edited", 3))
		expect("during the compile", 1, 3, 1)
		close(compiled)
		expect("when the doors get the snapshot", 2, 3, 3)
		e.send(sliceOf("quiet", 4), sliceOf("edited", 4), serviceNamed("next"))
		expect("while they apply it", 2, 4, 4)
		close(applied)
		expect("in the end", 2, 4, 4)
		pass(gather)
		expect("for the Service that came meanwhile", 3, 4, 4)
	})
}
