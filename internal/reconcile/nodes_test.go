package reconcile

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestCordonsAndHoldsReachThePoolsWithoutASnapshot(t *testing.T) {
	snapshots := 0
	e := newEngine(func(*snapshot.Snapshot) { snapshots++ })
	slice := sliceOf("web", 2)
	slice.Object.(*discoveryv1.EndpointSlice).Endpoints[0].NodeName = new("old")
	e.consume(batchOf(serviceNamed("web"), slice))
	pod := func(i int) *affinity.Pod { return e.members("web")[i].Pod() }

	node := objects.Node.Ref("", "old")
	e.consume(batchOf(objects.Change{Ref: node, Object: &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}}))
	if pod(0).State != affinity.Draining || !pod(0).Cordoned || pod(1).State != affinity.Ready {
		t.Errorf("with one node cordoned: %+v and %+v", pod(0), pod(1))
	}
	since := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, until := range []time.Time{since.Add(time.Hour), since.Add(10 * time.Minute)} { // a release lowers the cap
		e.consume(batchOf(objects.Change{Ref: objects.Pod.Ref("a", "web-0"), Object: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			native.AnnotationDrain: "true", held.AnnotationSince: since.Format(time.RFC3339), held.AnnotationUntil: until.Format(time.RFC3339),
		}}}}))
		if p := pod(0); p.Cordoned || p.Leave != (affinity.Leave{From: until, Over: 30 * time.Second}) {
			t.Errorf("held until %v: %+v", until, p)
		}
	}
	e.consume(batchOf(objects.Change{Ref: objects.Pod.Ref("a", "web-0")}))
	e.consume(batchOf(objects.Change{Ref: node}))
	if p := pod(0); p.State != affinity.Ready || p.Cordoned || !p.Leave.From.IsZero() || snapshots != 1 {
		t.Errorf("afterwards: %+v, and %d snapshots", p, snapshots)
	}
}
