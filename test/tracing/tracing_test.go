//go:build unix

// Package tracing follows trace context through the real binary, to a pod and to a stand-in for a collector.
package tracing

import (
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

const (
	traceID, clientSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	sampled             = "00-" + traceID + "-" + clientSpan + "-01"
)

const manifests = `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: meet}
spec: {defaultBackend: {service: {name: meet, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: meet, annotations: {limpet.dev/affinity: "path:/rooms/{key}"}}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: meet, labels: {kubernetes.io/service-name: meet}}
addressType: IPv4
ports: [{port: %d}]
endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: meet-0}}]
`

// start returns Limpet, and a function that sends it a request and returns the context that the pod got.
func start(t *testing.T, flags ...string) (*process.Process, func(path, parent string) string) {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, strings.Join([]string{r.Header.Get("Traceparent"), r.Header.Get("Tracestate"), r.Header.Get("Baggage")}, " "))
	}))
	t.Cleanup(pod.Close)
	file := filepath.Join(t.TempDir(), "app.yaml")
	process.Check(t, os.WriteFile(file, fmt.Appendf(nil, manifests, pod.Listener.Addr().(*net.TCPAddr).Port), 0o600))
	limpet := process.Start(t, process.Limpet(t), append([]string{
		"serve", "-f", file, "--state-dir", t.TempDir(), "--http=127.0.0.1:0", "--https=off", "--admin=off", "--control=off",
	}, flags...)...)
	addr := limpet.Listening("http")
	return limpet, func(path, parent string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr, nil)
		process.Check(t, err)
		request.URL.Opaque, request.Close = path, true
		request.Header = http.Header{"Traceparent": {parent}, "Tracestate": {"vendor=1"}, "Baggage": {"a=b"}}
		response, err := http.DefaultClient.Do(request)
		process.Check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		process.Check(t, err)
		return string(body)
	}
}

func TestContextPassesThroughByDefault(t *testing.T) {
	_, send := start(t)
	if got, want := send("/rooms/7", sampled), sampled+" vendor=1 a=b"; got != want {
		t.Errorf("the pod got %q, not %q", got, want)
	}
}

func TestSpans(t *testing.T) {
	spans := make(chan *tracepb.Span, 16)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var data tracepb.TracesData
		if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &data) != nil || strings.Contains(string(body), "secret") {
			t.Errorf("the collector got %q at %s", body, r.URL)
			return
		}
		for _, span := range data.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			spans <- span
		}
	}))
	defer collector.Close()
	limpet, send := start(t, "--trace-endpoint", collector.URL)
	joined := send("/rooms/secret?token=secret", sampled)
	unsampled := send("/rooms/secret", strings.TrimSuffix(sampled, "1")+"0")
	begun := send("/\xff", "malformed") // no text of a client's may cost others their spans
	limpet.Signal(syscall.SIGTERM)
	if limpet.Wait(); len(spans) != 2 {
		t.Fatalf("%d spans, for two sampled requests", len(spans))
	}
	child, root := <-spans, <-spans
	if len(child.GetParentSpanId()) == 0 {
		child, root = root, child
	}

	if want := fmt.Sprintf("00-%s-%x-01 vendor=1 a=b", traceID, child.GetSpanId()); joined != want || hex.EncodeToString(child.GetParentSpanId()) != clientSpan {
		t.Errorf("the pod got %q, not %q, from the span %v", joined, want, child)
	}
	if !strings.HasPrefix(unsampled, "00-"+traceID) || !strings.Contains(unsampled, "-00 ") {
		t.Errorf("of a trace that is not sampled, the pod got %q", unsampled)
	}
	if want := fmt.Sprintf("00-%x-%x-01  a=b", root.GetTraceId(), root.GetSpanId()); begun != want {
		t.Errorf("of a new trace the pod got %q, not %q", begun, want)
	}
	got := map[string]string{"name": child.GetName()}
	for _, a := range child.GetAttributes() {
		if got[a.GetKey()] = a.GetValue().GetStringValue(); got[a.GetKey()] == "" {
			got[a.GetKey()] = fmt.Sprint(a.GetValue().GetIntValue())
		}
	}
	digest := affinity.ValueKey([]byte("secret")).String()
	if diff := cmp.Diff(map[string]string{
		"name": "GET default/meet", "http.request.method": "GET", "http.response.status_code": "200", "url.scheme": "http",
		"url.path": "/rooms/{" + digest + "}", "server.address": "127.0.0.1", "client.address": "127.0.0.1",
		"limpet.route": "Ingress default/meet", "limpet.pool": "default/meet", "limpet.pod": "default/meet-0", "limpet.reason": "placed", "limpet.key": digest,
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestCollectorThatFailsCostsOnlySpans(t *testing.T) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	limpet, send := start(t, "--trace-endpoint", collector.URL)
	send("/rooms/7", sampled)
	limpet.WaitFor("the collector answered 404")
	if got := send("/rooms/7", sampled); !strings.Contains(got, traceID) {
		t.Errorf("then the answer is %q", got)
	}
}
