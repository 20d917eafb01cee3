package podcause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	maxDetail = 300
	// reportLag is how long after a container's restart the kubelet may mark its pod as not ready.
	reportLag = 2 * time.Second
)

// Keep copies to a trimmed pod what a [Witness] reads. Of a healthy one, that is only its owner.
func Keep(to, from *corev1.Pod) {
	if owner := metav1.GetControllerOfNoCopy(from); owner != nil {
		to.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	if from.DeletionTimestamp == nil && !troubled(from) {
		return
	}
	if revision, ok := from.Labels[appsv1.StatefulSetRevisionLabel]; ok {
		to.Labels = map[string]string{appsv1.StatefulSetRevisionLabel: revision}
	}
	to.DeletionGracePeriodSeconds, to.Spec.NodeName, to.Spec.ReadinessGates = from.DeletionGracePeriodSeconds, from.Spec.NodeName, from.Spec.ReadinessGates
	t, f := &to.Status, &from.Status
	t.Reason, t.Message, t.Conditions, t.ContainerStatuses, t.InitContainerStatuses = f.Reason, f.Message, f.Conditions, f.ContainerStatuses, f.InitContainerStatuses
}

// Drop takes off a pod what [Keep] has added, and returns it.
func Drop(pod *corev1.Pod) *corev1.Pod {
	pod.OwnerReferences, pod.Labels, pod.DeletionGracePeriodSeconds, pod.Spec.NodeName, pod.Spec.ReadinessGates = nil, nil, nil, "", nil
	s, ready := &pod.Status, condition(pod, corev1.PodReady)
	s.Reason, s.Message, s.Conditions, s.ContainerStatuses, s.InitContainerStatuses = "", "", nil, nil, nil
	if ready.Type != "" {
		s.Conditions = []corev1.PodCondition{{Type: ready.Type, Status: ready.Status}}
	}
	return pod
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if at := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); at >= 0 {
		return pod.Status.Conditions[at]
	}
	return corev1.PodCondition{}
}

func holds(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return condition(pod, kind).Status == corev1.ConditionTrue
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func troubled(pod *corev1.Pod) bool { return !holds(pod, corev1.PodReady) || hasEnded(pod) }

func evidence(cause journal.Cause, format string, args ...any) journal.Evidence {
	return journal.Evidence{Cause: cause, Detail: finding.Clip(fmt.Sprintf(format, args...), maxDetail)}
}

// ofDisruption reads the condition by which Kubernetes says who ends a pod.
func ofDisruption(pod *corev1.Pod) (journal.Evidence, bool) {
	c, node := condition(pod, corev1.DisruptionTarget), pod.Spec.NodeName
	if c.Status != corev1.ConditionTrue {
		return journal.Evidence{}, false
	}
	switch {
	case c.Reason == "EvictionByEvictionAPI":
		return evidence(journal.Eviction, "it was evicted from node %s through the Eviction API, as a node's drain does", node), true
	case c.Reason == "DeletionByPodGC":
		return evidence(journal.NodeLost, "its node %s no longer exists, or is out of service", node), true
	case c.Reason == "DeletionByTaintManager" && markedByControlPlane(pod):
		return evidence(journal.NodeLost, "its node %s stopped being ready", node), true
	case c.Reason == corev1.PodReasonTerminationByKubelet && strings.Contains(c.Message, "node shutdown"):
		return evidence(journal.NodeLost, "its node %s was shut down", node), true
	default:
		return evidence(journal.Eviction, "%s on node %s: %s", c.Reason, node, c.Message), true
	}
}

// markedByControlPlane reports whether the node controller has made the pod not ready, as it does when the
// node is not. A kubelet never reports a pod as not ready while its containers and readiness gates are.
func markedByControlPlane(pod *corev1.Pod) bool {
	_, gated := closedGate(pod)
	return !holds(pod, corev1.PodReady) && holds(pod, corev1.ContainersReady) && !gated && !hasEnded(pod)
}

func closedGate(pod *corev1.Pod) (corev1.PodConditionType, bool) {
	for _, gate := range pod.Spec.ReadinessGates {
		if !holds(pod, gate.ConditionType) {
			return gate.ConditionType, true
		}
	}
	return "", false
}

// ofStatus explains a pod that is not ready, and has not been deleted.
func ofStatus(pod *corev1.Pod, mark hold.Mark) journal.Evidence {
	// Any other disruption is a deletion that has yet to happen, and may not.
	if e, ok := ofDisruption(pod); ok && condition(pod, corev1.DisruptionTarget).Reason == corev1.PodReasonTerminationByKubelet {
		return e
	}
	switch s := pod.Status; {
	case s.Reason == "Evicted":
		return evidence(journal.Eviction, "the kubelet of node %s evicted it: %s", pod.Spec.NodeName, s.Message)
	case s.Reason == "DeadlineExceeded" && mark.Held():
		return evidence(journal.HoldCap, "the kubelet ended it at the deadline of its hold")
	case s.Reason == "NodeLost" || markedByControlPlane(pod):
		return evidence(journal.NodeLost, "its node %s stopped being ready", pod.Spec.NodeName)
	case s.Reason != "":
		return evidence(journal.Unknown, "%s: %s", s.Reason, s.Message)
	}
	if e, ok := ofContainers(pod); ok {
		return e
	}
	if gate, ok := closedGate(pod); ok && holds(pod, corev1.ContainersReady) {
		return evidence(journal.NotReady, "its readiness gate %s is not met", gate)
	}
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if !c.Ready && c.State.Running != nil {
			return evidence(journal.NotReady, "container %s is running, but is not ready", c.Name)
		}
	}
	return journal.Evidence{Cause: journal.NotReady}
}

