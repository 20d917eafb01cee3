//go:build lab && linux

package agent

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/netlab"
	"limpet.dev/limpet/test/process"
)

const clusterService = `
apiVersion: v1
kind: Service
metadata:
  name: %s
  annotations: {%s}
spec:
  clusterIP: %s
  clusterIPs: [%[3]s, "%s"]
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  sessionAffinity: ClientIP
  ports:
    - {name: a, port: 1000, targetPort: 8000}
    - {name: b, port: 1001, targetPort: 8001}
    - {name: c, port: 1002, targetPort: 8002, protocol: UDP}
`

func TestBesideKubeProxy(t *testing.T) {
	t.Parallel()
	lab := netlab.Here(t)
	c := cluster.Start(t)
	ip4, ip6, plainIP := netip.MustParseAddr("10.96.0.50"), netip.MustParseAddr("fd00:10:96::50"), netip.MustParseAddr("10.96.0.51")
	c.Apply(fmt.Sprintf(clusterService, "web", "limpet.dev/affinity: client-ip", ip4, ip6))
	c.Apply(fmt.Sprintf(clusterService, "plain", "", plainIP, ip6.Next()))
	n := &node{Lab: lab, t: t, flags: []string{"--kubeconfig=" + c.WriteKubeconfig(c.Account("agent",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services", "pods"}, Verbs: []string{"list", "watch"}},
		rbacv1.PolicyRule{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"list", "watch"}}))}}
	var pods []*cluster.Pod
	var names []string
	scaleTo := func(count int) {
		for i := len(pods); i < count; i++ {
			p := n.run(pod{name: fmt.Sprint("web-", i), address: i})
			names = append(names, p.name)
			pods = append(pods, c.AddPod(cluster.PodSpec{Name: p.name, Labels: map[string]string{"app": "web"}, IPs: []netip.Addr{v4.Pod(i), v6.Pod(i)}, NoEcho: true}))
		}
	}
	waitForRules := func(what, pattern string, count int, list ...string) {
		t.Helper()
		process.Eventually(t, what, func() bool { return strings.Count(n.nft(append([]string{"list"}, list...)...), pattern) == count })
	}
	waitForPlaces := func(count int) {
		t.Helper()
		for _, places := range []string{"places4/default/web", "places6/default/web"} {
			waitForRules(fmt.Sprint(count, " pods in ", places), "comment", count, "map", "inet", "limpet", places)
		}
	}
	scaleTo(3)
	c.WaitForEndpoints("default", "web", 3)
	process.StartCmd(t, netlab.KubeProxy(t, c))
	waitForKubeProxy := func() {
		t.Helper()
		waitForRules("kube-proxy's rules", "chain endpoint-", 2*2*3*len(pods)+1, "chains") // families, Services, ports, pods; and the API server
	}
	waitForKubeProxy()

	callers, callers6 := clients(lab, v4, 0, 200), clients(lab, v6, 0, 150)
	isSplit := func(when string, ports []port) {
		t.Helper()
		count := survey(t, callers, ports...).counts()[split]
		if t.Logf("%s, %d of %d clients are split", when, count, len(callers)); count < len(callers)/2 {
			t.Errorf("want most of them split")
		}
	}
	isSplit("without the agent", threePorts(ip4))

	n.start()
	waitForPlaces(3)
	before, before6 := survey(t, callers, threePorts(ip4)...), survey(t, callers6, threePorts(ip6)...)
	t.Logf("with the agent, clients are at %v", before.counts())
	before.spreadOver(t, names...)
	before6.spreadOver(t, names...)
	isSplit("at a Service without the annotation", threePorts(plainIP))
	nobodyMoves := func(when string) {
		t.Helper()
		survey(t, callers, threePorts(ip4)...).stays(t, when, before)
		survey(t, callers6, threePorts(ip6)...).stays(t, when, before6)
	}

	scaleTo(6)
	waitForPlaces(6)
	waitForKubeProxy()
	nobodyMoves("when 3 pods became 6")
	survey(t, clients(lab, v4, 1000, 200), threePorts(ip4)...).spreadOver(t, names...)
	n.stop()
	nobodyMoves("while the agent was down")
	n.start()
	nobodyMoves("after a restart")

	pods[0].Terminate()
	c.Kubectl("annotate", "pod", "web-1", "limpet.dev/drain=true")
	waitForPlaces(4)
	nobodyMoves("while two pods drained")
	survey(t, clients(lab, v4, 2000, 100), threePorts(ip4)...).spreadOver(t, names[2:]...)

	flow := before.on("web-0")[0].open(t, udp(ip4, 1002))
	_, err := ask(flow, patience)
	process.Check(t, err)
	pods[0].Remove()
	process.Eventually(t, "a UDP flow to leave the dead pod", func() bool {
		a, err := ask(flow, silence)
		return err == nil && a.pod != "web-0"
	})
	survey(t, before.on("web-0"), threePorts(ip4)...).onlyAt(t, names[2:]...)
	survey(t, before.on("web-2"), threePorts(ip4)...).stays(t, "when another pod died", before)
	if status, body := n.get("/readyz"); status != http.StatusOK || n.metric("repairs_total") != 0 || n.metric("services") != 1 {
		t.Errorf("/readyz gave %d %s, with %d repairs and %d Services", status, body, n.metric("repairs_total"), n.metric("services"))
	}

	n.stop()
	if status := n.limpet("--cleanup").Wait(); status != 0 {
		t.Errorf("--cleanup exited with status %d", status)
	}
	isSplit("after --cleanup", threePorts(ip4))
}
