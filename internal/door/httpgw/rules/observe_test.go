package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestAccessLog(t *testing.T) {
	var log bytes.Buffer
	g, r := newGateway(t, Options{AccessLog: &log}), to("/rooms", "web", keyed(snapshot.Path, "/rooms/{key}"))
	r.Owner = finding.Ref{Kind: "Ingress", Namespace: "ns", Name: "chat"}
	g.serve(&snapshot.Rule{Match: snapshot.Match{Path: "/", Method: "PUT"}, Status: 503, Cause: "why"}, r)
	pod := g.get("/rooms/%73ecret/files?token=secret", "User-Agent: a\"\x1b\xff").pod
	g.get("PUT /rooms/secret")
	g.get("/rooms/secret/%")
	g.x.Reject(g.router, g.request("/").Conn, 431, errors.New("the header is too large"))
	equal(t, "body", string(g.x.Body), "limpet: the request cannot be served: the header is too large\n")
	g.x.End(431, 0, 0, nil)

	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	var got map[string]any
	if err := json.Unmarshal([]byte(lines[0]), &got); err != nil || len(lines) != 4 || strings.Contains(log.String(), "ecret") {
		t.Fatalf("%v in:\n%s", err, &log)
	}
	digest := affinity.ValueKey([]byte("secret")).String()
	want := map[string]any{
		"time": got["time"], "seconds": got["seconds"], "client": "192.0.2.1", "method": "GET", "scheme": "http", "host": "example.com",
		"path": "/rooms/{" + digest + "}/files", "proto": "HTTP/1.1", "status": 200.0, "received": 1.0, "sent": 2.0,
		"route": "Ingress ns/chat", "pool": "web", "pod": "ns/" + pod, "reason": "placed", "key": digest, "user_agent": "a\"\x1b\ufffd",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if !strings.Contains(lines[1], `"error":"route-closed","detail":"why"`) {
		t.Errorf("no cause in %s", lines[1])
	}
}

func TestKeysThatOverlapInAPathStayOutOfTheLog(t *testing.T) {
	var log bytes.Buffer
	g, joined := newGateway(t, Options{AccessLog: &log}), keyed(snapshot.Joined, "")
	joined.Sources[0].Pair = &[2]snapshot.Source{{Kind: snapshot.HostName}, {Kind: snapshot.Path, Name: "/docs/{key...}"}}
	g.serve(to("/files", "web", keyed(snapshot.Path, "/*/*/{key}")), to("/", "web", joined))
	g.get("/docs/secret/secret/secret")
	if want := `"path":"/docs/{` + affinity.ValueKey([]byte("secret/secret/secret")).String() + `}"`; !strings.Contains(log.String(), want) {
		t.Errorf("no %s in %s", want, &log)
	}
}

func TestTunnelOutlivesItsExchange(t *testing.T) {
	var log bytes.Buffer
	g := newGateway(t, Options{AccessLog: &log})
	g.serve(to("/", "web", byCookie()))
	g.do(&g.x, g.request("/socket"), false)
	g.x.Hold(func() {})
	member := g.x.Member
	tunnel := g.x.Detach()
	g.get("/next")
	equal(t, "open connections", member.Connections(), 1)
	tunnel.End(3, 4, errors.New("reset"))
	equal(t, "open connections afterwards", member.Connections(), 0)
	type line struct {
		Path, Pod, Detail      string
		Status, Received, Sent int
	}
	var got line
	if err := json.Unmarshal([]byte(strings.Split(log.String(), "\n")[1]), &got); err != nil {
		t.Fatal(err)
	}
	equal(t, "line", got, line{"/socket", member.Name(), "reset", 101, 3, 4})
}

func scrape(t *testing.T, registry *prometheus.Registry) string {
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(&text, family)
	}
	return text.String()
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	g := newGateway(t, Options{Metrics: registry})
	for range 2 { // counts outlast a new snapshot
		g.serve(to("/a", "web", keyed(snapshot.ClientIP, "")))
		g.get("/a")
		g.get("http://unknown/b")
	}
	text := scrape(t, registry)
	for _, want := range []string{
		`limpet_http_requests_total{code="200",pool="web",reason="placed"} 1`, `limpet_http_requests_total{code="200",pool="web",reason="pinned"} 1`,
		`limpet_http_errors_total{error="no-route",pool=""} 2`, `limpet_http_sent_bytes_total{pool="web"} 4`,
		`limpet_http_request_duration_seconds_count{pool="web"} 2`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %s in:\n%s", want, text)
		}
	}
	g.serve()
	if text := scrape(t, registry); strings.Contains(text, `"web"`) {
		t.Errorf("a pool without routes keeps its series:\n%s", text)
	}
}

// FuzzRequest sends each part of a head through every parser, and the result through the log.
func FuzzRequest(f *testing.F) {
	f.Add("Example.com:80", "/rooms/%37/x", "?room=a+b", `a=b; s="x"`, "[::1]:1, 10.0.0.2", `private="a,b", x`)
	g := newGateway(f, Options{Trusted: trusted})
	g.peer = "10.0.0.1:1"
	policy := byCookie()
	policy.Sources = append([]snapshot.Source{{Kind: snapshot.Query, Name: "room"}, {Kind: snapshot.Path, Name: "/rooms/{key}"}, {Kind: snapshot.LearnCookie, Name: "a"}}, policy.Sources...)
	policy.Cookie.Adopt = &snapshot.NginxCookie{Name: "s"}
	g.serve(to("/", "web", policy), to("/", "web", keyed(snapshot.Path, "/*/{key}/x")))
	f.Fuzz(func(t *testing.T, host, path, query, cookies, hops, caching string) {
		req := g.request("/", "Cookie:"+cookies, "X-Forwarded-For:"+hops, "User-Agent:"+caching)
		req.Host, req.Path, req.Query = []byte(host), []byte(path), []byte(query)
		g.response = []string{"Cache-Control:" + caching, "Set-Cookie:" + cookies}
		r := g.do(&g.x, req, false)
		line := g.x.logLine(r.status, 0, 0, 0, nil)
		if !json.Valid(line) || bytes.Count(line, []byte("\n")) != 1 || r.status != 200 && r.status != 400 {
			t.Errorf("logged %q", line)
		}
		g.x.End(r.status, 0, 0, nil)
	})
}
