package hold

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/held"
)

const (
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// deadlineMargin is how long after its hold the kubelet ends a pod that Limpet has not removed.
	deadlineMargin = 5 * time.Minute
)

// MarkOf reads a pod's mark. One that has been damaged is still a mark, so that its pod is not forgotten.
func MarkOf(pod metav1.Object) (m Mark) {
	text, marked := pod.GetAnnotations()[held.AnnotationFor]
	if !marked {
		return m
	}
	if json.Unmarshal([]byte(text), &m) != nil || m.By != Eviction && m.By != Deletion {
		m = Mark{By: Deletion}
	}
	m.Span, _ = held.Of(pod.GetAnnotations())
	m.Detached = OwnerOf(pod, "Deployment") != nil
	return m
}

// OwnerOf returns the object's controller, if that is of this kind of the group apps.
func OwnerOf(object metav1.Object, kind string) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == kind && owner.APIVersion == "apps/v1" {
		return owner
	}
	return nil
}

// PodOf reads all but a pod's load. deployment is nil unless the pod's ReplicaSet belongs to one.
func PodOf(pod *corev1.Pod, deployment *appsv1.Deployment) Pod {
	p := Pod{
		Name: pod.Name, Created: pod.CreationTimestamp.Time, Unready: pod.CreationTimestamp.Time,
		Running: pod.Status.Phase == corev1.PodRunning, Terminating: pod.DeletionTimestamp != nil,
		Drained: pod.Annotations[native.AnnotationDrain] == "true", Mark: MarkOf(pod),
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			p.Ready, p.Unready = p.Running && c.Status == corev1.ConditionTrue, c.LastTransitionTime.Time
		}
	}
	// Under Recreate, a detached pod would run beside the new version.
	if owner := OwnerOf(pod, "ReplicaSet"); owner != nil && deployment != nil && deployment.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
		p.Rolling = Origin{ReplicaSet: owner.Name, UID: owner.UID, Hash: pod.Labels[hashLabel]}
	}
	return p
}

// A Patch is a JSON merge patch of a pod. It applies only to the version from which it was made.
type Patch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		Annotations     map[string]*string      `json:"annotations"`
		Labels          map[string]*string      `json:"labels,omitempty"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Spec struct {
		ActiveDeadlineSeconds int64 `json:"activeDeadlineSeconds"`
	} `json:"spec,omitzero"`
}

func newPatch(pod metav1.Object) *Patch {
	p := new(Patch)
	p.Metadata.ResourceVersion, p.Metadata.Annotations = pod.GetResourceVersion(), map[string]*string{}
	return p
}

// JSON returns the patch as it is sent.
func (p *Patch) JSON() []byte {
	data, _ := json.Marshal(p) // strings and numbers
	return data
}

// Remark returns the patch that gives a pod the mark. The zero mark leaves the pod as it was before its hold.
func Remark(pod metav1.Object, m Mark) *Patch {
	p, old := newPatch(pod), MarkOf(pod)
	a := p.Metadata.Annotations
	if !m.Held() {
		a[held.AnnotationFor], a[held.AnnotationSince], a[held.AnnotationUntil] = nil, nil, nil
		if !old.Drained {
			a[native.AnnotationDrain] = nil
		}
		if from := old.From; old.Detached && from.UID != "" {
			p.Metadata.Labels = map[string]*string{hashLabel: &from.Hash}
			p.own(pod, metav1.OwnerReference{Kind: "ReplicaSet", Name: from.ReplicaSet, UID: from.UID})
		}
		p.cost(pod, 0)
		return p
	}
	state, _ := json.Marshal(m) // its times were parsed or are the present
	a[held.AnnotationFor], a[native.AnnotationDrain] = new(string(state)), new("true")
	a[held.AnnotationSince], a[held.AnnotationUntil] = new(m.Since.Format(time.RFC3339)), new(m.Until.Format(time.RFC3339))
	if !m.Detached && OwnerOf(pod, "ReplicaSet") != nil {
		p.cost(pod, heldCost)
	}
	return p
}

// Detach adds what makes a ReplicaSet forget the pod and replace it, while the Service keeps it.
// With no owner kubectl drain would need --force, and with the Service as owner disruption budgets fail.
func (p *Patch) Detach(pod *corev1.Pod, m Mark, deployment *appsv1.Deployment, selector map[string]string) {
	if _, selected := selector[hashLabel]; !selected {
		p.Metadata.Labels = map[string]*string{hashLabel: nil}
	}
	p.own(pod, metav1.OwnerReference{Kind: "Deployment", Name: deployment.Name, UID: deployment.UID})
	// The deadline counts from the pod's start, and can never be raised or removed. So an evicted
	// pod gets none: it would outrank a disruption budget.
	if m.By == Deletion && pod.Status.StartTime != nil {
		seconds := int64(m.Deadline().Add(deadlineMargin).Sub(pod.Status.StartTime.Time) / time.Second)
		if have := pod.Spec.ActiveDeadlineSeconds; have == nil || seconds < *have {
			p.Spec.ActiveDeadlineSeconds = seconds
		}
	}
}

func (p *Patch) own(pod metav1.Object, owner metav1.OwnerReference) {
	owner.APIVersion, owner.Controller = "apps/v1", new(true)
	others := slices.DeleteFunc(slices.Clone(pod.GetOwnerReferences()), func(o metav1.OwnerReference) bool { return o.Controller != nil && *o.Controller })
	p.Metadata.OwnerReferences = append(others, owner)
}

// CostOf returns a pod's deletion cost, and whether Limpet may change it: not if somebody else has set it.
func CostOf(pod metav1.Object) (cost int, ours bool) {
	a := pod.GetAnnotations()
	cost, _ = strconv.Atoi(a[corev1.PodDeletionCost])
	return cost, a[corev1.PodDeletionCost] == "" || a[corev1.PodDeletionCost] == a[held.AnnotationCost]
}

// Recost returns the patch that gives a pod the deletion cost, or nil if it needs none.
func Recost(pod metav1.Object, cost int) *Patch {
	p := newPatch(pod)
	if p.cost(pod, cost); len(p.Metadata.Annotations) == 0 {
		return nil
	}
	return p
}

func (p *Patch) cost(pod metav1.Object, cost int) {
	have, ours := CostOf(pod)
	_, noted := pod.GetAnnotations()[held.AnnotationCost]
	switch a := p.Metadata.Annotations; {
	case ours && cost != 0:
		if cost != have {
			a[corev1.PodDeletionCost], a[held.AnnotationCost] = new(strconv.Itoa(cost)), new(strconv.Itoa(cost))
		}
	case ours && noted:
		a[corev1.PodDeletionCost], a[held.AnnotationCost] = nil, nil
	case noted:
		a[held.AnnotationCost] = nil
	}
}
