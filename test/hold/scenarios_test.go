//go:build lab

package hold

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/app/hold"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/test/apps"
	"limpet.dev/limpet/test/process"
)

func testRollout(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "rollout", replicas: 2})
	a.update("2")
	a.awaitRollout()
	for _, pod := range a.awaitHeld(2) {
		span, _ := held.Of(pod.Annotations)
		if owner := metav1.GetControllerOf(&pod); owner.Kind != "Deployment" || pod.Labels["pod-template-hash"] != "" {
			t.Errorf("%s belongs to a %s, with the labels %v", pod.Name, owner.Kind, pod.Labels)
		}
		if s := pod.Spec.ActiveDeadlineSeconds; s == nil || !pod.Status.StartTime.Add(time.Duration(*s)*time.Second).After(span.Deadline()) {
			t.Errorf("%s needs a deadline that lies after its hold", pod.Name)
		}
		a.awaitEvent("Pod", "Held", pod.Name)
		a.awaitEvent("Deployment", "Held", pod.Name)
	}
	a.fill()
	a.kubectl("rollout", "undo", a.name())
	a.awaitRollout()
	a.awaitHeld(4)
	a.fill()

	var listed hold.Holds
	process.Check(t, json.Unmarshal([]byte(l.limpet(t, "holds", "-n", a.namespace, "-o", "json")), &listed))
	if len(listed.Holds) != 4 || slices.ContainsFunc(listed.Holds, func(h hold.Hold) bool {
		return h.Pool != "rollout/app" || h.State != "held" || h.SecondsLeft < 600 || h.SecondsLeft > 1801 || *h.Sessions < 2 || *h.Connections < 1
	}) {
		t.Errorf("limpet holds gave %+v", listed)
	}
	if table := l.limpet(t, "holds"); !strings.Contains(table, listed.Holds[0].Pod) || !strings.Contains(table, "LEFT") {
		t.Errorf("limpet holds printed:\n%s", table)
	}
	for _, replica := range l.awaitReady(t, "hold", 2) {
		process.Eventually(t, "the metric", func() bool { return metric(replica.Status.PodIP, `limpet_hold_pods{pool="rollout/app"}`) == 4 })
	}
	a.finish(2)
	a.awaitEvent("Deployment", "HoldEnded", "is quiet")
}

func testNeverReady(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "never-ready", replicas: 3, spec: "strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}"})
	a.kubectl("set", "image", a.name(), "app=broken")
	a.await(2, "that run but are not ready", func(p corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning && !endpoints.PodReady(&p) })
	a.awaitHeld(1)
	a.fill()
	a.kubectl("rollout", "undo", a.name())
	a.awaitRollout()
	if n := len(a.pods(isHeld)); n != 1 {
		t.Errorf("%d pods are held, though the rollout could remove only one", n)
	}
	a.finish(3)
}

func testScaleDown(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "scale-down", replicas: 3})
	// Left to itself, a ReplicaSet removes its youngest pod first.
	empty := slices.MinFunc(a.pods(isOpen), func(p, q corev1.Pod) int { return p.CreationTimestamp.Compare(q.CreationTimestamp.Time) })
	a.end(id(empty))
	a.await(3, "with a cost, but for the empty one", func(p corev1.Pod) bool {
		return (p.Annotations[corev1.PodDeletionCost] == "") == (p.UID == empty.UID)
	})
	a.scale(2)
	a.awaitGone(empty)
	if n := len(a.pods(isOpen)); n != 2 {
		t.Errorf("%d pods take new sessions", n)
	}
	a.scale(1)
	a.awaitHeld(1)
	a.scale(2)
	a.awaitOpen(2)
	a.fill()
	a.finish(2)
}

func testStatefulSet(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "stateful", kind: "StatefulSet", spec: stateful, replicas: 2})
	a.scale(1)
	a.awaitHeld(1)
	a.awaitEvent("StatefulSet", "FailedDelete", "is held for the sessions of Service app")
	a.scale(2)
	a.awaitEvent("StatefulSet", "HoldCancelled", "app-1")
	a.settle(2)
	a.check()

	a.update("2")
	for _, name := range []string{"app-1", "app-0"} {
		pod := a.await(1, "held, called "+name, func(p corev1.Pod) bool { return isHeld(p) && p.Name == name })[0]
		a.fill()
		a.check()
		a.end(id(pod))
		a.awaitGone(pod)
	}
	a.awaitRollout()
	a.finish(2)
}

func testRecreate(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "recreate", replicas: 2, spec: "strategy: {type: Recreate}"})
	a.update("2")
	old := a.awaitHeld(2)
	a.check()
	a.end(id(old[0]))
	a.awaitGone(old[0])
	a.check()
	if pods := a.pods(anyPod); len(pods) != 1 {
		t.Errorf("%d pods run, though the new version must wait for the last of the old", len(pods))
	}
	a.finish(2)
	a.awaitRollout()
}

