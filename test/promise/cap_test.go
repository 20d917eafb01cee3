//go:build lab && linux

package promise

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	rbacv1 "k8s.io/api/rbac/v1"

	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// testCap is the gateways' side of a node's drain. The test marks the pod, as limpet hold would.
func testCap(t *testing.T, c *cluster.Cluster) {
	const host, pod, rooms = "board.example.org", "default/board-0", 20
	c.AddNode("retiring", netip.MustParseAddr("192.0.2.7"))
	c.Apply(service("board") + ingress("board", host, "board", `limpet.dev/affinity: "header:X-Room"`))
	c.AddPod(cluster.PodSpec{Name: "board-0", Node: "retiring", Labels: map[string]string{"app": "board"}})
	a, b := serve(t, c), serve(t, c)
	withoutNodes := serve(t, c, "--kubeconfig", c.WriteKubeconfig(c.Account("without-nodes", rbacv1.PolicyRule{
		APIGroups: []string{"", "discovery.k8s.io", "networking.k8s.io"}, Verbs: []string{"get", "list", "watch"},
		Resources: []string{"services", "pods", "namespaces", "endpointslices", "ingresses", "ingressclasses"},
	})))
	awaitPods := func(state string, n int) {
		t.Helper()
		a.awaitPods("board", state, n)
		b.awaitPods("board", state, n)
	}
	expect := func(first int, want string) {
		t.Helper()
		for i := first; i < first+rooms; i++ {
			if at, other := a.get(host, room(i)), b.get(host, room(i)); at != want || other != want {
				t.Fatalf("room %d is on %s and %s, want %s", i, at, other, want)
			}
		}
	}
	a.WaitFor("msg=ready")
	b.WaitFor("msg=ready")
	awaitPods("ready", 1)
	expect(0, "board-0")
	closed := make(chan error, rooms)
	for i := range rooms {
		socket, _, err := websocket.Dial(t.Context(), "ws://"+b.http, &websocket.DialOptions{Host: host, HTTPHeader: room(i)})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			for err == nil {
				_, _, err = socket.Read(t.Context())
			}
			closed <- err
		}()
	}

	c.Kubectl("cordon", "retiring")
	awaitPods("draining", 1)
	if got := a.get(host, room(99)); got != "board-0" {
		t.Errorf("with no other pod, a new room got %s", got)
	}
	c.AddPods("board", 1, 2)
	awaitPods("ready", 1)
	expect(0, "board-0")
	expect(100, "board-1")
	withoutNodes.WaitFor("no right to (list|watch) nodes")
	withoutNodes.awaitPods("board", "ready", 2)
	c.Kubectl("uncordon", "retiring")
	awaitPods("ready", 2)

	survey, peers := drain.NewSurvey(), []replicas.Peer{
		{Name: "a", Addr: netip.MustParseAddrPort(a.admin), Ready: true}, {Name: "b", Addr: netip.MustParseAddrPort(b.admin), Ready: true},
	}
	since := time.Now()
	holdUntil := func(until time.Time) {
		c.Kubectl("annotate", "--overwrite", "pod", "board-0", "limpet.dev/drain=true",
			"limpet.dev/held-since="+since.Format(time.RFC3339), "limpet.dev/held-until="+until.Format(time.RFC3339))
	}
	holdUntil(since.Add(time.Hour))
	var report drain.Report
	process.Eventually(t, "both replicas see the mark", func() bool { report = survey.Ask(t.Context(), peers); return report.Seen(pod) })
	if l := report.Load(pod); l.Connections != rooms || l.Sessions != rooms+1 || l.HeldSeconds < 3000 || l.HeldSeconds > 3600 {
		t.Errorf("the held pod has %+v", l)
	}
	if expect(0, "board-0"); len(closed) > 0 {
		t.Fatalf("a socket was closed before the cap: %v", <-closed)
	}

	holdUntil(time.Now())
	process.Eventually(t, "every socket is closed", func() bool { return len(closed) == rooms })
	for range rooms {
		if err := <-closed; websocket.CloseStatus(err) != websocket.StatusServiceRestart {
			t.Errorf("a socket ended with %v", err)
		}
	}
	process.Eventually(t, "the other replica has the new cap", func() bool { return !strings.Contains(a.read("/sessions/"+pod), "heldSeconds") })
	expect(0, "board-1")
	b.await(`limpet_moves_total{cause="hold-cap",pool="default/board"} %d`, rooms)
	process.Eventually(t, fmt.Sprint(pod, " is quiet"), func() bool { return survey.Ask(t.Context(), peers).Quiet(pod, time.Second) })
}
