//go:build lab && linux

// Package promise tests, against a real API server, that a live session never
// moves while its pod can serve it.
package promise

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/churn"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestPromise(t *testing.T) {
	c := cluster.Start(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster.Cluster)
	}{
		{"scaling", testScaling},
		{"a StatefulSet pod restarts", testWait},
		{"draining", testDrain},
		{"a cordon, and the cap of a hold", testCap},
		{"the checker fails without pins", testChurnWithoutPins},
		{"churn", testChurn}, // last, since controllers are slow to follow an API server's restart
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c.For(t)) })
	}
}

func testChurn(t *testing.T, c *cluster.Cluster) {
	v := churn.Run(t, c, churn.Options{Seed: 1, Sessions: 10_000, Cycles: 1})
	if t.Log(v); v.Faults() > 0 || v.Sessions != 10_000 || v.Followed < v.Sessions/2 {
		t.Error("want no fault, with every session run and most of them moved off killed pods")
	}
}

func testChurnWithoutPins(t *testing.T, c *cluster.Cluster) {
	v := churn.Run(t, c, churn.Options{Seed: 1, Sessions: 800, Flags: []string{"--max-pins=0"}})
	if t.Log(v); len(v.Moved) < 100 {
		t.Error("the checker did not notice")
	}
}

func service(name string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {clusterIP: None, selector: {app: %[1]s}, ports: [{name: http, port: 80, targetPort: http}]}
`, name)
}

func ingress(name, host, service, annotations string) string {
	return fmt.Sprintf(`---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %s, annotations: {%s}}
spec:
  ingressClassName: limpet
  rules:
    - host: %q
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {name: http}}}}]}
`, name, annotations, host, service)
}

// A gateway is a running limpet serve.
type gateway struct {
	*process.Process
	t           *testing.T
	http, admin string
}

func serve(t *testing.T, c *cluster.Cluster, flags ...string) *gateway {
	p := process.Start(t, process.Limpet(t), append([]string{
		"serve", "--kubeconfig", c.Kubeconfig, "--state-dir", t.TempDir(), "--grace-period=0s",
		"--http=127.0.0.1:0", "--https=off", "--admin=127.0.0.1:0", "--control=off",
	}, flags...)...)
	return &gateway{Process: p, t: t, http: p.Listening("http"), admin: p.Listening("admin")}
}

// get returns the pod that answered, or else the status. It keeps cookies in header.
func (g *gateway) get(host string, header http.Header) string {
	request, _ := http.NewRequest(http.MethodGet, "http://"+g.http, nil)
	request.Host, request.Header = host, header.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	for _, c := range response.Cookies() {
		header.Set("Cookie", c.Name+"="+c.Value)
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	return response.Header.Get(echo.Header)
}

func (g *gateway) read(path string) string {
	response, err := http.Get("http://" + g.admin + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func (g *gateway) await(format string, args ...any) {
	g.t.Helper()
	line := fmt.Sprintf(format, args...)
	process.Eventually(g.t, line, func() bool { return strings.Contains(g.read("/metrics"), "\n"+line+"\n") })
}

func (g *gateway) awaitPods(service, state string, n int) {
	g.t.Helper()
	g.await(`limpet_pool_pods{pool="default/%s",state=%q} %d`, service, state, n)
}

func room(i int) http.Header { return http.Header{"X-Room": {fmt.Sprint(i)}} }