func testDrain(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "drain", replicas: 2, ownNode: true})
	err := l.evictDry(a.namespace, a.pods(isOpen)[0].Name)
	if !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "at most for another 30m") || len(a.pods(isHeld)) > 0 {
		t.Errorf("a dry run marked %d pods, and was answered: %v", len(a.pods(isHeld)), err)
	}

	// At first the replacement has nowhere to go.
	drain := l.drain(t, "drain-1")
	drain.WaitFor(`is the last of Service app that takes new sessions`)
	a.awaitOpen(1)
	l.addNode(a.namespace, "drain-2")
	a.awaitHeld(2)
	a.awaitOpen(2)
	a.fill()
	if drain.Exited() {
		t.Error("the drain has ended before the sessions")
	}
	a.finish(2)
	if drain.Wait() != 0 {
		t.Error("kubectl drain failed")
	}
}

func testDrainStatefulSet(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "drain-set", kind: "StatefulSet", spec: stateful, replicas: 2, ownNode: true})
	l.addNode(a.namespace, "drain-set-2")
	drain := l.drain(t, "drain-set-1")
	drain.WaitFor(`is the last of Service app that takes new sessions`)
	for range 2 {
		pod := a.awaitHeld(1)[0]
		a.awaitOpen(1)
		a.check()
		a.end(id(pod))
		a.awaitGone(pod)
	}
	if drain.Wait() != 0 {
		t.Error("kubectl drain failed")
	}
	a.finish(2)
}

func testCap(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "cap", replicas: 1, annotations: "limpet.dev/hold: 20s"})
	a.update("2")
	pod := a.awaitHeld(1)[0]
	span, _ := held.Of(pod.Annotations)
	if span.Until.Sub(span.Since) < 20*time.Second {
		t.Errorf("the hold is %+v", span)
	}
	a.settle(1)
	a.awaitEvent("Deployment", "HoldEnded", "reached the cap")
	harms := a.use()
	if len(harms) != len(kinds) {
		t.Errorf("each session should have moved: %+v", harms)
	}
	for _, h := range harms {
		if h.seen.Before(span.Until) || h.kind == apps.YWebsocket && (h.Error != "" || h.CloseCode != 1012) {
			t.Errorf("with the cap at %v, a session of %s had at %v: %+v", span.Until, h.kind, h.seen, h.Answer)
		}
	}
}

func testEndingEarly(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "early", replicas: 1, annotations: asks + `, limpet.dev/hold-max-pods: "1"`})
	replace := func(version string) (old corev1.Pod) {
		a.fill()
		old = a.pods(isOpen)[0]
		a.update(version)
		a.await(1, "held, called "+old.Name, func(p corev1.Pod) bool { return isHeld(p) && p.UID == old.UID })
		return old
	}
	first := replace("2")
	span, _ := held.Of(a.pods(isHeld)[0].Annotations)
	process.Eventually(t, "the next second, so that one hold is the older", func() bool { return time.Since(span.Since) > time.Second })
	second := replace("3")
	a.awaitEvent("Deployment", "HoldLimit", first.Name)
	a.awaitGone(first)

	l.limpet(t, "holds", "release", a.namespace+"/"+second.Name)
	a.awaitGone(second)
	a.awaitEvent("Deployment", "HoldEnded", "(released)")

	replace("4")
	a.fill()
	a.await(1, "open, with a cost", func(p corev1.Pod) bool { return isOpen(p) && p.Annotations[corev1.PodDeletionCost] != "" })
	a.kubectl("annotate", "service", "app", "limpet.dev/hold-")
	a.settle(1)
	a.await(1, "with no annotation", func(p corev1.Pod) bool { return len(p.Annotations) == 0 })
}

func testControl(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "control", replicas: 2, annotations: "note: none"})
	old := a.pods(isOpen)
	a.update("2")
	for _, pod := range old {
		a.awaitGone(pod)
	}
	a.settle(2)
	harms := a.use()
	if len(harms) != a.begun {
		t.Errorf("without a hold, all %d sessions should have moved or failed: %+v", a.begun, harms)
	}
	if selector := a.kubectl("get", "validatingwebhookconfiguration", configuration, "-o", "jsonpath={..namespaceSelector}"); !strings.Contains(selector, `"default"`) || strings.Contains(selector, a.namespace) {
		t.Errorf("the webhook should be called only where a Service asks, but selects %s", selector)
	}
	if n := len(a.pods(func(p corev1.Pod) bool { return len(p.Annotations) > 0 })); n > 0 {
		t.Errorf("%d pods have annotations, though their Service asked for nothing", n)
	}
}
