//go:build lab

package hold

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/process"
)

func testAccount(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "account", replicas: 1, image: "unused"})
	pod := a.pods(isOpen)[0]
	client, err := kubernetes.NewForConfig(l.As(chart.Namespace, "limpet-hold"))
	process.Check(t, err)
	pods, dry := client.CoreV1().Pods(a.namespace), []string{metav1.DryRunAll}
	for patch, refusal := range map[string]string{
		`{"spec": {"containers": [{"name": "app", "image": "other"}]}}`: "only activeDeadlineSeconds",
		`{"metadata": {"annotations": {"other": "1"}}}`:                 "only its own annotations",
		`{"metadata": {"labels": {"app": null}}}`:                       "only the label",
		`{"metadata": {"ownerReferences": null}}`:                       "only between",
		`{"metadata": {"finalizers": ["example.com/stay"]}}`:            "finalizers",
	} {
		if _, err := pods.Patch(t.Context(), pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dry}); !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("the patch %s gave %v", patch, err)
		}
	}
	if err := pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{DryRun: dry}); !strings.Contains(fmt.Sprint(err), "only a pod that it holds") {
		t.Errorf("deleting a pod that is not held gave %v", err)
	}

	webhooks := client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	for what, edit := range map[string]func(*admissionregistrationv1.ValidatingWebhook){
		"rules": func(w *admissionregistrationv1.ValidatingWebhook) { w.Rules[0].Resources = []string{"configmaps"} },
		"failurePolicy": func(w *admissionregistrationv1.ValidatingWebhook) {
			w.FailurePolicy = new(admissionregistrationv1.Fail)
		},
		"Service": func(w *admissionregistrationv1.ValidatingWebhook) { w.ClientConfig.Service.Name = "other" },
	} {
		err := retry.OnError(wait.Backoff{Steps: 100}, apierrors.IsConflict, func() error {
			object, err := l.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), configuration, metav1.GetOptions{})
			process.Check(t, err)
			edit(&object.Webhooks[0])
			_, err = webhooks.Update(t.Context(), object, metav1.UpdateOptions{DryRun: dry})
			return err
		})
		if !strings.Contains(fmt.Sprint(err), "may change only") {
			t.Errorf("changing the webhook's %s gave %v", what, err)
		}
	}

	// Only the API server is told the webhook's path.
	stranger := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	response, err := stranger.Post("https://"+l.awaitReady(t, "hold", 2)[0].Status.PodIP+":9443/", "application/json", strings.NewReader(`{"request": {}}`))
	process.Check(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusNotFound {
		t.Errorf("a review without the path was answered %s", response.Status)
	}

	a.kubectl("delete", "pod", pod.Name) // a person's deletion is never held
	a.settle(1)
}

func testFailures(t *testing.T, l *lab) {
	a := l.deploy(t, workload{namespace: "failures", kind: "StatefulSet", spec: stateful, replicas: 1})
	hanging, down := operations(t, l, "hanging"), operations(t, l, "down")
	replicas := l.awaitReady(t, "hold", 2)
	first, second := l.nodes.Process(chart.Namespace, replicas[0].Name), l.nodes.Process(chart.Namespace, replicas[1].Name)
	a.update("2")
	pod := a.awaitHeld(1)[0]

	// The cluster is not told, so the API server goes on calling it.
	first.Kill()
	refusals := func() float64 { return metric(replicas[1].Status.PodIP, `limpet_hold_reviews_total{answer="refused"}`) }
	for i := range 5 {
		before := refusals()
		a.kubectl("annotate", "--overwrite", "pod", pod.Name, fmt.Sprint("wake=", i))
		process.Eventually(t, "the StatefulSet to try again", func() bool { return refusals() > before })
	}
	a.check()
	a.end("")
	a.awaitGone(pod)

	l.setTimeout(t, 3)
	second.Signal(syscall.SIGSTOP)
	l.together(t, hanging)
	second.Kill()
	l.together(t, down)

	// kubectl's own wait can miss the deletion of a pod whose name returns at once.
	l.Kubectl("delete", "pod", "--wait=false", "--namespace", chart.Namespace, replicas[0].Name, replicas[1].Name)
	l.awaitWebhook(t)
	l.setTimeout(t, 30)
}

