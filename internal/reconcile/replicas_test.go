package reconcile

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestRoutesNeedAStoreOnlyWhileReplicasAreSeveral(t *testing.T) {
	e := newEngine(func(*snapshot.Snapshot) {})
	e.opts.Unshared = Unshared{Peers: "a/limpet", DNS: true}
	sticky := serviceNamed("web")
	sticky.Object.(*corev1.Service).Spec = corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, SessionAffinity: corev1.ServiceAffinityClientIP}
	e.consume(batchOf(sticky, serviceNamed("limpet")))
	for _, step := range []struct{ replicas, findings int }{{1, 0}, {2, 1}, {3, 1}, {1, 0}} {
		e.consume(batchOf(sliceOf("limpet", step.replicas)))
		if got := e.Findings(); len(got) != step.findings || len(got) > 0 && (got[0].Code != compile.CodeNoStore || got[0].Object != sticky.Ref) {
			t.Errorf("with %d replicas: %v", step.replicas, got)
		}
	}
}
