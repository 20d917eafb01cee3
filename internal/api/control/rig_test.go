package control_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/api/status"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/door/dns"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/door/stream"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/journal"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/internal/upstream/connect"
	"limpet.dev/limpet/test/process"
)

const web = "default/web"

var loopback = netip.MustParseAddr("127.0.0.1")

// A rig is one replica with its three doors and its control API, and four pods that listen.
type rig struct {
	*testing.T
	control.Replicas
	pools   *pools.Registry
	metrics *prometheus.Registry
	cookies *cookie.Keys
	api     *httptest.Server

	http   *httpgw.Door
	stream *stream.Door
	dns    *dns.Door
	// These are where the doors listen. streamAddr is that of the last port to be opened.
	httpAddr, streamAddr, dnsAddr string

	pods []*echo.Pod
	// deadPort refuses connections.
	deadPort uint16
}

func newRig(t *testing.T, maxPins int) *rig {
	r := &rig{T: t, metrics: prometheus.NewRegistry(), cookies: cookie.Random()}
	log := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "addr" {
			r.streamAddr = a.Value.String()
		}
		return a
	}}))
	quiet := slog.New(slog.DiscardHandler)
	r.pools = pools.New(pools.Options{MaxPins: maxPins, Accepts: connect.Accepts, Log: quiet, Metrics: r.metrics})
	trusted := clientaddr.Trusted{netip.PrefixFrom(loopback, 32)}
	r.http = httpgw.New(httpgw.Options{Rules: rules.New(rules.Options{Pools: r.pools, Trusted: trusted, Cookies: r.cookies, Metrics: r.metrics})})
	r.stream = stream.New(stream.Options{Pools: r.pools, Bind: loopback, Log: log})
	var err error
	r.dns, err = dns.New(dns.Options{Pools: r.pools})
	process.Check(t, err)
	dnsAddr, err := r.dns.Listen("127.0.0.1:0")
	process.Check(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	r.httpAddr, r.dnsAddr = l.Addr().String(), dnsAddr.String()
	go func() { _ = r.http.Serve(l, false) }()
	go func() { _ = r.dns.Serve() }()
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_, _, _ = r.http.Shutdown(now), r.stream.Shutdown(now), r.dns.Shutdown(now)
	})

	r.api = httptest.NewServer((&control.Server{
		Pools: r.pools, Cookies: r.cookies, Doors: []lookup.Door{r.http, r.stream, r.dns}, Recorder: status.NewRecorder(r.pools),
		Store: func() control.Store { return control.Store{Name: "memory", Up: true} }, Findings: func() []finding.Finding { return nil },
	}).Handler())
	t.Cleanup(r.api.Close)
	r.Replicas = control.Replicas{control.At(r.api.URL)}

	for i := range 4 {
		pod, err := echo.Start(fmt.Sprint("web-", i), loopback, 0)
		process.Check(t, err)
		t.Cleanup(pod.Close)
		r.pods = append(r.pods, pod)
	}
	// Nothing listens on the local port of an open connection, and nobody else can take it.
	held, err := net.Dial("tcp", r.pods[0].TCP[0].String())
	process.Check(t, err)
	t.Cleanup(func() { _ = held.Close() })
	r.deadPort = clientaddr.AddrOf(held.LocalAddr()).Port()
	return r
}

// A health is how a pod is listed, and whether it takes connections.
type health uint8

const (
	ready health = iota
	gone
	draining
	notReady
	refusing // while it is listed as ready
	down     // not ready, and refusing
)

// list gives the pool its pods, from web-0 on.
func (r *rig) list(pool string, healths ...health) {
	var pods []affinity.Pod
	for i, h := range healths {
		state, port := affinity.Ready, r.pods[i].TCP[0].Port()
		switch h {
		case gone:
			continue
		case draining:
			state = affinity.Draining
		case notReady, down:
			state = affinity.NotReady
		case ready, refusing:
		}
		if h >= refusing {
			port = r.deadPort
		}
		pods = append(pods, affinity.Pod{Name: "default/" + r.pods[i].Name, State: state,
			Endpoints: []affinity.Endpoint{{Addr: loopback, Ports: []affinity.Port{{Number: port, Protocol: affinity.TCP}}}}})
	}
	r.pools.Pool(pool).Update(pods)
}

func policyOf(sources ...snapshot.Source) snapshot.Policy {
	return snapshot.Policy{Sources: sources, Cookie: snapshot.Cookie{Name: "limpet-web", Path: "/"}}
}

