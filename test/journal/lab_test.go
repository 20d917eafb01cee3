//go:build lab

package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// A lab is the cluster that all scenarios share. No kubelet runs, so the tests write what one would report.
type lab struct {
	*cluster.Cluster
	nodes    *chart.Nodes
	gateways []corev1.Pod
	servers  *sync.Map // an *http.Server for each pod's UID
}

func startLab(t *testing.T) *lab {
	process.Limpet(t)
	l := &lab{Cluster: cluster.Start(t, cluster.Controllers("endpointslice-controller", "node-lifecycle-controller"), cluster.Workloads), servers: new(sync.Map)}
	l.heartbeat(t, cluster.NodeName)
	l.nodes = chart.StartNodes(t, l.Cluster, map[string]chart.Image{"app": func(pod *corev1.Pod, ip netip.Addr) (*process.Process, bool) {
		l.servers.Store(pod.UID, serve(t, pod.Name, ip))
		return nil, true
	}})
	chart.Helm(t, l.Cluster, "replicas=2")
	l.gateways = l.awaitReady(t, chart.Namespace, "app.kubernetes.io/component=gateway", 2)
	return l
}

// serve answers with the pod's name.
func serve(t *testing.T, name string, ip netip.Addr) *http.Server {
	listener, err := net.Listen("tcp", ip.String()+":8000")
	process.Check(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) })}
	t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return server
}

// heartbeat renews a node's Lease until the test ends or stop is called.
func (l *lab) heartbeat(t *testing.T, node string) (stop func()) {
	l.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: kube-node-lease}}`, node))
	ctx, cancel := context.WithCancel(t.Context())
	var beating sync.WaitGroup
	beating.Go(func() {
		for tick := time.Tick(2 * time.Second); ctx.Err() == nil; {
			patch := fmt.Appendf(nil, `{"spec": {"renewTime": %q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
			_, _ = l.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	t.Cleanup(beating.Wait)
	return cancel
}

func (l *lab) awaitReady(t *testing.T, namespace, selector string, n int) (pods []corev1.Pod) {
	t.Helper()
	process.Eventually(t, fmt.Sprint(n, " ready pods in ", namespace), func() bool {
		list, err := l.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		process.Check(t, err)
		pods = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !endpoints.PodReady(&p) })
		return len(pods) == n
	})
	return pods
}

func ask[Answer any](t *testing.T, gateway corev1.Pod, method, route, body string) (answer Answer) {
	t.Helper()
	request, err := http.NewRequest(method, "http://"+gateway.Status.PodIP+":9091/api/v1/"+route, strings.NewReader(body))
	process.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	process.Check(t, err)
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", route, response.Status, err)
	}
	return answer
}

// A workload is called "app", as its Service is. Its zero value is a Deployment.
type workload struct{ kind, spec, podSpec, annotations string }

// An app is three pods, and the sessions that the test has on them.
type app struct {
	*lab
	t         *testing.T
	namespace string
	pods      []corev1.Pod
	sessions  []*session
}

type session struct {
	path, cookie string
	first, pod   string
	moves        int
}

const manifests = `
apiVersion: v1
kind: Service
metadata: {name: app, namespace: NAMESPACE, annotations: {limpet.dev/placement: least-sessions, %s}}
spec: {selector: {app: app}, ports: [{port: 8000}]}
---
apiVersion: apps/v1
kind: %s
metadata: {name: app, namespace: NAMESPACE}
spec:
  replicas: 3
  %s
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec: {containers: [{name: app, image: app}], %s}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: NAMESPACE, annotations: {limpet.dev/affinity: "query:room,cookie"}}
spec:
  ingressClassName: limpet
  rules: [{host: NAMESPACE.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 8000}}}}]}}]
`

// deploy returns once each pod has two rooms and two cookie sessions.
func (l *lab) deploy(t *testing.T, namespace string, w workload) *app {
	a := &app{lab: l, t: t, namespace: namespace}
	l.AddNamespace(namespace)
	l.Apply(strings.ReplaceAll(fmt.Sprintf(manifests, w.annotations, cmp.Or(w.kind, "Deployment"), w.spec, w.podSpec), "NAMESPACE", namespace))
	a.pods = l.awaitReady(t, namespace, "", 3)
	a.awaitPool("three ready pods", func(states map[string]string) bool {
		return slices.Equal(slices.Collect(maps.Values(states)), []string{"ready", "ready", "ready"})
	})
	for i := range 12 {
		s := &session{path: "/"}
		if i < 6 {
			s.path = fmt.Sprint("/?room=", i)
		}
		a.visit(s)
		s.first, a.sessions = s.pod, append(a.sessions, s)
	}
	// Kubernetes dates changes to the second, and a deletion in the second of another change is of no certain cause.
	made := time.Now().Truncate(time.Second)
	process.Eventually(t, "the next second", func() bool { return time.Since(made) > time.Second })
	return a
}

