package rules

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

var trusted = clientaddr.Trusted{netip.MustParsePrefix("10.0.0.0/8")}

// A gateway stands in for the door. Each of its pools starts with three pods.
type gateway struct {
	t      testing.TB
	rules  *Rules
	router *Router
	pools  map[string]*affinity.Pool
	x      Exchange

	peer     string
	down     []string // pods that refuse connections
	response []string // the header that pods answer with
}

func newGateway(t testing.TB, opts Options) *gateway {
	g := &gateway{t: t, pools: map[string]*affinity.Pool{}, peer: "192.0.2.1:1000"}
	opts.Pools = g
	g.rules = New(opts)
	return g
}

func (g *gateway) Pool(name string) *affinity.Pool {
	if g.pools[name] == nil {
		g.pools[name] = affinity.NewPool(name, affinity.Options{})
		g.setPods(name, name+"-0", name+"-1", name+"-2")
	}
	return g.pools[name]
}

// setPods takes names, of which those that end in ! are not ready.
func (g *gateway) setPods(pool string, names ...string) {
	var pods []affinity.Pod
	for _, name := range names {
		state := affinity.Ready
		if strings.HasSuffix(name, "!") {
			name, state = name[:len(name)-1], affinity.NotReady
		}
		pods = append(pods, affinity.Pod{Name: "ns/" + name, State: state, Endpoints: []affinity.Endpoint{{
			Addr: netip.AddrFrom4([4]byte{127, 0, 0, 10 + name[len(name)-1] - '0'}), Ports: []affinity.Port{{Number: 8080}},
		}}})
	}
	g.Pool(pool).Update(pods)
}

func (g *gateway) serve(rules ...*snapshot.Rule) {
	g.router = g.rules.Compile(&snapshot.Site{Hosts: []snapshot.Host{{Rules: rules}}})
	g.rules.Retain(g.router)
}

func backendOf(pool string, weight int32, policy ...snapshot.Policy) snapshot.Backend {
	return snapshot.Backend{Weight: weight, Target: snapshot.Target{Pool: pool, Policy: append(policy, snapshot.Policy{})[0]}}
}

func to(prefix, pool string, policy ...snapshot.Policy) *snapshot.Rule {
	return &snapshot.Rule{Match: snapshot.Match{Path: prefix}, Backends: []snapshot.Backend{backendOf(pool, 1, policy...)}}
}

func keyed(kind snapshot.SourceKind, name string) snapshot.Policy {
	return snapshot.Policy{Sources: []snapshot.Source{{Kind: kind, Name: name}}}
}

func byCookie() snapshot.Policy {
	p := keyed(snapshot.IssuedCookie, "")
	p.Cookie = snapshot.Cookie{Name: "s", Path: "/"}
	return p
}

func headerOf(fields []string) (h message.Header) {
	for _, f := range fields {
		name, value, _ := strings.Cut(f, ":")
		h.Add([]byte(name), []byte(strings.TrimSpace(value)))
	}
	return h
}

func standard(h message.Header) http.Header {
	out := http.Header{}
	for _, f := range h {
		out.Add(string(f.Name), string(f.Value))
	}
	return out
}

// request reads "[METHOD ][scheme://host]path[?query]".
func (g *gateway) request(line string, fields ...string) *message.Request {
	method, host, useTLS := "GET", "example.com", false
	if m, rest, ok := strings.Cut(line, " "); ok && line[0] != '/' {
		method, line = m, rest
	}
	if scheme, rest, ok := strings.Cut(line, "://"); ok && line[0] != '/' {
		i := strings.IndexByte(rest, '/')
		host, line, useTLS = rest[:i], rest[i:], scheme == "https"
	}
	path, _, _ := strings.Cut(line, "?")
	return &message.Request{
		Method: []byte(method), Host: []byte(host), Path: []byte(path), Query: []byte(line[len(path):]), Header: headerOf(fields),
		Proto: "HTTP/1.1", Conn: &message.Conn{Peer: netip.MustParseAddrPort(g.peer), TLS: useTLS},
	}
}

// A result is what the pod and the client saw.
type result struct {
	status      int
	pod, target string
	host        string
	sent, got   http.Header
}

func (r result) cookie() string {
	pair, _, _ := strings.Cut(r.got.Get("Set-Cookie"), ";")
	return pair
}

func (r result) pool() string { return r.pod[:max(strings.LastIndexByte(r.pod, '-'), 0)] }

// outcome is the pool and target, or else the status and what came with it.
func (r result) outcome() string {
	if r.pod != "" {
		return r.pool() + " " + r.target
	}
	return strings.TrimSpace(fmt.Sprint(r.status, " ", cmp.Or(r.got.Get("Limpet-Error"), r.got.Get("Location"))))
}

func (g *gateway) get(line string, fields ...string) result {
	return g.do(&g.x, g.request(line, fields...), true)
}

func (g *gateway) do(x *Exchange, req *message.Request, end bool) (r result) {
	step := x.Begin(g.router, req)
	if step == Wait {
		step = x.Resume(context.Background())
	}
	for step == Forward && slices.Contains(g.down, x.Member.Name()[len("ns/"):]) {
		step = x.DialFailed(context.Background(), syscall.ECONNREFUSED)
	}
	if step == Reply {
		r = result{status: x.Status, got: standard(x.Header)}
	} else {
		h := headerOf(g.response)
		if x.Response(http.StatusOK, &h) == Wait {
			x.Commit(context.Background())
		}
		r = result{http.StatusOK, x.Member.Name()[len("ns/"):], string(req.Path) + string(req.Query), string(req.Host), standard(req.Header), standard(h)}
	}
	if end {
		x.End(r.status, 1, 2, nil)
	}
	return r
}

// expect checks the outcome of each request, whose header follows it after bars.
func (g *gateway) expect(outcomes map[string]string) {
	g.t.Helper()
	for request, want := range outcomes {
		parts := strings.Split(request, " | ")
		if got := g.get(parts[0], parts[1:]...).outcome(); got != want {
			g.t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
