package compile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/model/objects"
)

func sliceDoc(name, family, ports string, endpoints ...string) string {
	return fmt.Sprintf("apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: %s, labels: {kubernetes.io/service-name: web}}\naddressType: %s\nports: [%s]\nendpoints: [%s]",
		name, family, ports, strings.Join(endpoints, ", "))
}

func endpointOf(addr, pod, conditions string) string {
	name, uid, _ := strings.Cut(pod, "#")
	return fmt.Sprintf("{addresses: [%q], targetRef: {kind: Pod, name: %s, uid: %q}, conditions: {%s}}", addr, name, uid, conditions)
}

func expectPods(t *testing.T, pods []affinity.Pod, want ...string) {
	t.Helper()
	var got []string
	for _, p := range pods {
		got = append(got, fmt.Sprint(strings.TrimPrefix(p.Name, "default/"), " ", p.State, " ", p.Endpoints))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestPodStates(t *testing.T) {
	for conditions, want := range map[string]affinity.State{
		"":             affinity.Ready,
		"ready: false": affinity.NotReady,
		"ready: false, serving: true, terminating: true": affinity.Draining,
		// As publishNotReadyAddresses reports them:
		"ready: true, serving: true, terminating: true":  affinity.Draining,
		"ready: true, serving: false, terminating: true": affinity.NotReady,
		"ready: true, serving: false":                    affinity.Draining,
	} {
		if pods, _ := endpoints.Pods(setOf(t, sliceDoc("a", "IPv4", "", endpointOf("10.0.0.1", "p", conditions))), "default", "web"); pods[0].State != want {
			t.Errorf("%s: got %s, want %s", conditions, pods[0].State, want)
		}
	}
}

func TestOnePodInSeveralSlices(t *testing.T) {
	pods, findings := endpoints.Pods(setOf(t,
		"apiVersion: v1\nkind: Pod\nmetadata: {name: marked, annotations: {limpet.dev/drain: 'true'}}",
		sliceDoc("a", "IPv6", "{name: http, port: 80}", endpointOf("fd00::1", "dual", "")),
		sliceDoc("b", "IPv4", "{name: http, port: 80}", endpointOf("10.0.0.1", "dual", ""), endpointOf("10.0.0.2", "reborn#old", "serving: true, terminating: true"),
			endpointOf("10.0.0.3", "marked", ""), "{addresses: [10.0.0.4], hostname: host}", "{addresses: [10.0.0.5]}",
			endpointOf("169.254.0.1", "link-local", "")),
		sliceDoc("c", "IPv4", "{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}", endpointOf("10.0.0.1", "dual", ""), endpointOf("10.0.0.9", "reborn#new", "")),
	), "default", "web")
	expectFindings(t, findings, "endpoints[5].addresses: 169.254.0.1 is a link-local")
	expectPods(t, pods,
		"10.0.0.5 ready [{10.0.0.5 [{http 80 tcp}]}]",
		"dual ready [{10.0.0.1 [{http 80 tcp} {dns 53 udp}]} {fd00::1 [{http 80 tcp}]}]",
		"host ready [{10.0.0.4 [{http 80 tcp}]}]",
		"marked draining [{10.0.0.3 [{http 80 tcp}]}]",
		"reborn ready [{10.0.0.9 [{http 80 tcp} {dns 53 udp}]}]",
	)
}

func TestASliceWhosePortsMatchNoneIsReported(t *testing.T) {
	_, findings := endpoints.Pods(setOf(t, serviceDoc("default/web", "", ""), sliceDoc("a", "IPv4", "{port: 80}", endpointOf("10.0.0.1", "p", ""))), "default", "web")
	expectFindings(t, findings, `give the port the name "http"`)
}

func TestPodPool(t *testing.T) {
	const running = "status: {podIP: 10.0.0.7, conditions: [{type: Ready, status: 'True'}]}"
	set := setOf(t,
		sliceDoc("a", "IPv4", "{name: metrics, port: 9090}, {name: http, port: 80}", endpointOf("10.0.0.1", "listed", ""), endpointOf("10.0.0.2", "other", "")),
		"apiVersion: v1\nkind: Pod\nmetadata: {name: bare}\nspec: {containers: [{name: c, ports: [{containerPort: 3000}]}]}\n"+running,
		"apiVersion: v1\nkind: Pod\nmetadata: {name: portless}\n"+running,
	)
	for name, want := range map[string][]string{
		"listed":   {"listed ready [{10.0.0.1 [{ 80 tcp}]}]"},
		"bare":     {"bare ready [{10.0.0.7 [{ 3000 tcp}]}]"},
		"portless": {"portless not-ready [{10.0.0.7 []}]"},
		"unknown":  nil,
	} {
		pods, findings := endpoints.PodPool(set, objects.Pod.Ref("default", name))
		if expectPods(t, pods, want...); (len(findings) > 0) != (name == "portless") {
			t.Errorf("%s: %v", name, findings)
		}
	}
	if pods, _ := endpoints.PodPool(set, objects.Pod.Ref("elsewhere", "listed")); len(pods) > 0 {
		t.Error("another namespace reached the pod")
	}
}