// awaitPool waits for the states of the Service's pods, by name, at every gateway.
func (a *app) awaitPool(what string, done func(map[string]string) bool) {
	a.t.Helper()
	for _, gateway := range a.gateways {
		process.Eventually(a.t, what, func() bool {
			states := map[string]string{}
			for _, pool := range ask[control.Status](a.t, gateway, http.MethodGet, "status", "").Pools {
				for _, pod := range pool.Pods {
					if name, ours := strings.CutPrefix(pod.Pod, a.namespace+"/"); ours {
						states[name] = pod.State
					}
				}
			}
			return done(states)
		})
	}
}

// visit sends the session's next request to every gateway, with the same cookie.
func (a *app) visit(s *session) {
	a.t.Helper()
	cookie := s.cookie
	for _, gateway := range a.gateways {
		process.Eventually(a.t, "an answer from a pod", func() bool {
			request, _ := http.NewRequest(http.MethodGet, "http://"+gateway.Status.PodIP+":8080"+s.path, nil) // the test writes the URL
			request.Host = a.namespace + ".example.com"
			request.Header.Set("Cookie", cmp.Or(cookie, s.cookie))
			response, err := http.DefaultClient.Do(request)
			process.Check(a.t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			if response.StatusCode != http.StatusOK {
				return false
			}
			if set := response.Cookies(); len(set) > 0 {
				s.cookie = set[0].Name + "=" + set[0].Value
			}
			if s.pod != "" && s.pod != string(body) {
				s.moves++
			}
			s.pod = string(body)
			return true
		})
	}
}

func (a *app) visitAll() {
	for _, s := range a.sessions {
		a.visit(s)
	}
}

func (a *app) kubectl(args string) { a.Kubectl(append(strings.Fields(args), "-n", a.namespace)...) }

// kill closes a pod's sockets, and tells Kubernetes nothing.
func (a *app) kill(pod corev1.Pod) {
	server, _ := a.servers.Load(pod.UID)
	_ = server.(*http.Server).Close()
}

func (a *app) report(pod corev1.Pod, status string) {
	patch := strings.ReplaceAll(`{"status": `+status+`}`, "NOW", time.Now().UTC().Format(time.RFC3339))
	_, err := a.Client.CoreV1().Pods(a.namespace).Patch(a.t.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	process.Check(a.t, err)
}

// awaitLoss waits until that many of the first pods have stopped serving.
func (a *app) awaitLoss(lost int) {
	a.t.Helper()
	a.awaitPool(fmt.Sprint("the loss of ", lost, " pods"), func(states map[string]string) bool {
		return lost == len(slices.DeleteFunc(slices.Clone(a.pods), func(p corev1.Pod) bool { return states[p.Name] == "ready" || states[p.Name] == "draining" }))
	})
}

// expectMoves checks that every gateway shows each move that the sessions saw, once, with that cause.
func (a *app) expectMoves(cause, detail string) {
	a.t.Helper()
	want := map[string]int{}
	for _, s := range a.sessions {
		if s.moves > 0 {
			want[fmt.Sprintf("%s/%s to %[1]s/%[3]s: %s", a.namespace, s.first, s.pod, cause)] += s.moves
		}
	}
	if len(want) == 0 {
		a.t.Fatal("no session has moved")
	}
	var moves control.Moves
	defer func() {
		if a.t.Failed() {
			a.t.Logf("want %v with %q, got %+v", want, detail, moves)
		}
	}()
	for _, gateway := range a.gateways {
		process.Eventually(a.t, "the moves and their cause", func() bool {
			got := map[string]int{}
			moves = ask[control.Moves](a.t, gateway, http.MethodPost, "moves", fmt.Sprintf(`{"pool": "%s/app"}`, a.namespace))
			for _, m := range moves.Moves {
				if got[fmt.Sprintf("%s to %s: %s", m.From, m.To, m.Cause)]++; !strings.Contains(m.Detail, detail) || m.Replica == "" {
					return false
				}
			}
			return maps.Equal(got, want)
		})
	}
}

// expectEvents checks that the Service has one Event for each lost pod, once every gateway has logged them.
func (a *app) expectEvents(lost int, cause string) {
	a.t.Helper()
	for _, gateway := range a.gateways {
		process.Eventually(a.t, "a log line for each loss", func() bool {
			return strings.Count(a.nodes.Process(chart.Namespace, gateway.Name).Output(), `stopped serving" pool=`+a.namespace+"/app ") == lost
		})
	}
	var events []corev1.Event
	process.Eventually(a.t, "the Events", func() bool {
		list, err := a.Client.CoreV1().Events(a.namespace).List(a.t.Context(), metav1.ListOptions{FieldSelector: "reason=PodLost"})
		process.Check(a.t, err)
		events = list.Items
		return len(events) >= lost
	})
	for _, e := range events {
		a.t.Log(e.Type, e.Message)
		if len(events) != lost || e.InvolvedObject.Kind != "Service" || !strings.Contains(e.Message, " 4 sessions ["+cause+"]") {
			a.t.Errorf("one of %d Events, about a %s, says: %s", len(events), e.InvolvedObject.Kind, e.Message)
		}
	}
}
