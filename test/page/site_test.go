//go:build lab && linux

package page

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// app has its first annotation on line 10.
func app(name string, annotations ...string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {clusterIP: None, selector: {app: %[1]s}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  annotations:
    %[2]s
  name: %[1]s
spec:
  ingressClassName: limpet
  rules: [{host: %[1]s.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %[1]s, port: {name: http}}}}]}}]
---
`, name, strings.Join(append(annotations, "limpet.dev/affinity: query:room"), "\n    "))
}

func podAddr(i int) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 1, byte(10 + i)}) }

func endpoint(name string, i int, ready bool) string {
	return fmt.Sprintf("  - {addresses: [%s], conditions: {ready: %t}, targetRef: {kind: Pod, name: %q}}\n", podAddr(i), ready, name)
}

// slice lists those pods of a Service as ready. More endpoints can be appended.
func slice(service string, pods ...int) string {
	text := fmt.Sprintf(`apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
`, service)
	for _, i := range pods {
		text += endpoint(fmt.Sprint(service, "-", i), i, true)
	}
	return text
}

func held(pod string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s, annotations: {limpet.dev/drain: 'true', limpet.dev/held-since: %q, limpet.dev/held-until: %q}}\n",
		pod, time.Now().Format(time.RFC3339), time.Now().Add(30*time.Minute).Format(time.RFC3339))
}

// A site is one replica that serves files, and the pods meet-0 to meet-3.
type site struct {
	t       *testing.T
	dir     string
	pods    []*echo.Pod
	limpet  *process.Process
	web     string
	control string
}

// startSite takes the files app.yaml and pods.yaml.
func startSite(t *testing.T, manifests, pods string) *site {
	s := &site{t: t, dir: t.TempDir(), control: "127.0.0.1:0"}
	for i := range 4 {
		pod, err := echo.Start(fmt.Sprint("meet-", i), podAddr(i), 8080)
		process.Check(t, err)
		t.Cleanup(pod.Close)
		s.pods = append(s.pods, pod)
	}
	s.write("app.yaml", manifests)
	s.write("pods.yaml", pods)
	s.serve()
	return s
}

func (s *site) serve() {
	cmd := process.Command(s.t, process.Limpet(s.t), "serve", "-f", ".", "--state-dir", s.t.TempDir(), "--grace-period=0s",
		"--http=127.0.0.1:0", "--https=off", "--admin=off", "--control", s.control)
	cmd.Dir = s.dir
	s.limpet = process.StartCmd(s.t, cmd)
	s.web, s.control = s.limpet.Listening("http"), s.limpet.Listening("control")
}

func (s *site) url(hash string) string { return "http://" + s.control + "/" + hash }

func (s *site) write(name, text string) {
	path := filepath.Join(s.dir, name)
	process.Check(s.t, os.WriteFile(path+"~", []byte(text), 0o600))
	process.Check(s.t, os.Rename(path+"~", path))
}

// list changes pods.yaml, and waits until the replica says what it should of one pod.
func (s *site) list(pods, pod, says string) {
	s.t.Helper()
	s.write("pods.yaml", pods)
	s.awaitAPI("pods/default/"+pod, says)
}

func (s *site) awaitAPI(path, says string) {
	s.t.Helper()
	process.Eventually(s.t, path+" to say "+says, func() bool {
		_, body := fetch(s.t, http.MethodGet, s.url("api/v1/"+path), nil)
		return strings.Contains(body, says)
	})
}

func (s *site) join(from, to int) { join(s.t, s.web, from, to) }

// join enters the rooms from room-FROM up to room-TO.
func join(t *testing.T, web string, from, to int) {
	for room := from; room < to; room++ {
		fetch(t, http.MethodGet, fmt.Sprintf("http://%s/?room=room-%d", web, room), http.Header{"Host": {"meet.example.com"}})
	}
}

func fetch(t *testing.T, method, url string, header http.Header) (*http.Response, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	process.Check(t, err)
	request.Header, request.Host = header, header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	process.Check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	process.Check(t, err)
	return response, string(body)
}
