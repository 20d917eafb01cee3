//go:build lab && linux

package promise

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func testScaling(t *testing.T, c *cluster.Cluster) {
	c.Apply(service("myapp") +
		ingress("sticky", "app.example.org", "myapp", `limpet.dev/affinity: "header:X-Room,cookie"`) +
		ingress("each-pod", "*.example.com", "myapp", `limpet.dev/pod-host: "myapp-{ordinal}.example.com"`) + `---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: one-pod}
spec:
  ingressClassName: limpet
  rules:
    - host: fifth.example.org
      http: {paths: [{path: /, pathType: Prefix, backend: {resource: {kind: Pod, name: myapp-4}}}]}
`)
	pods := c.AddPods("myapp", 0, 3)
	g := serve(t, c)
	g.awaitPods("myapp", "ready", 3)
	named := func(want string) {
		t.Helper()
		for _, host := range []string{"myapp-4.example.com", "fifth.example.org"} {
			process.Eventually(t, host+" gives "+want, func() bool { return g.get(host, nil) == want })
		}
	}
	named("404")

	sessions, home := make([]http.Header, 2000), make([]string, 2000)
	for i := range sessions {
		if sessions[i] = (http.Header{}); i%2 == 0 {
			sessions[i] = room(i)
		}
		if home[i] = g.get("app.example.org", sessions[i]); !strings.HasPrefix(home[i], "myapp-") {
			t.Fatalf("session %d: %s", i, home[i])
		}
	}
	// round returns how many sessions left the pod that has gone.
	round := func(gone string) (moved int) {
		for i, header := range sessions {
			switch got := g.get("app.example.org", header); {
			case home[i] == gone && got != gone && strings.HasPrefix(got, "myapp-"):
				home[i] = got
				moved++
			case got != home[i]:
				t.Errorf("session %d was on %s and got %s", i, home[i], got)
				return moved
			}
		}
		return moved
	}

	var scaled atomic.Bool
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for !scaled.Load() && !t.Failed() {
			round("")
		}
		round("")
	})
	defer traffic.Wait()
	defer scaled.Store(true)
	pods = append(pods, c.AddPods("myapp", 3, 6)...)
	g.awaitPods("myapp", "ready", 6)
	scaled.Store(true)
	traffic.Wait()

	named("myapp-4")
	pods[4].SetReady(false)
	named("503")

	pods[1].Remove()
	g.awaitPods("myapp", "ready", 4)
	g.awaitPods("myapp", "draining", 0)
	g.awaitPods("myapp", "not-ready", 1)
	moved := round("myapp-1")
	if moved < 500 || moved > 830 {
		t.Errorf("%d sessions moved, want about a third of 2000", moved)
	}
	c.AddPods("myapp", 1, 2)
	g.awaitPods("myapp", "ready", 5)
	round("")
	g.await(`limpet_moves_total{cause="gone",pool="default/myapp"} %d`, moved)
}

func testWait(t *testing.T, c *cluster.Cluster) {
	c.Apply(service("db") + ingress("db", "db.example.org", "db", `limpet.dev/affinity: "header:X-Room", limpet.dev/on-failure: "wait:5m"`))
	first := c.AddPods("db", 0, 1)[0]
	g := serve(t, c, "--max-waiting=3")
	g.awaitPods("db", "ready", 1)
	if got := g.get("db.example.org", room(1)); got != "db-0" {
		t.Fatal(got)
	}
	c.AddPods("db", 1, 3)
	g.awaitPods("db", "ready", 3)
	first.Remove()
	g.awaitPods("db", "ready", 2)
	g.awaitPods("db", "draining", 0)

	answers := make(chan string, 4)
	for range 4 {
		go func() { answers <- g.get("db.example.org", room(1)) }()
	}
	if got := <-answers; got != "503" {
		t.Errorf("the request past the cap got %s", got)
	}
	c.AddPods("db", 0, 1) // the same name at another address
	for range 3 {
		if got := <-answers; got != "db-0" {
			t.Errorf("a waiting request got %s", got)
		}
	}
}
