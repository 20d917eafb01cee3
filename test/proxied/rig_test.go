package proxied

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// A gateway is limpet serve on loopback, where the test plays the proxy.
type gateway struct {
	*process.Process
	t      *testing.T
	stream string
}

func ingress(name string, annotations ...string) string {
	service := "web"
	if strings.HasPrefix(annotations[0], "upstream-hash-by") { // or the other Ingresses would share its affinity
		service = "hashed"
	}
	return fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s, annotations: {nginx.ingress.kubernetes.io/%s}},
 spec: {rules: [{host: %[1]s, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %[3]s, port: {number: 80}}}}]}}]}}
`, name, strings.Join(annotations, ", nginx.ingress.kubernetes.io/"), service)
}

const private = "allowlist-source-range: '127.0.0.0/8,10.0.0.0/8'"

func manifests(t *testing.T, streamPort uint16) string {
	text := fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: tcp, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: hashed}, spec: {ports: [{name: tcp, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: sticky, annotations: {limpet.dev/listen: "%d:80"}},
 spec: {clusterIP: None, sessionAffinity: ClientIP, ports: [{name: tcp, port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: "ali:{PLAIN}sesame"}}
`, streamPort)
	for i := range 3 {
		pod, err := echo.Start(fmt.Sprint("pod-", i), netip.MustParseAddr("127.0.0.1"), 0)
		process.Check(t, err)
		t.Cleanup(pod.Close)
		for _, service := range []string{"web", "hashed", "sticky"} {
			text += fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s-%[2]s, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, ports: [{name: tcp, port: %[3]d}], endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[2]s}}]}
`, service, pod.Name, pod.TCP[0].Port())
		}
	}
	return text + ingress("allow", private) + ingress("deny", "denylist-source-range: 198.51.100.0/24") +
		ingress("any", private, "satisfy: any", "auth-type: basic", "auth-secret: users") +
		ingress("addr", "upstream-hash-by: $remote_addr") + ingress("mixed", "upstream-hash-by: $host$remote_addr") +
		ingress("header", "upstream-hash-by: $http_x_forwarded_for") + ingress("open", "enable-cors: 'false'")
}

func serve(t *testing.T, flags ...string) *gateway {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	path := filepath.Join(t.TempDir(), "all.yaml")
	process.Check(t, os.WriteFile(path, []byte(manifests(t, netip.MustParseAddrPort(l.Addr().String()).Port())), 0o600))
	limpet := process.Limpet(t)
	process.Check(t, l.Close())
	g := &gateway{t: t, stream: l.Addr().String(), Process: process.Start(t, limpet, append([]string{
		"serve", "-f", path, "--state-dir", t.TempDir(), "--stream-bind=127.0.0.1",
		"--http=127.0.0.1:0", "--https=off", "--dns=127.0.0.1:0", "--admin=127.0.0.1:0", "--control=off",
	}, flags...)...)}
	g.WaitFor("msg=ready")
	return g
}

// get sends preamble and a request, written as "HOST | FIELD | FIELD", and returns the pod or else the error.
func (g *gateway) get(addr, preamble, request string) string {
	g.t.Helper()
	conn, err := net.Dial("tcp", addr)
	process.Check(g.t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "%sGET / HTTP/1.1\r\nConnection: close\r\nHost: %s\r\n\r\n", preamble, strings.ReplaceAll(request, " | ", "\r\n"))
	process.Check(g.t, err)
	answer, err := io.ReadAll(conn)
	m := regexp.MustCompile(`(?:X-Pod|Limpet-Error): (\S+)`).FindSubmatch(answer)
	if m == nil {
		g.t.Fatalf("%s: got %q, %v", request, answer, err)
	}
	return string(m[1])
}

func (g *gateway) expect(outcomes map[string]string) {
	g.t.Helper()
	for request, want := range outcomes {
		if got := g.get(g.Listening("http"), "", request); !strings.HasPrefix(got, want) {
			g.t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

// wantDoubts waits until the counts that are not zero are those given, as "door reason count".
func (g *gateway) wantDoubts(want ...string) {
	g.t.Helper()
	series := regexp.MustCompile(`limpet_client_address_doubts_total{door="(\w+)",reason="([\w-]+)"} ([1-9]\d*)`)
	process.Eventually(g.t, fmt.Sprint("the doubts ", want), func() bool {
		resp, err := http.Get("http://" + g.Listening("admin") + "/metrics")
		process.Check(g.t, err)
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		var got []string
		for _, m := range series.FindAllStringSubmatch(string(text), -1) {
			got = append(got, strings.Join(m[1:], " "))
		}
		return fmt.Sprint(got) == fmt.Sprint(want)
	})
}

// wantFindings takes all that are logged, in order, as "name code".
func (g *gateway) wantFindings(want ...string) {
	g.t.Helper()
	var got []string
	for _, m := range regexp.MustCompile(`msg=finding code=(\S+) place=".*? default/(\w+)`).FindAllStringSubmatch(g.Output(), -1) {
		got = append(got, m[2]+" "+m[1])
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		g.t.Errorf("got the findings %q, want %q", got, want)
	}
}
