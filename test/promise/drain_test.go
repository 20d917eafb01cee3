//go:build lab && linux

package promise

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
)

// testDrain runs two replicas as pods of the cluster, which the commands reach by port-forward.
func testDrain(t *testing.T, c *cluster.Cluster) {
	k := kubelet.Start(kubelet.PodIP(c.Client))
	t.Cleanup(k.Close)
	if err := k.Register(t.Context(), c.Client, cluster.NodeName); err != nil {
		t.Fatal(err)
	}
	c.AddNamespace("limpet")
	c.Apply(service("chat") + ingress("chat", "chat.example.org", "chat", `limpet.dev/affinity: "header:X-Room,cookie", limpet.dev/affinity-timeout: 1h`) + `---
apiVersion: v1
kind: Service
metadata: {name: limpet-admin, namespace: limpet, annotations: {limpet.dev/affinity: client-ip}}
spec: {selector: {app.kubernetes.io/name: limpet}, ports: [{name: admin, port: 9090}]}
`)
	pod := c.AddPods("chat", 0, 1)[0]
	var replicas []*gateway
	for i := range 2 {
		ip, _ := cluster.NextPodIPs()
		replicas = append(replicas, serve(t, c, "--peers=limpet/limpet-admin", fmt.Sprintf("--admin=%s:9090", ip), fmt.Sprintf("--control=%s:9091", ip)))
		c.AddPod(cluster.PodSpec{
			Name: fmt.Sprint("limpet-", i), Namespace: "limpet", IPs: []netip.Addr{ip}, NoEcho: true,
			Labels: map[string]string{"app.kubernetes.io/name": "limpet", "app.kubernetes.io/component": "gateway"},
		})
	}
	a, b := replicas[0], replicas[1]
	awaitPods := func(state string, n int) {
		t.Helper()
		a.awaitPods("chat", state, n)
		b.awaitPods("chat", state, n)
	}
	limpet := func(args ...string) *process.Process {
		return process.Start(t, process.Limpet(t), append(args, "--kubeconfig", c.Kubeconfig)...)
	}
	expect := func(p *process.Process, status int, text string) {
		t.Helper()
		if got := p.Wait(); got != status || !strings.Contains(p.Output(), text) {
			t.Fatalf("want status %d and %q, got %d:\n%s", status, text, got, p.Output())
		}
	}
	a.await(`limpet_pool_pods{pool="limpet/limpet-admin",state="ready"} 2`)
	awaitPods("ready", 1)
	browser := http.Header{}
	for range 2 {
		a.get("chat.example.org", room(1))
		b.get("chat.example.org", browser)
	}
	c.AddPods("chat", 1, 2)
	awaitPods("ready", 2)

	expect(limpet("drain", "chat-9"), 1, `namespace default has no pod "chat-9"`)
	expect(limpet("drain", "chat-0", "--timeout=2s"), 1, "sessions: 2")
	awaitPods("draining", 1)
	if got := a.get("chat.example.org", room(1)) + " " + b.get("chat.example.org", browser); got != "chat-0 chat-0" {
		t.Errorf("a draining pod's sessions got %s", got)
	}
	for i := range 20 {
		if got := a.get("chat.example.org", room(100+i)); got != "chat-1" {
			t.Errorf("a new room got %s", got)
		}
	}
	expect(limpet("where", "chat", "--key=1"), 0, "(says pod/limpet-1)") // pins in memory: only one has it
	expect(limpet("pins", "list", "chat", "--pod=chat-0", "-o=json"), 0, `"total":1`)
	expect(limpet("drain", "chat-0", "--quiet-for=1s"), 0, "default/chat-0 is drained")
	expect(limpet("drain", "chat-0", "--undo"), 0, "takes new sessions again")
	awaitPods("ready", 2)

	// The hook asks one replica, but the last connection is on the other.
	socket, _, err := websocket.Dial(context.Background(), "ws://"+b.http, &websocket.DialOptions{Host: "chat.example.org", HTTPHeader: browser})
	if err != nil {
		t.Fatal(err)
	}
	b.await(`limpet_pod_connections{pod_name="chat-0",pool="default/chat"} 1`)
	pod.Terminate()
	awaitPods("draining", 1)
	if got := a.read("/drain/default/chat-0?quiet=100ms&timeout=1s"); got != "deadline: 2 sessions and 1 connections remain\n" {
		t.Errorf("with a connection open, the hook said %q", got)
	}
	_ = socket.CloseNow()
	if got := a.read("/drain/default/chat-0?quiet=100ms&timeout=1m"); got != "quiet: 2 idle sessions\n" {
		t.Errorf("the hook said %q", got)
	}
}
