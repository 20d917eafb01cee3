//go:build lab

package hold

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/test/apps"
	"limpet.dev/limpet/test/process"
)

const (
	asks     = "limpet.dev/hold: 30m, limpet.dev/hold-idle: 2s"
	surge    = "strategy: {rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}"
	stateful = "serviceName: app"
)

// A workload is called "app", as its Service is. Nothing in its pod template is for Limpet.
type workload struct {
	namespace   string
	kind        string // Deployment
	replicas    int
	spec        string // surge
	annotations string // of the Service: asks
	image       string // app
	ownNode     bool   // it runs on NAMESPACE-1, and has a disruption budget
}

// An app is a workload that runs, with the sessions that the test has on it.
type app struct {
	*lab
	workload
	*traffic
	t *testing.T
}

const manifests = `
apiVersion: v1
kind: Service
metadata: {name: app, namespace: NAMESPACE, annotations: {limpet.dev/placement: least-sessions, %s}}
spec: {selector: {app: app}, ports: [{name: rooms, port: %d}, {name: mcp, port: %d}]}
---
apiVersion: apps/v1
kind: %s
metadata: {name: app, namespace: NAMESPACE}
spec:
  replicas: %d
  %s
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {nodeSelector: {%s}, containers: [{name: app, image: %s}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: rooms, namespace: NAMESPACE, annotations: {limpet.dev/affinity: "path:/rooms/{key}"}}
spec:
  ingressClassName: limpet
  rules: [{host: NAMESPACE.example.com, http: {paths: [{path: /rooms, pathType: Prefix, backend: {service: {name: app, port: {name: rooms}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: mcp, namespace: NAMESPACE, annotations: {limpet.dev/affinity: mcp}}
spec:
  ingressClassName: limpet
  rules: [{host: NAMESPACE.example.com, http: {paths: [{path: /mcp, pathType: Prefix, backend: {service: {name: app, port: {name: mcp}}}}]}}]
`

const budget = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: app, namespace: NAMESPACE}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: app}}}
---`

// deploy returns once each pod has sessions of both clients, which are in use until the test ends.
func (l *lab) deploy(t *testing.T, w workload) *app {
	t.Helper()
	w.kind, w.spec, w.annotations, w.image = cmp.Or(w.kind, "Deployment"), cmp.Or(w.spec, surge), cmp.Or(w.annotations, asks), cmp.Or(w.image, "app")
	a := &app{lab: l, workload: w, t: t}
	l.AddNamespace(w.namespace)
	text, selector := manifests, ""
	if w.ownNode {
		l.addNode(w.namespace, w.namespace+"-1")
		text, selector = budget+text, "for: "+w.namespace
	}
	text = fmt.Sprintf(text, w.annotations, apps.YWebsocket.Port(), apps.MCP.Port(), w.kind, w.replicas, w.spec, selector, w.image)
	l.Apply(strings.ReplaceAll(text, "NAMESPACE", w.namespace))
	pod := a.awaitOpen(w.replicas)[0]
	if strings.Contains(w.annotations, "limpet.dev/hold:") {
		process.Eventually(t, "the hold to be in force", func() bool { return strings.Contains(fmt.Sprint(l.evictDry(w.namespace, pod.Name)), "Service app") })
	}
	if w.image != "app" {
		return a
	}
	host := w.namespace + ".example.com"
	var doors []string
	for _, gateway := range l.gateways {
		doors = append(doors, gateway+":8080")
		process.Eventually(t, "the routes", func() bool {
			status, _ := get("http://"+gateway+":8080/mcp", host)
			return status == http.StatusNotAcceptable // the MCP server's answer to a browser
		})
	}
	a.traffic = startTraffic(t, l.clients, w.namespace, apps.Balance(t, host, doors...))
	a.fill()
	return a
}

// id is the name by which a pod answers. A StatefulSet's pod that is made again has another.
func id(pod corev1.Pod) string { return pod.Name + "/" + string(pod.UID) }

func isHeld(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Annotations[held.AnnotationSince] != ""
}

func isOpen(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && endpoints.PodReady(&pod) && !isHeld(pod)
}

func anyPod(corev1.Pod) bool { return true }

func (a *app) pods(wanted func(corev1.Pod) bool) []corev1.Pod {
	a.t.Helper()
	list, err := a.Client.CoreV1().Pods(a.namespace).List(a.t.Context(), metav1.ListOptions{})
	process.Check(a.t, err)
	return slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return !wanted(p) })
}

func (a *app) await(n int, what string, wanted func(corev1.Pod) bool) (pods []corev1.Pod) {
	a.t.Helper()
	process.Eventually(a.t, fmt.Sprint(n, " pods ", what), func() bool { pods = a.pods(wanted); return len(pods) == n })
	return pods
}

func (a *app) awaitHeld(n int) []corev1.Pod { a.t.Helper(); return a.await(n, "that are held", isHeld) }

func (a *app) awaitOpen(n int) []corev1.Pod {
	a.t.Helper()
	return a.await(n, "that take new sessions", isOpen)
}

func (a *app) awaitGone(pod corev1.Pod) {
	a.t.Helper()
	a.await(0, "like "+id(pod), func(p corev1.Pod) bool { return p.UID == pod.UID })
}

// fill begins sessions until each open pod has both kinds. None may go to a held pod.
func (a *app) fill() {
	a.t.Helper()
	var open []string
	for _, pod := range a.pods(anyPod) {
		state := "draining"
		if isOpen(pod) {
			state, open = "ready", append(open, id(pod))
		} else if !isHeld(pod) {
			continue
		}
		for _, gateway := range a.gateways {
			process.Eventually(a.t, pod.Name+" to be "+state+" at each gateway", func() bool {
				_, load := get("http://"+gateway+":9090/sessions/"+a.namespace+"/"+pod.Name, "")
				return strings.Contains(load, `"state":"`+state+`"`)
			})
		}
	}
	a.beginOn(open)
}

func (a *app) kubectl(args ...string) string {
	a.t.Helper()
	return a.Kubectl(append(args, "--namespace", a.namespace)...)
}

func (a *app) name() string { return a.kind + "/app" }

// update begins a rollout.
func (a *app) update(version string) {
	a.t.Helper()
	a.kubectl("set", "env", a.name(), "VERSION="+version)
}

func (a *app) awaitRollout() {
	a.t.Helper()
	a.kubectl("rollout", "status", a.name(), "--timeout", process.Patience.String())
}

func (a *app) scale(n int) {
	a.t.Helper()
	a.kubectl("scale", a.name(), fmt.Sprint("--replicas=", n))
}

func (a *app) awaitEvent(kind, reason, text string) {
	a.t.Helper()
	process.Eventually(a.t, fmt.Sprintf("an Event %s on a %s with %q", reason, kind, text), func() bool {
		events, err := a.Client.CoreV1().Events(a.namespace).List(a.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=" + kind + ",reason=" + reason})
		process.Check(a.t, err)
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}

// finish checks that no session has suffered, ends them all, and waits for just the pods that were asked for.
func (a *app) finish(replicas int) {
	a.t.Helper()
	a.check()
	a.end("")
	a.settle(replicas)
}

func (a *app) settle(replicas int) {
	a.t.Helper()
	process.Eventually(a.t, fmt.Sprint("just ", replicas, " pods, each with its own controller"), func() bool {
		pods := a.pods(anyPod)
		return len(pods) == replicas && !slices.ContainsFunc(pods, func(p corev1.Pod) bool {
			return !isOpen(p) || metav1.GetControllerOf(&p).Kind == "Deployment" || p.Annotations["limpet.dev/drain"] != ""
		})
	})
}
