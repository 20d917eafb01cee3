//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("hold", holdSuite) }

func holdSuite(b *rig.B) {
	pods := b.Size(100, 10)
	b.Row(rig.Row{
		Name: "delete", Unit: "µs of CPU a refused delete", Targets: flat,
		Contenders: bothSizes(func(b *rig.B, times int) rig.Trial { return startHeldApp(b, times*pods).refuseDeletes }),
	})
	b.Row(rig.Row{
		Name: "quiet", Unit: "seconds until a quiet pod is gone, slowest of 3", Cold: true, Repeats: 3, Targets: []rig.Target{rig.AtMost(5)},
		Contenders: []rig.Contender{{Name: "Limpet", Start: func(b *rig.B) rig.Trial { return startHeldApp(b, pods).scaleDown }}},
	})
}

// A heldApp is a Deployment that asks for holds, in a cluster of its own with the chart installed. Its pods have no process.
type heldApp struct {
	*cluster.Cluster
	b        *rig.B
	size     int
	pods     []corev1.Pod
	replicas []corev1.Pod // of limpet hold
	// controller has the account of the ReplicaSet controller.
	controller kubernetes.Interface
}

const heldManifests = `
apiVersion: v1
kind: Service
metadata: {name: app, annotations: {limpet.dev/affinity: cookie, limpet.dev/hold: 30m, limpet.dev/hold-idle: 1s}}
spec: {selector: {app: app}, ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app}
spec: {ingressClassName: limpet, defaultBackend: {service: {name: app, port: {number: 80}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: %d
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {containers: [{name: app, image: app}]}
`

func startHeldApp(b *rig.B, size int) *heldApp {
	a := &heldApp{Cluster: cluster.Start(b, cluster.Workloads), b: b, size: size}
	nodes := chart.StartNodes(b, a.Cluster, map[string]chart.Image{
		"app": func(*corev1.Pod, netip.Addr) (*process.Process, bool) { return nil, true },
	})
	b.Cleanup(nodes.Stop)
	chart.Helm(b, a.Cluster, "replicas=1", "pins.store=memory")
	a.Apply(fmt.Sprintf(heldManifests, size))
	a.awaitPods(chart.Namespace, "app.kubernetes.io/component=gateway", 1)
	a.replicas = a.awaitPods(chart.Namespace, "app.kubernetes.io/component=hold", 2)
	a.pods = a.awaitPods("default", "", size)

	config := rest.CopyConfig(a.Config)
	config.Impersonate.UserName = "system:serviceaccount:kube-system:replicaset-controller"
	var err error
	a.controller, err = kubernetes.NewForConfig(config)
	b.Check(err)
	process.Eventually(b, "the hold to be in force", func() bool { return a.refused(a.pods[0]) })
	return a
}

// awaitPods waits until there are just n, and all are ready.
func (a *heldApp) awaitPods(namespace, selector string, n int) (pods []corev1.Pod) {
	process.Eventually(a.b, fmt.Sprint(n, " pods in ", namespace), func() bool {
		list, err := a.Client.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
		a.b.Check(err)
		pods = list.Items
		return len(pods) == n && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return !endpoints.PodReady(&p) })
	})
	return pods
}

// refused makes a dry run, which takes the whole decision and leaves out the one write of the mark.
func (a *heldApp) refused(pod corev1.Pod) bool {
	err := a.controller.CoreV1().Pods(pod.Namespace).Delete(context.Background(), pod.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	return apierrors.IsTooManyRequests(err)
}

// refuseDeletes counts all the CPU time of both replicas, with their passes over the pods.
func (a *heldApp) refuseDeletes(d time.Duration) rig.Sample {
	const cpu = "process_cpu_seconds_total"
	before, started, deletes := a.metric(cpu), time.Now(), 0
	for ; time.Since(started) < d; deletes++ {
		if pod := a.pods[deletes%len(a.pods)]; !a.refused(pod) {
			a.b.Fatalf("the deletion of %s was not refused", pod.Name)
		}
	}
	return rig.Sample{Value: 1e6 * (a.metric(cpu) - before) / float64(deletes), Rate: float64(deletes) / time.Since(started).Seconds()}
}

// scaleDown takes the time from before a scale-down until its pod has left the API server.
func (a *heldApp) scaleDown(time.Duration) (s rig.Sample) {
	const quiet, tries = `limpet_hold_ended_total{cause="quiet"}`, 3
	before := a.metric(quiet)
	for range tries {
		started := time.Now()
		a.Apply(fmt.Sprintf(heldManifests, a.size-1))
		a.awaitPods("default", "", a.size-1)
		s.Value = max(s.Value, time.Since(started).Seconds())
		a.Apply(fmt.Sprintf(heldManifests, a.size))
		a.awaitPods("default", "", a.size)
	}
	if held := a.metric(quiet) - before; held != tries {
		a.b.Fatalf("%v of %d pods were held until they were quiet", held, tries)
	}
	return s
}

// metric sums a series over the replicas.
func (a *heldApp) metric(series string) (sum float64) {
	for _, replica := range a.replicas {
		response, err := http.Get("http://" + replica.Status.PodIP + ":9090/metrics")
		a.b.Check(err)
		text, err := io.ReadAll(response.Body)
		a.b.Check(err)
		a.b.Check(response.Body.Close())
		if _, after, found := strings.Cut(string(text), "\n"+series+" "); found {
			var value float64
			_, err := fmt.Sscan(after, &value)
			a.b.Check(err)
			sum += value
		}
	}
	return sum
}
