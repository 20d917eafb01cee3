package nodeagent_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/model/objects"
)

const agentAsk = "annotations: {limpet.dev/affinity: client-ip}"

func agentServiceChange(t *testing.T, name, metadata, rest string) objects.Change {
	t.Helper()
	s := new(corev1.Service)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {namespace: ns, name: %q, %s}, %s}", name, metadata, rest), s); err != nil {
		t.Fatal(err)
	}
	return objects.Change{Ref: objects.Service.RefOf(s), Object: s}
}

func agentSliceChange(service string, pods int) objects.Change {
	port := int32(8080)
	s := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		Ports:      []discoveryv1.EndpointPort{{Port: &port}},
	}
	for i := range pods {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("10.1.%d.%d", i>>8, i&255)}, TargetRef: &corev1.ObjectReference{Name: fmt.Sprint(service, "-", i)},
		})
	}
	return objects.Change{Ref: objects.EndpointSlice.RefOf(s), Object: s}
}

// agentSummary has each update as its name and frontends.
func agentSummary(updates []nodeagent.Update) string {
	var words []string
	for _, u := range updates {
		if words = append(words, u.Ref.Name+":"); u.Service != nil {
			for _, fe := range u.Service.Frontends {
				words = append(words, fmt.Sprintf("%s/%s", fe.Addr, fe.Protocol))
			}
		}
	}
	return strings.Join(words, " ")
}

func TestAgentServices(t *testing.T) {
	const plain = "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}"
	const balancer = ", status: {loadBalancer: {ingress: [{ip: 203.0.113.1}]}}"
	withSpec := func(more string) string { return strings.Replace(plain, "{", "{"+more+", ", 1) }
	annotated := func(more string) string { return strings.Replace(agentAsk, "}", ", "+more+"}", 1) }
	for _, c := range []struct {
		name, metadata, rest, frontends, finding string
		pods                                     int
	}{
		{name: "plain", metadata: agentAsk, rest: plain, frontends: "10.96.0.1:80/tcp"},
		{name: "standard-field-alone", rest: withSpec("sessionAffinity: ClientIP")},
		{name: "cookie", metadata: "annotations: {limpet.dev/affinity: cookie}", rest: plain},
		{name: "typo", metadata: "annotations: {limpet.dev/affinity: clientip}", rest: withSpec("sessionAffinity: ClientIP"), finding: "client-ip"},
		{name: "mixed", metadata: `annotations: {limpet.dev/affinity: "cookie, client-ip"}`, rest: plain, finding: "sees only addresses"},
		{name: "headless", metadata: agentAsk, rest: "spec: {clusterIP: None, ports: [{port: 80}]}", finding: "DNS door"},
		{name: "no-address", metadata: agentAsk, rest: "spec: {ports: [{port: 80}]}", finding: "no cluster IP yet"},
		{name: "bad-address", metadata: agentAsk, rest: `spec: {clusterIP: "1; flush ruleset", ports: [{port: 80}]}`, finding: "is not an address"},
		{name: "x } flush ruleset", metadata: agentAsk, rest: plain, finding: "not a name that Kubernetes allows"},
		{name: "other-proxy", metadata: agentAsk + ", labels: {service.kubernetes.io/service-proxy-name: x}", rest: plain, finding: "another proxy"},
		{name: "every-kind", metadata: agentAsk,
			rest:      `spec: {clusterIP: 10.96.0.1, clusterIPs: [10.96.0.1, "fd00::1"], externalIPs: [198.51.100.1], ports: [{port: 53, nodePort: 30053, protocol: UDP}]}` + balancer,
			frontends: "10.96.0.1:53/udp [fd00::1]:53/udp 0.0.0.0:30053/udp [::]:30053/udp 203.0.113.1:53/udp 198.51.100.1:53/udp"},
		{name: "foreign-family", metadata: agentAsk, rest: withSpec(`externalIPs: ["2001:db8::1"]`), frontends: "10.96.0.1:80/tcp"},
		{name: "link-local", metadata: agentAsk, rest: withSpec("externalIPs: [169.254.1.1]"), frontends: "10.96.0.1:80/tcp", finding: "spec.externalIPs[0]"},
		{name: "sctp", metadata: agentAsk, rest: "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}, {name: s, port: 81, protocol: SCTP}]}",
			frontends: "10.96.0.1:80/tcp", finding: "port 81 is SCTP"},
		{name: "port-twice", metadata: agentAsk, rest: "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}, {name: b, port: 80}]}",
			frontends: "10.96.0.1:80/tcp", finding: "listed twice"},
		{name: "own-number", metadata: agentAsk, rest: "spec: {clusterIP: 10.96.0.1, ports: [{port: 30080, nodePort: 30080}]}",
			frontends: "10.96.0.1:30080/tcp 0.0.0.0:30080/tcp"},
		{name: "other-number", metadata: agentAsk, rest: "spec: {clusterIP: 10.96.0.1, ports: [{port: 80, nodePort: 30080}, {name: b, port: 30080}]}",
			frontends: "10.96.0.1:80/tcp 10.96.0.1:30080/tcp", finding: "choose another nodePort"},
		{name: "bad-range", metadata: agentAsk, rest: withSpec("loadBalancerSourceRanges: [10.0.0.0/8, office], externalIPs: [203.0.113.1]") + balancer,
			frontends: "10.96.0.1:80/tcp", finding: `loadBalancerSourceRanges[1]: "office" is not a CIDR`},
		{name: "many-ranges", metadata: agentAsk, rest: withSpec("loadBalancerSourceRanges: ["+strings.Repeat("10.0.0.0/8,", 257)+"]") + balancer,
			frontends: "10.96.0.1:80/tcp", finding: "at most 256"},
		{name: "many-addresses", metadata: agentAsk, rest: withSpec("externalIPs: [" + strings.Repeat("198.51.100.1,", 10_000) + "]"), finding: "keep to 10000"},
		{name: "many-ports", metadata: agentAsk, rest: "spec: {clusterIP: 10.96.0.1, ports: [" + strings.Repeat("{port: 80},", 1001) + "]}", finding: "1001 ports"},
		{name: "many-pods", metadata: agentAsk, rest: plain, pods: 10_001, finding: "10001 pods"},
		{name: "fail", metadata: annotated("limpet.dev/on-failure: fail"), rest: plain, frontends: "10.96.0.1:80/tcp", finding: "moves, as with the default"},
		{name: "least", metadata: annotated("limpet.dev/placement: least-sessions"), rest: plain, frontends: "10.96.0.1:80/tcp", finding: "by hash"},
		{name: "cap", metadata: annotated(`limpet.dev/max-sessions: "3"`), rest: plain, frontends: "10.96.0.1:80/tcp", finding: "does not count"},
		{name: "defaults", metadata: annotated("limpet.dev/on-failure: move, limpet.dev/placement: hash"), rest: plain, frontends: "10.96.0.1:80/tcp"},
		{name: "near", metadata: agentAsk, rest: withSpec("trafficDistribution: PreferClose"), frontends: "10.96.0.1:80/tcp", finding: "near or far"},
	} {
		t.Run(c.name, func(t *testing.T) {
			updates := new(nodeagent.Compiler).Apply([]objects.Change{agentServiceChange(t, c.name, c.metadata, c.rest), agentSliceChange(c.name, c.pods)})
			if got, want := agentSummary(updates), strings.TrimSpace(c.name+": "+c.frontends); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			found := updates[0].Findings
			if c.finding == "" && len(found) > 0 || c.finding != "" && (len(found) != 1 || !strings.Contains(found[0].String(), c.finding)) {
				t.Errorf("the findings are %v, want %q", found, c.finding)
			}
		})
	}
}

