//go:build lab

package journal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A scenario makes an app lose pods, whose sessions then move with the cause and a detail that has this text.
type scenario struct {
	workload
	act           func(*app)
	lost          int
	cause, detail string
}

const notReady = `"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "NOW"}, {"type": "ContainersReady", "status": "False"}]`

func run(args string) func(*app) { return func(a *app) { a.kubectl(args) } }

func roll(a *app) {
	a.kubectl("rollout restart deployment/app")
	a.kubectl("rollout status deployment/app")
}

// crash lets the sessions meet the closed port before the kubelet reports anything.
func crash(state string) func(*app) {
	return func(a *app) {
		a.kill(a.pods[0])
		a.visitAll()
		a.report(a.pods[0], `{`+notReady+`, "containerStatuses": [{"name": "app", "state": {"terminated": `+state+`}}]}`)
	}
}

// The pod's successor never starts, so its sessions cannot stay with its name.
func rollStatefulSet(a *app) {
	a.kubectl(`patch statefulset/app --type merge -p {"spec":{"template":{"spec":{"nodeSelector":{"no":"node"}}}}}`)
}

func evict(a *app) {
	process.Check(a.t, a.Client.CoreV1().Pods(a.namespace).EvictV1(a.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: a.pods[0].Name}}))
}

// held waits for the webhook before it acts.
func held(act func(*app)) func(*app) {
	return func(a *app) {
		process.Eventually(a.t, "the hold to be in force", func() bool {
			dry := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: a.pods[0].Name}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{"All"}}}
			err := a.Client.CoreV1().RESTClient().Post().Namespace(a.namespace).Resource("pods").Name(dry.Name).SubResource("eviction").Body(dry).MaxRetries(0).Do(a.t.Context()).Error()
			return strings.Contains(fmt.Sprint(err), "Service app")
		})
		act(a)
	}
}

var (
	stateful  = workload{kind: "StatefulSet", spec: "serviceName: app"}
	scenarios = map[string]scenario{
		"rollout":          {workload{}, roll, 3, "rollout", "Deployment app replaced its revision 1"},
		"recreate":         {workload{spec: "strategy: {type: Recreate}"}, roll, 3, "rollout", "Deployment app"},
		"scale-down":       {workload{}, run("scale deployment/app --replicas 1"), 2, "scale-down", "scaled to 1"},
		"stateful-rollout": {stateful, rollStatefulSet, 1, "rollout", "StatefulSet app"},
		"stateful-scale":   {stateful, run("scale statefulset/app --replicas 2"), 1, "scale-down", "scaled to 2"},
		"delete":           {workload{}, func(a *app) { a.kubectl("delete pod " + a.pods[0].Name) }, 1, "operator", "directly"},
		"force-delete":     {workload{}, func(a *app) { a.kubectl("delete --force pod " + a.pods[0].Name) }, 1, "operator", "directly"},
		"eviction":         {workload{}, evict, 1, "eviction", "Eviction API"},
		"crash":            {workload{}, crash(`{"exitCode": 2, "reason": "Error"}`), 1, "crash", "code 2"},
		"out-of-memory":    {workload{}, crash(`{"exitCode": 137, "reason": "OOMKilled"}`), 1, "out-of-memory", "container app"},
		"refused":          {workload{}, func(a *app) { a.kill(a.pods[0]) }, 0, "refused", ""},
		"not-ready": {workload{}, func(a *app) {
			a.report(a.pods[0], `{`+notReady+`, "containerStatuses": [{"name": "app", "state": {"running": {}}}]}`)
		}, 1, "not-ready", "container app is running"},
		"hold-cap":   {workload{annotations: "limpet.dev/hold: 10s"}, held(roll), 3, "hold-cap", ""},
		"hold-quiet": {workload{annotations: "limpet.dev/hold: 30m, limpet.dev/hold-idle: 10s"}, held(run("scale deployment/app --replicas 2")), 1, "scale-down", "scaled to 2"},
	}
)

func TestCauses(t *testing.T) {
	l := startLab(t)
	defer l.nodes.Stop()
	// These mostly wait, so they do not use t.Parallel, which would run only as many as there are cores.
	var running sync.WaitGroup
	start := func(name string, test func(*testing.T, *lab)) {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				lent := *l
				lent.Cluster = l.For(t)
				test(t, &lent)
			})
		})
	}
	start("node-lost", testNodeLost)
	for name, s := range scenarios {
		start(name, func(t *testing.T, l *lab) { s.check(l.deploy(t, name, s.workload)) })
	}
	running.Wait()
	start("after a restart of every replica", testRestart)
	running.Wait()
}

func (s scenario) check(a *app) {
	s.act(a)
	if a.awaitLoss(s.lost); s.lost == len(a.pods) {
		a.awaitReady(a.t, a.namespace, "", 3)
	}
	a.visitAll()
	a.expectMoves(s.cause, s.detail)
	a.expectEvents(s.lost, s.cause)
}

// The node stops renewing its Lease, and the real controller finds that out.
func testNodeLost(t *testing.T, l *lab) {
	ip, _ := cluster.NextPodIPs()
	l.AddNode("doomed", ip)
	l.Kubectl("label", "node", "doomed", "for=node-lost")
	stop := l.heartbeat(t, "doomed")
	a := l.deploy(t, "node-lost", workload{podSpec: "nodeSelector: {for: node-lost}"})
	for _, pod := range a.pods {
		a.report(pod, `{"conditions": [{"type": "Ready", "status": "True"}, {"type": "ContainersReady", "status": "True"}]}`)
	}
	l.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: spare, namespace: node-lost, labels: {app: app}}, spec: {containers: [{name: app, image: app}]}}`)
	stop()
	l.Kubectl("wait", "node/doomed", "--for=condition=Ready=Unknown", "--timeout=3m")
	a.awaitLoss(3)
	for _, pod := range a.pods {
		a.kill(pod)
	}
	a.visitAll()
	a.expectMoves("node-lost", "doomed")
	a.expectEvents(3, "node-lost")
}

// Sessions return only after their pod has gone and no replica that saw it is left.
func testRestart(t *testing.T, l *lab) {
	a := l.deploy(t, "restart", workload{})
	a.kubectl("scale deployment/app --replicas 1")
	a.awaitLoss(2)
	a.expectEvents(2, "scale-down")
	sessions := a.sessions
	a.sessions = slices.Concat(sessions[:3], sessions[6:9])
	a.visitAll()
	a.expectMoves("scale-down", "")

	old := map[string]bool{}
	for _, pod := range l.gateways {
		old[pod.Name] = true
	}
	l.Kubectl(append([]string{"delete", "pod", "-n", chart.Namespace}, slices.Collect(maps.Keys(old))...)...)
	l.gateways = l.awaitReady(t, chart.Namespace, "app.kubernetes.io/component=gateway", 2)
	if slices.ContainsFunc(l.gateways, func(p corev1.Pod) bool { return old[p.Name] }) {
		t.Fatal("a gateway was not replaced")
	}
	a.sessions = sessions
	a.visitAll()
	a.expectMoves("scale-down", "scaled to 1")
}
