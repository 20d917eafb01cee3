package httpgw_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// addFaultyHosts adds hosts whose requests panic: on the loop, and in a step that blocks.
func addFaultyHosts(r *rig) {
	stored := ruleFor("stored")
	stored.Backends[0].Policy.Sources = []snapshot.Source{{Kind: snapshot.Header, Name: "key"}}
	r.pools["stored"] = affinity.NewPool("stored", affinity.Options{Store: struct{ affinity.Store }{}})
	r.pools["stored"].Update([]affinity.Pod{podAt("stored-0", listen(r.t).Addr())})
	r.snap.Site.Hosts = append(r.snap.Site.Hosts,
		snapshot.Host{Name: "loop", Rules: []*snapshot.Rule{ruleFor("no such pool")}}, snapshot.Host{Name: "goroutine", Rules: []*snapshot.Rule{stored}})
}

// A door that had lost count of a connection or of an exchange would not get through this.
func (r *rig) drain() {
	r.t.Helper()
	done := make(chan error)
	go func() { done <- r.door.Shutdown(context.Background()) }()
	process.Check(r.t, await(r.t, "the shutdown", done))
}

func TestAPanicCostsOneConnection(t *testing.T) {
	for _, host := range []string{"loop", "goroutine"} {
		t.Run(host, func(t *testing.T) {
			l := listen(t)
			r := start(t, l.Addr(), addFaultyHosts)
			client, pod := openTunnel(t, r, l)
			before := panics.HTTP.Count()
			const times = 8 // every loop has its turn
			for i := range times {
				victim := dial(t, r.http).send(fmt.Sprintf("GET / HTTP/1.1|Host: %s|Key: %d||", host, i))
				want(t, victim.response(), 500, "limpet: internal error\n")
				victim.wantClosed()
				_ = victim.Close()
			}
			// The connection's other request ends with it, and frees its pod.
			victim := dial2(t, r).head(1, true, get2)
			waiting := accept(t, l)
			waiting.head()
			victim.head(3, true, ":method GET|:scheme http|:authority "+host+"|:path /|key last").want("closed")
			waiting.wantClosed()

			if n := panics.HTTP.Count() - before; n != times+1 {
				t.Errorf("%d panics were counted", n)
			}
			client.send("alive")
			pod.until("alive")
			_, _ = client.Close(), pod.Close()
			r.drain()
		})
	}
}

func TestAPanicOnTheWayToAnHTTP2PodCostsOneConnection(t *testing.T) {
	r := start(t, servePod(t, snapshot.H2TLS, hello), speaking(snapshot.H2TLS), func(r *rig) {
		r.rule.Backends[0].TLS = snapshot.NewClientTLS(snapshot.TLSSettings{Verify: true, CAs: []*snapshot.CABundle{{}}})
		r.rule.Backends[0].TLS.Settings().CAs[0] = nil
	})
	want(t, r.route("http1").get("/"), 500, "limpet: internal error\n")
	r.drain()
}

func TestAPanicInAHandshakeFreesItsSlot(t *testing.T) {
	var faulty atomic.Bool
	faulty.Store(true)
	r := start(t, servePod(t, snapshot.HTTP1, hello), func(r *rig) {
		r.opts.Intercept = func(_ net.Conn, read []byte, _, _ netip.AddrPort) ([]byte, bool) {
			if faulty.Swap(false) {
				panic("bug")
			}
			return read, false
		}
	})
	before := panics.HTTP.Count()
	if conn, err := tls.Dial("tcp", r.https, &tls.Config{InsecureSkipVerify: true}); err == nil || panics.HTTP.Count() != before+1 {
		t.Fatalf("got %v, and %d panics", conn, panics.HTTP.Count()-before)
	}
	want(t, r.route("tls").get("/"), http.StatusOK, "hello")
	r.drain()
}

type faultyPools struct{ pools }

func (p faultyPools) Pool(name string) *affinity.Pool {
	if p.pools[name] == nil {
		panic("bug")
	}
	return p.pools[name]
}

func TestAPanicInPreparingARuleClosesThatRule(t *testing.T) {
	r := &rig{t: t, pools: pools{"web": affinity.NewPool("web", affinity.Options{})}}
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", servePod(t, snapshot.HTTP1, hello))})
	r.door = httpgw.New(httpgw.Options{Rules: rules.New(rules.Options{Pools: faultyPools{r.pools}})})
	defer r.drain()
	broken := ruleFor("no such pool")
	broken.Owner, broken.Match.Path = finding.Ref{Kind: "Ingress", Namespace: "a", Name: "broken"}, "/admin"
	r.snap.Site.Hosts = []snapshot.Host{{Rules: []*snapshot.Rule{broken, ruleFor("web")}}}
	for range 2 { // the finding lasts
		if got := r.door.Apply(&r.snap); len(got) != 1 || got[0].Code != panics.Code || got[0].Object != broken.Owner {
			t.Errorf("got %v", got)
		}
	}
	r.http = r.serve(false)
	want(t, r.route("http1").get("/admin"), http.StatusServiceUnavailable, "*")
	want(t, r.route("http1").get("/"), http.StatusOK, "hello")
}