// operations returns each operation, to be run later, on a Service whose hold is in force and would never end.
func operations(t *testing.T, l *lab, state string) map[string]scenario {
	operation := func(name string, w workload, run func(*app)) scenario {
		w.namespace, w.replicas, w.image, w.annotations = state+"-"+name, 2, "unused", "limpet.dev/hold: 24h, limpet.dev/hold-idle: 24h"
		a := l.deploy(t, w)
		return func(t *testing.T, l *lab) {
			a.t, a.lab = t, l
			last := a.pods(isOpen)[1]
			run(a)
			a.awaitGone(last)
		}
	}
	rollout := func(a *app) { a.update("2"); a.awaitRollout(); a.settle(2) }
	return map[string]scenario{
		state + ", a rollout":     operation("rollout", workload{}, rollout),
		state + ", a StatefulSet": operation("stateful", workload{kind: "StatefulSet", spec: stateful}, rollout),
		state + ", Recreate":      operation("recreate", workload{spec: "strategy: {type: Recreate}"}, rollout),
		state + ", a scale-down":  operation("scale-down", workload{}, func(a *app) { a.scale(0); a.settle(0) }),
		state + ", a drain": operation("drain", workload{ownNode: true}, func(a *app) {
			a.addNode(a.namespace, a.namespace+"-2")
			if a.drain(a.t, a.namespace+"-1").Wait() != 0 {
				a.t.Error("kubectl drain failed")
			}
			a.settle(2)
		}),
	}
}

func testRemoval(t *testing.T, l *lab) {
	clean := func() {
		t.Helper()
		pods, err := l.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		process.Check(t, err)
		for _, pod := range pods.Items {
			for key := range pod.Annotations {
				if pod.DeletionTimestamp == nil && (strings.HasPrefix(key, "limpet.dev/") || key == corev1.PodDeletionCost) {
					t.Errorf("%s/%s still has %s", pod.Namespace, pod.Name, key)
				}
			}
		}
	}
	rolling := l.deploy(t, workload{namespace: "removal", replicas: 1})
	rolling.update("2")
	rolling.awaitHeld(1)
	rolling.fill()
	rolling.await(1, "open, with a cost", func(p corev1.Pod) bool { return isOpen(p) && p.Annotations[corev1.PodDeletionCost] != "" })
	l.install(t, false)
	clean()
	rolling.settle(1)
	rolling.awaitEvent("Service", "HoldNotInstalled", "hold.enabled=true")

	l.awaitReady(t, "hold", 0)
	l.install(t, true)
	set := l.deploy(t, workload{namespace: "removal-set", kind: "StatefulSet", spec: stateful, replicas: 1, annotations: "limpet.dev/hold: 30m"})
	set.update("2")
	set.awaitHeld(1)
	// This pod's budget forbids its eviction, and its replacement has no node.
	stuck := l.deploy(t, workload{namespace: "removal-stuck", replicas: 1, ownNode: true})
	stuck.kubectl("patch", "poddisruptionbudget", "app", "--type=merge", "-p", `{"spec": {"maxUnavailable": 0}}`)
	drain := l.drain(t, "removal-stuck-1")
	pod := stuck.awaitHeld(1)[0]
	drain.Kill()
	set.end("") // their clients would look for the gateways
	stuck.end("")
	rolling.end("")
	chart.Uninstall(t, l.Cluster)
	clean()
	set.settle(1)
	stuck.settle(1)
	if now := stuck.pods(anyPod)[0]; now.UID != pod.UID {
		t.Errorf("%s was removed against its budget", pod.Name)
	}
}
