package hold

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/held"
)

var deployment = &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "app", UID: "deployment"}}

func object(annotations map[string]string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "app-0", Annotations: annotations, Labels: map[string]string{"app": "app", hashLabel: origin.Hash},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "ConfigMap", Name: "other", UID: "other"},
				{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: origin.ReplicaSet, UID: origin.UID, Controller: new(true)},
			},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: start.Add(-time.Hour)},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}

// patched merges as the API server does.
func patched(t *testing.T, pod *corev1.Pod, patch *Patch) *corev1.Pod {
	t.Helper()
	pod = pod.DeepCopy()
	var sent Patch
	if err := json.Unmarshal(patch.JSON(), &sent); err != nil {
		t.Fatal(err)
	}
	merge := func(into map[string]string, changes map[string]*string) map[string]string {
		if into == nil {
			into = map[string]string{}
		}
		for key, value := range changes {
			if delete(into, key); value != nil {
				into[key] = *value
			}
		}
		return into
	}
	pod.Annotations, pod.Labels = merge(pod.Annotations, sent.Metadata.Annotations), merge(pod.Labels, sent.Metadata.Labels)
	if sent.Metadata.OwnerReferences != nil {
		pod.OwnerReferences = sent.Metadata.OwnerReferences
	}
	return pod
}

func holdPatch(by Request, pod *corev1.Pod, d *appsv1.Deployment, selector map[string]string) (Mark, *Patch) {
	mark, _ := Review(by, PodOf(pod, d), poolOf(Census{Open: 2}), start)
	patch := Remark(pod, mark)
	if mark.Detached {
		patch.Detach(pod, mark, d, selector)
	}
	return mark, patch
}

func TestAMarkReadsBackAndComesOffWithoutATrace(t *testing.T) {
	recreate := deployment.DeepCopy()
	recreate.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	for _, d := range []*appsv1.Deployment{deployment, recreate, nil} {
		for _, own := range []map[string]string{nil, {native.AnnotationDrain: "true"}, {corev1.PodDeletionCost: "100"}} {
			before := object(own)
			mark, patch := holdPatch(Deletion, before, d, nil)
			pod := patched(t, before, patch)
			if got := MarkOf(pod); got != mark || got.Detached != (d == deployment) || (pod.Labels[hashLabel] == "") != got.Detached {
				t.Errorf("wrote %+v, and read %+v with the labels %v", mark, got, pod.Labels)
			}
			if diff := cmp.Diff(before.ObjectMeta, patched(t, pod, Remark(pod, Mark{})).ObjectMeta, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		}
	}
}

func TestDetach(t *testing.T) {
	limited := object(nil)
	limited.Spec.ActiveDeadlineSeconds = new(int64(4000))
	for name, c := range map[string]struct {
		by       Request
		pod      *corev1.Pod
		deadline int64
	}{
		"its age, the hold and a margin":  {Deletion, object(nil), 3600 + 1832 + 300},
		"a deadline cannot be raised":     {Deletion, limited, 0},
		"a budget decides on an eviction": {Eviction, object(nil), 0},
	} {
		if _, patch := holdPatch(c.by, c.pod, deployment, nil); patch.Spec.ActiveDeadlineSeconds != c.deadline {
			t.Errorf("%s: got %s", name, patch.JSON())
		}
	}
	if _, patch := holdPatch(Deletion, object(nil), deployment, map[string]string{hashLabel: origin.Hash}); patch.Metadata.Labels != nil {
		t.Errorf("the pod would leave a Service that selects its hash: %s", patch.JSON())
	}
}

func TestAUsersCostIsLeftAlone(t *testing.T) {
	pod := patched(t, object(nil), Recost(object(nil), 4))
	if cost, ours := CostOf(pod); cost != 4 || !ours || Recost(pod, 4) != nil {
		t.Fatalf("got %v", pod.Annotations)
	}
	pod.Annotations[corev1.PodDeletionCost] = "100"
	pod = patched(t, pod, Recost(pod, 5))
	if diff := cmp.Diff(map[string]string{corev1.PodDeletionCost: "100"}, pod.Annotations); diff != "" || Recost(pod, 0) != nil {
		t.Errorf("the cost is still written: %s", diff)
	}
}

// Whoever may edit a pod may edit its mark. The hold must still end.
func FuzzMarkOf(f *testing.F) {
	f.Add(`{"by":"deletion","service":"app","poolSize":2}`, "2030-01-01T12:00:00Z", "2030-01-01T12:30:00Z")
	f.Add(`{"by":"other"}`, "", "never")
	f.Add(`[`, "2030-01-01T12:00:00Z", "2020-01-01T12:00:00+01:00")
	f.Fuzz(func(t *testing.T, state, since, until string) {
		pod := PodOf(object(map[string]string{held.AnnotationFor: state, held.AnnotationSince: since, held.AnnotationUntil: until}), nil)
		step := Advance([]Pod{pod}, poolOf(Census{}), pod.Mark.Deadline().Add(time.Second))[pod.Name]
		if !pod.Mark.Held() || step.Mark.Held() && step.Mark.Over == "" {
			t.Errorf("after its deadline, the mark %+v gave %+v", pod.Mark, step)
		}
	})
}