func TestAgentUpdatesOnlyWhatIsConcerned(t *testing.T) {
	var a nodeagent.Compiler
	step := func(want string, changes ...objects.Change) []nodeagent.Update {
		t.Helper()
		updates := a.Apply(changes)
		if got := agentSummary(updates); got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
		return updates
	}
	pod := func(name string, annotations map[string]string) objects.Change {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Annotations: annotations}}
		return objects.Change{Ref: objects.Pod.RefOf(p), Object: p}
	}
	first := step("a: 10.96.0.1:80/tcp b: 10.96.0.2:80/tcp plain:",
		agentServiceChange(t, "a", agentAsk, "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}], sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}}"),
		agentServiceChange(t, "b", agentAsk, "spec: {clusterIP: 10.96.0.2, externalIPs: [10.96.0.3], ports: [{port: 80}]}"),
		agentServiceChange(t, "plain", "", "spec: {clusterIP: 10.96.0.3, ports: [{port: 80}]}"))
	if a, b := first[0].Service.Timeout, first[1].Service.Timeout; a != time.Minute || b != 3*time.Hour {
		t.Errorf("the timeouts are %v and %v", a, b)
	}
	if found := first[1].Findings; len(found) != 1 || !strings.Contains(found[0].Cause, "10.96.0.3:80/tcp belongs to Service ns/plain") {
		t.Errorf("taking another Service's cluster IP gave %v", found)
	}
	step("a: 10.96.0.1:80/tcp", agentSliceChange("a", 2))
	step("", agentSliceChange("plain", 2), agentSliceChange("unknown", 1), pod("a-0", nil))
	drained := step("a: 10.96.0.1:80/tcp", pod("a-0", map[string]string{native.AnnotationDrain: "true"}))
	if state := drained[0].Service.Pods[0].State; state != affinity.Draining {
		t.Errorf("the marked pod is %s", state)
	}
	step("b: 10.96.0.2:80/tcp 10.96.0.3:80/tcp plain:", objects.Change{Ref: objects.Service.Ref("ns", "plain")})
	step("a:", agentServiceChange(t, "a", "", "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}"))
}

func TestAgentFindingsAreOnlyItsOwn(t *testing.T) {
	var set objects.Set
	for _, c := range []objects.Change{
		agentServiceChange(t, "headless", agentAsk, "spec: {clusterIP: None}"),
		agentServiceChange(t, "waits", "annotations: {limpet.dev/affinity: client-ip, limpet.dev/on-failure: wait, limpet.dev/typo: x}", "spec: {clusterIP: 10.96.0.1}"),
		agentServiceChange(t, "young", agentAsk+`, creationTimestamp: "2021-01-01T00:00:00Z"`, "spec: {clusterIP: 10.96.0.2, ports: [{port: 80, nodePort: 30000}]}"),
		agentServiceChange(t, "z-old", agentAsk+`, creationTimestamp: "2020-01-01T00:00:00Z"`, "spec: {clusterIP: 10.96.0.3, ports: [{port: 80, nodePort: 30000}]}"),
	} {
		set.Apply(c)
	}
	var got []string
	for _, f := range nodeagent.Findings(&set) {
		got = append(got, f.Object.Name+" "+string(f.Code))
	}
	if want := []string{"waits agent-setting-ignored", "young agent-left-to-kube-proxy"}; !slices.Equal(got, want) {
		t.Error(cmp.Diff(want, got))
	}
}
