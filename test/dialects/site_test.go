package dialects

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/internal/source/files"
)

// A site is a door on loopback, which trusts X-Forwarded-For from there, and its pods.
type site struct {
	t          *testing.T
	options    compile.Options
	door       *httpgw.Door
	pools      *pools.Registry
	plain, tls string
	client     *http.Client
	pods       map[string]*httptest.Server
	handlers   map[string]http.HandlerFunc // by Service, in place of report
	findings   []finding.Finding
}

func newSite(t *testing.T) *site {
	s := &site{t: t, pools: pools.New(pools.Options{Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()}), pods: map[string]*httptest.Server{}, handlers: map[string]http.HandlerFunc{}}
	s.options.FromFiles = true
	r := rules.New(rules.Options{Pools: s.pools, Trusted: clientaddr.Trusted{netip.MustParsePrefix("127.0.0.1/32")}})
	s.door = httpgw.New(httpgw.Options{Rules: r})
	s.apply()
	for secure, addr := range map[bool]*string{false: &s.plain, true: &s.tls} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		*addr = l.Addr().String()
		go func() { _ = s.door.Serve(l, secure) }()
	}
	s.client = &http.Client{
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.door.Shutdown(ctx)
		r.Close()
	})
	return s
}

// seen is what a pod got.
type seen struct {
	Pod, Host, URI string
	Header         http.Header
}

// slices returns EndpointSlices for some pods of a Service, starting them if need be.
func (s *site) slices(service string, ordinals ...int) (manifest string) {
	for _, i := range ordinals {
		name := fmt.Sprint(service, "-", i)
		if s.pods[name] == nil {
			handler := s.handlers[service]
			if handler == nil {
				handler = func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					_ = json.NewEncoder(w).Encode(seen{name, r.Host, r.RequestURI, r.Header})
				}
			}
			s.pods[name] = httptest.NewServer(handler)
			s.t.Cleanup(s.pods[name].Close)
		}
		manifest += sliceOf(service, name, s.pods[name].Listener.Addr().String())
	}
	return manifest
}

func sliceOf(service, pod, addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	return fmt.Sprintf(`
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: %s}},
 addressType: IPv4, ports: [{name: http, port: %s}], endpoints: [{addresses: [%s], targetRef: {kind: Pod, name: %[1]s}}]}
`, pod, service, port, host)
}

func serviceOf(name string, annotations notes) string {
	text, _ := json.Marshal(annotations)
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: %s}, spec: {ports: [{name: http, port: 80}]}}\n", name, text)
}

func (s *site) service(name string, ordinals ...int) string {
	return serviceOf(name, nil) + s.slices(name, ordinals...)
}

// notes are annotations. A name without a prefix is one of ingress-nginx's.
type notes map[string]string

func (n notes) with(more notes) notes {
	all := maps.Clone(n)
	maps.Copy(all, more)
	return all
}

// ingress takes routes as "host path service [pathType]".
func ingress(name string, n notes, routes ...string) string {
	annotations := notes{}
	for key, value := range n {
		if !strings.Contains(key, "/") {
			key = "nginx.ingress.kubernetes.io/" + key
		}
		annotations[key] = value
	}
	text, _ := json.Marshal(annotations)
	manifest := fmt.Sprintf("\n---\napiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: %s, annotations: %s}\nspec:\n  rules:\n", name, text)
	for _, route := range routes {
		f := append(strings.Fields(route), "ImplementationSpecific")
		manifest += fmt.Sprintf("  - {host: %q, http: {paths: [{path: %q, pathType: %s, backend: {service: {name: %s, port: {number: 80}}}}]}}\n", f[0], f[1], f[3], f[2])
	}
	return manifest
}

// apply replaces the whole configuration.
func (s *site) apply(manifests ...string) *compile.Result {
	s.t.Helper()
	changes, problems := files.Decode("test.yaml", []byte(strings.Join(manifests, "")))
	if slices.ContainsFunc(problems, func(f finding.Finding) bool { return f.Severity == finding.Error }) {
		s.t.Fatal(problems)
	}
	set := new(objects.Set)
	for _, c := range changes {
		set.Apply(c)
	}
	result := compile.Compile(set, s.options)
	for _, service := range result.Snapshot.Services {
		pods, _ := endpoints.Pods(set, service.Namespace, service.Name)
		s.pools.Pool(service.Pool).Update(pods)
	}
	s.door.Apply(result.Snapshot)
	s.findings = result.Findings
	return result
}

// applyClean is apply for manifests that must give no finding.
func (s *site) applyClean(manifests ...string) {
	s.t.Helper()
	if s.apply(manifests...); len(s.findings) > 0 {
		s.t.Fatal(s.findings)
	}
}

// found checks that one finding has all the words.
func (s *site) found(words ...string) {
	s.t.Helper()
	if !slices.ContainsFunc(s.findings, func(f finding.Finding) bool {
		return f.Fix != "" && !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(f.String(), w) })
	}) {
		s.t.Errorf("no finding with %q in %v", words, s.findings)
	}
}

type answer struct {
	seen
	status int
	header http.Header
}

func (a answer) cookie() string {
	pair, _, _ := strings.Cut(a.header.Get("Set-Cookie"), ";")
	return "Cookie: " + pair
}

func (a answer) service() string { return a.Pod[:max(strings.LastIndexByte(a.Pod, '-'), 0)] }

// outcome is the Service and the URI that it got, or else the status and any location.
func (a answer) outcome() string {
	if a.Pod != "" {
		return a.service() + " " + a.URI
	}
	return strings.TrimSpace(fmt.Sprint(a.status, " ", a.header.Get("Location")))
}

// get reads "[METHOD ][https://]host/path".
func (s *site) get(line string, fields ...string) answer {
	s.t.Helper()
	return s.send(line, nil, fields...)
}

func (s *site) send(line string, body io.Reader, fields ...string) answer {
	s.t.Helper()
	words := strings.Fields(line)
	base := "http://" + s.plain
	target, secure := strings.CutPrefix(words[len(words)-1], "https://")
	if secure {
		base = "https://" + s.tls
	}
	host, path, _ := strings.Cut(target, "/")
	req, err := http.NewRequest(cmp.Or(words[:len(words)-1]...), base+"/"+path, body)
	if err != nil {
		s.t.Fatal(err)
	}
	req.Host = host
	for _, f := range fields {
		name, value, _ := strings.Cut(f, ": ")
		req.Header.Add(name, value)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, header: resp.Header}
	_ = json.NewDecoder(resp.Body).Decode(&a.seen)
	_, _ = io.Copy(io.Discard, resp.Body)
	return a
}

// expect checks the outcome of each request, whose header follows it after bars.
func (s *site) expect(outcomes map[string]string) {
	s.t.Helper()
	for request, want := range outcomes {
		parts := strings.Split(request, " | ")
		equal(s.t, request, s.get(parts[0], parts[1:]...).outcome(), want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// attributes returns a Set-Cookie line without its value, and with Expires as a time from now.
func attributes(t *testing.T, a answer) string {
	t.Helper()
	c, err := http.ParseSetCookie(a.header.Get("Set-Cookie"))
	if err != nil {
		t.Fatalf("no cookie in %v", a)
	}
	line := strings.Replace(c.Raw, c.Value, "", 1)
	if c.RawExpires != "" {
		line = strings.Replace(line, c.RawExpires, time.Until(c.Expires).Round(time.Hour).String(), 1)
	}
	return line
}