// ofContainers looks for a container that has ended, and has not been ready since.
func ofContainers(pod *corev1.Pod) (found journal.Evidence, ok bool) {
	unready := condition(pod, corev1.PodReady).LastTransitionTime.Time
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		switch {
		case c.Ready, ended == nil, c.State.Running != nil && unready.Sub(c.State.Running.StartedAt.Time) > reportLag:
		case ended.Reason == "OOMKilled":
			return evidence(journal.OutOfMemory, "container %s was OOMKilled", c.Name), true
		case !ok:
			found, ok = evidence(journal.Crash, "container %s exited with code %d (%s)", c.Name, ended.ExitCode, cmp.Or(ended.Reason, "no reason given")), true
		}
	}
	return found, ok
}

// ofDeletion explains a pod that has been deleted, or says which of its owners can. held is the
// deletion that its hold put off, if known, and siblings the pods that its ReplicaSet had, or zero.
func ofDeletion(pod *corev1.Pod, mark hold.Mark, held *deletion, siblings int) (journal.Evidence, *deletion) {
	switch mark.Over {
	case hold.Cap:
		return evidence(journal.HoldCap, "it had been held for its sessions since %s", mark.Since.Format(time.RFC3339)), nil
	case hold.Limit:
		return evidence(journal.HoldCap, "its hold was cut short, since the Service had too many held pods"), nil
	case hold.Released:
		return evidence(journal.Operator, "its hold was ended by limpet holds release"), nil
	}
	if e, ok := ofDisruption(pod); ok {
		return e, nil
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case mark.Detached && mark.Over != "":
		return evidence(journal.Deleted, "its ReplicaSet had asked for that, and its hold was over"), held
	case owner == nil:
		return evidence(journal.Operator, "the pod was deleted directly, and has no controller"), nil
	}
	d := &deletion{
		namespace: pod.Namespace, name: pod.Name, owner: *owner, revision: pod.Labels[appsv1.StatefulSetRevisionLabel],
		siblings: siblings, asked: time.Now(), seen: time.Now(),
	}
	if at, grace := pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds; at != nil && grace != nil {
		d.asked = at.Add(-time.Duration(*grace) * time.Second)
	}
	return journal.Evidence{Cause: journal.Deleted}, d
}
