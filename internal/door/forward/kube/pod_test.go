package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/affinity"
)

func TestPodStates(t *testing.T) {
	const no, pinned, yes = affinity.NotReady, affinity.Draining, affinity.Ready
	running := corev1.PodStatus{Phase: corev1.PodRunning}
	isReady := corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	deleted := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}
	marked := metav1.ObjectMeta{Annotations: map[string]string{"limpet.dev/drain": "true"}}
	sources := [...]*source{
		{cluster: &Cluster{}, request: Request{kind: serviceKind}},
		{cluster: &Cluster{}, request: Request{kind: serviceKind}, object: object{service: &corev1.ServiceSpec{PublishNotReadyAddresses: true}}},
		{cluster: &Cluster{}, request: Request{kind: podKind}},
	}
	for _, c := range []struct {
		pod    corev1.Pod
		status string
		want   [len(sources)]affinity.State // in a Service, in one that publishes it anyway, and by name
	}{
		{corev1.Pod{Status: isReady}, "ready", [...]affinity.State{yes, yes, yes}},
		{corev1.Pod{Status: running}, "not ready", [...]affinity.State{no, pinned, yes}},
		{corev1.Pod{}, "not ready (Pending)", [...]affinity.State{no, no, no}},
		{corev1.Pod{ObjectMeta: marked, Status: isReady}, "draining", [...]affinity.State{pinned, pinned, pinned}},
		{corev1.Pod{ObjectMeta: deleted, Status: isReady}, "terminating", [...]affinity.State{pinned, pinned, pinned}},
		{corev1.Pod{ObjectMeta: deleted, Status: running}, "terminating", [...]affinity.State{no, no, pinned}},
	} {
		for i, s := range sources {
			if got := s.convert(&c.pod); got.State != c.want[i] || got.Status != c.status {
				t.Errorf("source %d: got %v, %q; want %v, %q", i, got.State, got.Status, c.want[i], c.status)
			}
		}
	}
}