var (
	byHeader    = snapshot.Source{Kind: snapshot.Header, Name: "X-Room"}
	byQuery     = snapshot.Source{Kind: snapshot.Query, Name: "room"}
	byPath      = snapshot.Source{Kind: snapshot.Path, Name: "/rooms/{key}"}
	byAppCookie = snapshot.Source{Kind: snapshot.AppCookie, Name: "sid"}
	byLearning  = snapshot.Source{Kind: snapshot.LearnHeader, Name: "X-Session"}
	byClient    = snapshot.Source{Kind: snapshot.ClientIP}
	byCookie    = snapshot.Source{Kind: snapshot.IssuedCookie}
)

func ruleFor(policy snapshot.Policy, pools ...string) *snapshot.Rule {
	rule := &snapshot.Rule{Owner: finding.Ref{Kind: "Ingress", Namespace: "default", Name: "web"}, Match: snapshot.Match{Path: "/"}}
	for _, pool := range pools {
		rule.Backends = append(rule.Backends, snapshot.Backend{Target: snapshot.Target{Pool: pool, Policy: policy}, Weight: 1})
	}
	return rule
}

// route serves the rules at the host meet.test.
func (r *rig) route(rules ...*snapshot.Rule) {
	r.apply(&snapshot.Snapshot{Site: snapshot.Site{Hosts: []snapshot.Host{{Name: "meet.test", Rules: rules}}}})
}

func (r *rig) apply(s *snapshot.Snapshot) {
	used := map[string]bool{}
	for _, u := range s.Uses() {
		used[u.Pool] = true
	}
	for _, service := range s.Services {
		used[service.Pool] = true
	}
	r.pools.Retain(used)
	r.dns.Apply(s)
	if findings := append(r.http.Apply(s), r.stream.Apply(s)...); len(findings) > 0 {
		r.Fatal(findings)
	}
}

// A result is what a real request got.
type result struct {
	status               int
	pod, refusal, cookie string
	err                  error
}

// send asks meet.test for the target, with header fields as pairs of name and value.
func (r *rig) send(target string, fields ...string) result {
	u, err := url.Parse("http://" + r.httpAddr + target)
	if err != nil {
		return result{err: err}
	}
	request := (&http.Request{Method: http.MethodGet, URL: u, Host: "meet.test", Header: http.Header{}}).WithContext(r.Context())
	for pair := range slices.Chunk(fields, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return result{err: err}
	}
	defer response.Body.Close()
	got := result{status: response.StatusCode, refusal: response.Header.Get("Limpet-Error")}
	if pod := response.Header.Get(echo.Header); pod != "" {
		got.pod = "default/" + pod
	}
	for _, c := range response.Cookies() {
		if c.Name == "limpet-web" && c.Value != "" {
			got.cookie = c.Name + "=" + c.Value
		}
	}
	return got
}

// reach is send for a request that must be served.
func (r *rig) reach(target string, fields ...string) result {
	r.Helper()
	got := r.send(target, fields...)
	if got.pod == "" {
		r.Fatalf("GET %s: %+v", target, got)
	}
	return got
}

func (r *rig) where(q control.Query) control.Locations {
	r.Helper()
	found, err := r.Where(r.Context(), q)
	process.Check(r, err)
	return found
}

// expect looks the value up, with its kind left open, and checks the only answer.
func (r *rig) expect(value string, outcome control.Outcome, pod string) control.Location {
	r.Helper()
	found := r.where(control.Query{Value: value}).Locations
	if len(found) != 1 || found[0].Outcome != outcome || found[0].Pod != pod {
		r.Fatalf("%q: want %s on %q, got %+v", value, outcome, pod, found)
	}
	return found[0]
}

func (r *rig) countMoves() int { return r.pools.Journal().Query(journal.Filter{Limit: -1}).Total }

// state is all that a look-up must leave alone.
func (r *rig) state() string {
	var lines []string
	for _, pool := range r.pools.All() {
		lines = append(lines, fmt.Sprintf("%s %+v", pool.Name(), pool.Stats()))
		for pin := range pool.Pins() {
			lines = append(lines, fmt.Sprint(pool.Name(), pin.Key, pin.Pod, pin.Placed, pin.Established))
		}
		for _, m := range pool.Members() {
			lines = append(lines, fmt.Sprint(pool.Name(), m.Name(), m.Sessions(), m.LastUsed().IsZero()))
		}
	}
	slices.Sort(lines)
	return fmt.Sprint(strings.Join(lines, "\n"), "\nmoves ", r.countMoves())
}

// counted sums the counters whose names start so.
func (r *rig) counted(prefix string) (sum float64) {
	families, err := r.metrics.Gather()
	process.Check(r, err)
	for _, f := range families {
		for _, m := range f.GetMetric() {
			if strings.HasPrefix(f.GetName(), prefix) {
				sum += m.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func mentions(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q lacks %q", cmp.Or(text, "nothing"), part)
	}
}
