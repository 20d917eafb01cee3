//go:build lab

package hold

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/test/apps"
	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

const configuration = "limpet-hold"

// A lab is the cluster that all scenarios share.
type lab struct {
	*cluster.Cluster
	nodes    *chart.Nodes
	gateways []string // addresses
	clients  *apps.Clients
}

func TestHold(t *testing.T) {
	process.Limpet(t)
	c := cluster.Start(t, cluster.Workloads)
	l := &lab{Cluster: c, clients: apps.StartClients(t), nodes: chart.StartNodes(t, c, map[string]chart.Image{
		"app": func(pod *corev1.Pod, ip netip.Addr) (*process.Process, bool) {
			return apps.Serve(t, pod.Name+"/"+string(pod.UID), ip, apps.YWebsocket, apps.MCP), true
		},
		"unused": func(*corev1.Pod, netip.Addr) (*process.Process, bool) { return nil, true },
		"broken": func(*corev1.Pod, netip.Addr) (*process.Process, bool) { return nil, false },
	})}
	defer l.nodes.Stop()
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: none, annotations: {limpet.dev/hold: 1m}}, spec: {selector: {app: none}, ports: [{port: 1}]}}`)
	l.install(t, true)
	for _, pod := range l.awaitReady(t, "gateway", 3) {
		l.gateways = append(l.gateways, pod.Status.PodIP)
	}

	l.together(t, map[string]scenario{
		"a rollout and its undo":       testRollout,
		"pods that never become ready": testNeverReady,
		"scale-downs":                  testScaleDown,
		"a StatefulSet":                testStatefulSet,
		"Recreate":                     testRecreate,
		"draining a Deployment":        testDrain,
		"draining a StatefulSet":       testDrainStatefulSet,
		"the cap":                      testCap,
		"ending holds early":           testEndingEarly,
		"without the annotation":       testControl,
		"the account's limits":         testAccount,
	})
	// These concern the whole cluster.
	l.together(t, map[string]scenario{"failures of the webhook": testFailures})
	l.together(t, map[string]scenario{"removing it": testRemoval})
}

type scenario func(*testing.T, *lab)

// together does not use t.Parallel, which would run only as many as there are cores. They mostly wait.
func (l *lab) together(t *testing.T, scenarios map[string]scenario) {
	var running sync.WaitGroup
	for name, run := range scenarios {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				lent := *l
				lent.Cluster = l.For(t)
				run(t, &lent)
			})
		})
	}
	running.Wait()
}

func (l *lab) install(t *testing.T, hold bool) {
	t.Helper()
	if !hold {
		chart.Helm(t, l.Cluster, "replicas=3", "hold.enabled=false")
		return
	}
	chart.Helm(t, l.Cluster, "replicas=3")
	l.setTimeout(t, 30) // a machine that stalls for the chart's three seconds would fail open
	l.awaitWebhook(t)
}

func (l *lab) setTimeout(t *testing.T, seconds int) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"webhooks": [{"name": "hold-0.limpet.dev", "timeoutSeconds": %d}, {"name": "hold-1.limpet.dev", "timeoutSeconds": %[1]d}]}`, seconds)
	_, err := l.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(t.Context(), configuration, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	process.Check(t, err)
}

// awaitWebhook returns once the API server calls both replicas about the namespace "default".
func (l *lab) awaitWebhook(t *testing.T) {
	t.Helper()
	for _, pod := range l.awaitReady(t, "hold", 2) {
		process.Eventually(t, "the API server to call "+pod.Name, func() bool {
			if err := l.evictDry("default", "none"); !apierrors.IsNotFound(err) {
				t.Fatalf("evicting a pod that does not exist: %v", err)
			}
			return metric(pod.Status.PodIP, `limpet_hold_reviews_total{answer="allowed"}`) > 0
		})
	}
}

// evictDry asks as kubectl drain --dry-run=server does.
func (l *lab) evictDry(namespace, name string) error {
	body := fmt.Appendf(nil, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}, "deleteOptions": {"dryRun": ["All"]}}`, name)
	return l.Client.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
		SetHeader("Content-Type", "application/json").Body(body).MaxRetries(0).Do(context.Background()).Error()
}

func (l *lab) awaitReady(t *testing.T, component string, n int) (pods []corev1.Pod) {
	t.Helper()
	process.Eventually(t, fmt.Sprint(n, " ready pods of ", component), func() bool {
		list, err := l.Client.CoreV1().Pods(chart.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=" + component})
		process.Check(t, err)
		pods = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !endpoints.PodReady(&p) })
		return len(pods) == n
	})
	return pods
}

// addNode adds one for the pods of a namespace alone.
func (l *lab) addNode(namespace, name string) {
	l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {for: %s}}}`, name, namespace))
}

func (l *lab) drain(t *testing.T, node string) *process.Process {
	return process.Start(t, "kubectl", "--kubeconfig", l.Kubeconfig, "--cache-dir", t.TempDir(), "drain", node)
}

func (l *lab) limpet(t *testing.T, args ...string) string {
	t.Helper()
	for _, gateway := range l.gateways {
		args = append(args, "--control", gateway+":9091")
	}
	return process.Run(t, process.Limpet(t), append(args, "--kubeconfig", l.Kubeconfig)...)
}

// get returns the status 0 if there is no answer.
func get(url, host string) (status int, body string) {
	request, _ := http.NewRequest(http.MethodGet, url, nil) // the tests write the URLs
	request.Host, request.Close = host, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// metric returns one series of the pod at ip, or 0.
func metric(ip, series string) (value float64) {
	_, text := get("http://"+ip+":9090/metrics", "")
	_, after, _ := strings.Cut(text, "\n"+series+" ")
	_, _ = fmt.Sscan(after, &value)
	return value
}
