//go:build lab && linux

package page

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// A replica is a limpet serve that the cluster has as a pod.
type replica struct {
	*process.Process
	pod  *cluster.Pod
	args []string
}

func (r *replica) start(t *testing.T) {
	r.Process = process.Start(t, process.Limpet(t), r.args...)
	r.Listening("control")
}

func (r *replica) connect(t *testing.T, room int) {
	socket, _, err := websocket.Dial(t.Context(), fmt.Sprintf("ws://%s/?room=room-%d", r.Listening("http"), room), &websocket.DialOptions{Host: "meet.example.com"})
	process.Check(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
}

// testDashboard reaches replicas through a real API server and Kubernetes' own streaming server.
func testDashboard(t *testing.T, browser context.Context) {
	c, store := cluster.Start(t), valkey.Start(t)
	node := kubelet.Start(kubelet.PodIP(c.Client))
	t.Cleanup(node.Close)
	process.Check(t, node.Register(t.Context(), c.Client, cluster.NodeName))
	c.AddNamespace("limpet")
	c.Apply(app("meet"))
	first := c.AddPods("meet", 0, 1)[0]
	c.WaitForEndpoints("default", "meet", 1)
	add := func(name string) *replica {
		ip, _ := cluster.NextPodIPs()
		r := &replica{args: []string{
			"serve", "--kubeconfig", c.Kubeconfig, "--state-dir", t.TempDir(), "--grace-period=0s", "--pins=valkey://" + store.Addr,
			"--http=127.0.0.1:0", "--https=off", "--admin=off", fmt.Sprintf("--control=%s:9091", ip),
		}}
		r.start(t)
		r.pod = c.AddPod(cluster.PodSpec{
			Name: name, Namespace: "limpet", IPs: []netip.Addr{ip}, NoEcho: true,
			Labels: map[string]string{"app.kubernetes.io/name": "limpet", "app.kubernetes.io/component": "gateway"},
		})
		return r
	}
	operator := c.WriteKubeconfig(c.Account("operator",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: []string{"get", "create"}}))
	dashboard := func() *process.Process {
		return process.Start(t, process.Limpet(t), "dashboard", "--kubeconfig", operator, "--port=0", "--open=false")
	}
	if early := dashboard(); early.Wait() != 1 || !strings.Contains(early.Output(), "namespace limpet has no pod") {
		t.Errorf("without replicas: %s", early.Output())
	}

	a, b := add("limpet-a"), add("limpet-b")
	join(t, a.Listening("http"), 0, 10)
	join(t, b.Listening("http"), 5, 15)
	command := dashboard()
	url := command.WaitFor(`for 2 replicas is at (http://127\.0\.0\.1:\d+/)`)[1]
	expectGuarded(t, url)
	p := open(t, browser, url+meet)
	p.shows("#scope", "All 2 replicas")
	p.shows("#coverage", "the whole installation")

	// Each replica makes some of the moves, and each is listed once.
	c.AddPods("meet", 1, 2)
	first.Remove()
	p.shows("#summary", "15 sessions on a removed pod", "1 of 1 pod ready")
	join(t, a.Listening("http"), 0, 7)
	join(t, b.Listening("http"), 7, 15)
	a.connect(t, 1)
	b.connect(t, 1)
	b.connect(t, 2)
	p.shows("#summary", "15 sessions · 3 connections")
	p.shows("#moves", "15 moves")
	p.follow("#moves", "Next")
	p.shows("#moves", "11–15 of 15")
	p.has("svg[aria-label='meet-1: at most 15 sessions; 0 moved away and 15 here']", 1)
	p.find("room-9")
	p.shows("#view", "Live session on meet-1", "1 move")

	p.visit("#/")
	third := add("limpet-c")
	p.shows("#scope", "All 3 replicas")
	node.Cut()
	b.Kill()
	p.shows("#alarm", "Replica limpet-b does not answer")
	p.shows("#scope", "2 of 3 replicas")
	p.shows("#replicas", "limpet-b unreachable")
	p.shows("#tiles", "15 sessions, 1 connection")
	p.screenshot("dashboard")

	b.start(t)
	_, err := c.Client.CoreV1().Pods("limpet").Patch(t.Context(), "limpet-b", types.MergePatchType, []byte(
		`{"status":{"containerStatuses":[{"name":"app","restartCount":1,"lastState":{"terminated":{"reason":"OOMKilled"}}}]}}`), metav1.PatchOptions{}, "status")
	process.Check(t, err)
	p.shows("#notices", "Replica limpet-b restarted at")
	p.shows("#replicas", "1 restart, last after OOMKilled")

	// One that hangs does not stop the page from following the others.
	third.Signal(syscall.SIGSTOP)
	p.shows("#replicas", "limpet-c unreachable It gave no answer in 5s")
	join(t, a.Listening("http"), 15, 16)
	p.shows("#tiles", "16 sessions")
	third.Kill()
	third.pod.Remove()
	p.shows("#notices", "Replica limpet-c had left")
	p.shows("#scope", "All 2 replicas")
	p.has("#alarm p", 0)

	opened := openDirectly(t, a.Listening("control")+","+b.Listening("control"))
	a.Kill()
	b.Kill()
	p.shows("#alarm", "No replica of Limpet answers. What you see is from")
	p.shows("#tiles", "16 sessions")
	a.start(t)
	p.shows("#contact", "Live")
	open(t, browser, opened).shows("body", "1 of 2 replicas", "16 sessions", "This page covers only")

	if status := command.Stop(); status != 0 {
		t.Errorf("the command ended with status %d", status)
	}
	process.Eventually(t, "the port-forwards to end", func() bool { return node.Tunnels() == 0 })
}

// openDirectly returns the address that the command gives to the desktop's opener, which is a stand-in.
func openDirectly(t *testing.T, addrs string) string {
	dir := t.TempDir()
	process.Check(t, os.WriteFile(filepath.Join(dir, "xdg-open"), []byte("#!/bin/sh\necho \"$1\" >\"$0.url\"\n"), 0o700))
	cmd := process.Command(t, process.Limpet(t), "dashboard", "--control", addrs, "--port=0")
	cmd.Env = append(cmd.Env, "PATH="+dir)
	process.StartCmd(t, cmd)
	var url []byte
	process.Eventually(t, "a browser to be opened", func() bool {
		url, _ = os.ReadFile(filepath.Join(dir, "xdg-open.url"))
		return len(url) > 0
	})
	return strings.TrimSpace(string(url))
}

func expectGuarded(t *testing.T, url string) {
	for _, c := range []struct {
		method, path string
		header       http.Header
		status       int
	}{
		{http.MethodGet, "", nil, http.StatusOK},
		{http.MethodGet, "", http.Header{"Host": {"rebound.example.com"}}, http.StatusForbidden},
		{http.MethodPost, "api/v1/page/view", http.Header{"Origin": {"http://example.com"}}, http.StatusForbidden},
		{http.MethodPost, "api/v1/pins/drop", nil, http.StatusNotFound},
		{http.MethodPost, "api/v1/pins/move", nil, http.StatusNotFound},
	} {
		if response, _ := fetch(t, c.method, url+c.path, c.header); response.StatusCode != c.status {
			t.Errorf("%s /%s with %v: got %s, want %d", c.method, c.path, c.header, response.Status, c.status)
		}
	}
}
