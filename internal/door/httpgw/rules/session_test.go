package rules

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

func TestKeySourcesMeet(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(to("/", "web", snapshot.Policy{Sources: []snapshot.Source{
		{Kind: snapshot.Header, Name: "X-Room"}, {Kind: snapshot.AppCookie, Name: "room"},
		{Kind: snapshot.Query, Name: "room"}, {Kind: snapshot.Path, Name: "/*/rooms/{key}"},
	}}))
	for room := range 10 {
		want := g.get("/", fmt.Sprint("x-room: ", room)).pod
		for _, request := range []string{
			"/?room=N", "/?a&r%6fom=%3N&room=x", "/v1/rooms/N", "/v2/r%6foms/%3N/files", "/v1/rooms//N", `/|Cookie: a=b|Cookie: xroom=x;room="N"`,
			"/v1/rooms/N?room=|X-Room:|Cookie: room=", "/v1/rooms/x?room=x|X-Room: N|Cookie: room=x",
		} {
			parts := strings.Split(strings.ReplaceAll(request, "N", fmt.Sprint(room)), "|")
			equal(t, request, g.get(parts[0], parts[1:]...).pod, want)
		}
	}
	pods := map[string]bool{}
	for range 3 {
		pods[g.get("/v1/rooms/?room=", "X-Room:").pod] = true
	}
	equal(t, "pods of requests without a key", len(pods), 3)
	equal(t, "pins", g.Pool("web").Stats().Pins, 10)
	equal(t, "longest key", g.get("/?room="+strings.Repeat("x", request.MaxKey)).status, 200)
	equal(t, "longer key", g.get("/?room="+strings.Repeat("x", request.MaxKey+1)).outcome(), "400 key-too-long")
}

// An HTTP/2 client may send each cookie as a field of its own, and names in lower case.
func TestSplitCookiesReadAsOneField(t *testing.T) {
	whole := snapshot.ValueMatch{Name: "Cookie", Value: "a=1; b=2"}
	canary := &snapshot.Rule{
		Match: snapshot.Match{Path: "/canary"}, Backends: []snapshot.Backend{backendOf("old", 1), backendOf("new", 0)}, Canary: &snapshot.Canary{Header: whole},
	}
	g := newGateway(t, Options{})
	g.serve(canary, to("/key", "keyed", keyed(snapshot.Header, "Cookie")), matching(snapshot.Match{Path: "/", Headers: []snapshot.ValueMatch{whole}}, "matched"))
	for _, cookies := range []string{"Cookie: a=1; b=2", "cookie: a=1 | accept: */* | cookie: b=2"} {
		g.expect(map[string]string{"/ | " + cookies: "matched /", "/canary | " + cookies: "new /canary", "/key | " + cookies: "keyed /key"})
	}
	equal(t, "pins", g.Pool("keyed").Stats().Pins, 1)
}

func TestLearnedKeys(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(to("/", "web", snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.LearnHeader, Name: "Session"}, {Kind: snapshot.LearnCookie, Name: "sid"}}}))
	g.get("/", "Session: invented")
	g.response = []string{"Set-Cookie: sid=deleted; Max-Age=0", "Set-Cookie: sid=gone; Expires=Thu, 01 Jan 1970 00:00:01 GMT", "Set-Cookie: other=1"}
	g.get("/")
	equal(t, "pins", g.Pool("web").Stats().Pins, 0)
	for i := range 9 {
		g.response = []string{fmt.Sprint("Session: h", i), fmt.Sprintf(`Set-Cookie: sid="c%d"; Path=/`, i)}
		want := g.get("/").pod
		g.get("/") // another pod hands out the same, and must not take it
		g.response = nil
		equal(t, "by header", g.get("/", fmt.Sprint("Session: h", i)).pod, want)
		equal(t, "by cookie", g.get("/", fmt.Sprint("Cookie: sid=c", i)).pod, want)
	}
}

func TestCookieHoldsItsPod(t *testing.T) {
	keys := cookie.Random()
	g, replica := newGateway(t, Options{Cookies: keys}), newGateway(t, Options{Cookies: keys})
	g.serve(to("/other", "other", byCookie()), to("/", "web", byCookie()))
	replica.serve(to("/", "web", byCookie()))
	replica.setPods("web", "web-0", "web-1", "web-2", "web-3", "web-4")
	foreign := g.get("/other").cookie()
	for range 20 {
		first := g.get("/")
		again := replica.get("/", "Cookie: s=junk; "+foreign+"; "+first.cookie())
		equal(t, "pod", again.pod, first.pod)
		equal(t, "header of a later response", len(again.got), 0)
	}
	for _, bad := range []string{foreign, "s=", "s=1" + strings.Repeat("A", cookie.Len-1)} {
		if r := g.get("/", "Cookie: "+bad); r.status != 200 || r.cookie() == "" {
			t.Errorf("%q is not a new session: %+v", bad, r)
		}
	}
}

func TestCookieMovesOnceAndNotBack(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(to("/", "web", byCookie()))
	g.setPods("web", "web-0")
	old := g.get("/").cookie()
	var socket Exchange
	var closed atomic.Bool
	var ending sync.WaitGroup
	g.do(&socket, g.request("/", "Cookie: "+old), false)
	socket.Hold(func() {
		closed.Store(true)
		ending.Go(func() { socket.End(101, 0, 0, nil) })
	})

	g.setPods("web", "web-0!", "web-1", "web-2")
	moved := g.get("/", "Cookie: "+old)
	equal(t, "a parallel request", g.get("/", "Cookie: "+old).pod, moved.pod)
	equal(t, "the old pod's connection is closed", closed.Load(), true)
	ending.Wait()

	g.pools = map[string]*affinity.Pool{} // a restart, with web-0 back
	g.serve(to("/", "web", byCookie()))
	equal(t, "with a stale copy first", g.get("/", "Cookie: "+old+"; "+moved.cookie()).pod, moved.pod)
}

func TestOnFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := func(edit func(*snapshot.Policy)) (*gateway, string) {
			g, policy := newGateway(t, Options{}), byCookie()
			edit(&policy)
			g.serve(to("/", "web", policy))
			g.setPods("web", "web-0")
			return g, "Cookie: " + g.get("/").cookie()
		}
		g, c := start(func(p *snapshot.Policy) { p.OnFailure = affinity.FailOnFailure })
		g.setPods("web", "web-0!", "web-1")
		equal(t, "fail, listed", g.get("/", c).outcome(), "503 session-unavailable")
		g.setPods("web", "web-1")
		r := g.get("/", c)
		equal(t, "fail, gone", r.outcome()+" "+r.got.Get("Set-Cookie"), "503 session-lost s=; Max-Age=0; Path=/")
		g.setPods("web")
		equal(t, "no pods", g.get("/").outcome(), "503 no-pod")

		g, c = start(func(p *snapshot.Policy) { p.OnFailure, p.Wait = affinity.WaitOnFailure, time.Minute })
		g.setPods("web", "web-0!", "web-1")
		time.AfterFunc(30*time.Second, func() { g.setPods("web", "web-0", "web-1") })
		equal(t, "wait", g.get("/", c).pod, "web-0")

		g, c = start(func(*snapshot.Policy) {})
		// A session moves only to a pod that takes a connection.
		fallback, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer fallback.Close()
		at := netip.MustParseAddrPort(fallback.Addr().String())
		g.Pool("web").Update([]affinity.Pod{*g.Pool("web").Members()[0].Pod(), {
			Name: "ns/web-1", State: affinity.Ready, Endpoints: []affinity.Endpoint{{Addr: at.Addr(), Ports: []affinity.Port{{Number: at.Port()}}}},
		}})
		g.down = []string{"web-0"}
		r = g.get("/", c)
		equal(t, "move, refusing", r.pod, "web-1")
		g.down = nil
		equal(t, "after the move", g.get("/", "Cookie: "+r.cookie()).pod, "web-1")

		g, c = start(func(p *snapshot.Policy) { p.KeepWhileReady = true })
		g.setPods("web", "web-0", "web-1")
		g.down = []string{"web-0"}
		equal(t, "kept, refusing", g.get("/", c).outcome(), "502 pod-unreachable")
		time.AfterFunc(100*time.Millisecond, func() { g.setPods("web", "web-1") })
		equal(t, "kept, then gone", g.get("/", c).pod, "web-1")
	})
}

func TestCookieExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, policy := newGateway(t, Options{}), byCookie()
		policy.Cookie.MaxAge, policy.Cookie.Idle, policy.Cookie.Lifetime = 100*time.Second, 100*time.Second, 1000*time.Second
		g.serve(to("/", "web", policy))
		keyOf := func(pair string) affinity.Key {
			s, _ := g.rules.opts.Cookies.Open("web", pair[len("s="):])
			return s.Key
		}
		first := g.get("/").cookie()
		current, issued, last := first, 0, ""
		for range 999 {
			time.Sleep(time.Second)
			if r := g.get("/", "Cookie: "+current); r.cookie() != "" {
				current, issued, last = r.cookie(), issued+1, r.got.Get("Set-Cookie")
			}
		}
		equal(t, "the session in use", keyOf(current), keyOf(first))
		equal(t, "cookies in 999 responses", issued, 99)
		equal(t, "the last one's attributes", last[len(current):], "; Max-Age=10; Path=/")
		time.Sleep(time.Second)
		next := g.get("/", "Cookie: "+current).cookie()
		equal(t, "the session outlives its lifetime", keyOf(next) == keyOf(first), false)

		var socket Exchange
		g.do(&socket, g.request("/", "Cookie: "+next), false)
		socket.Hold(func() {})
		time.Sleep(300 * time.Second)
		socket.End(101, 0, 0, nil)
		held := g.get("/", "Cookie: "+next).cookie()
		equal(t, "the session with an open connection", keyOf(held), keyOf(next))
		time.Sleep(111 * time.Second)
		equal(t, "the session outlives its idle timeout", keyOf(g.get("/", "Cookie: "+held).cookie()) == keyOf(held), false)
	})
}

func TestCookieAttributesAndCaches(t *testing.T) {
	g, policy := newGateway(t, Options{}), byCookie()
	policy.Cookie = snapshot.Cookie{Name: "s", Path: "/a", Domain: "example.com", SameSite: "None", SecureOnTLS: true, HTTPOnly: true, Partitioned: true}
	g.serve(to("/", "web", policy))
	g.response = []string{`Cache-Control: Public, private="a, b", max-age=60`, "Cache-Control: s-maxage=600", "CDN-Cache-Control: max-age=600"}
	r := g.get("https://example.com/a")
	equal(t, "attributes", r.got.Get("Set-Cookie")[len(r.cookie()):], "; Domain=example.com; Path=/a; Secure; HttpOnly; SameSite=None; Partitioned")
	equal(t, "caching", fmt.Sprint(r.got["Cache-Control"], r.got["Cdn-Cache-Control"]), "[private, max-age=60] []")
	equal(t, "caching without a new cookie", len(g.get("/a", "Cookie: "+r.cookie()).got["Cache-Control"]), 2)
}

func TestSessionOutranksWeights(t *testing.T) {
	inHeader := keyed(snapshot.IssuedHeader, "")
	inHeader.Cookie.Name = "Session"
	for name, policy := range map[string]snapshot.Policy{"cookie": byCookie(), "issued header": inHeader, "key": keyed(snapshot.Header, "User")} {
		g := newGateway(t, Options{})
		weigh := func(a, b int32) {
			g.serve(&snapshot.Rule{Match: snapshot.Match{Path: "/"}, Backends: []snapshot.Backend{backendOf("a", a, policy), backendOf("b", b, policy)}})
		}
		weigh(3, 1)
		sessions, onB := map[[3]string]result{}, 0
		for i := range 400 {
			user := fmt.Sprint("User: ", i)
			r := g.get("/", user)
			sessions[[3]string{user, "Cookie: " + r.cookie(), "Session: " + r.got.Get("Session")}] = r
			onB += strings.Count(r.pool(), "b")
		}
		if onB < 48 || onB > 152 { // six standard deviations
			t.Errorf("%s: %d of 400 sessions on a quarter's share", name, onB)
		}
		weigh(0, 0)
		equal(t, name+", new at weight 0", g.get("/", "User: new").status, http.StatusInternalServerError)
		for fields, first := range sessions {
			equal(t, name+", at weight 0", g.get("/", fields[:]...).pod, first.pod)
		}
		weigh(0, 1)
		g.setPods("a")
		for fields := range sessions {
			equal(t, name+", when its side has no pods", g.get("/", fields[:]...).pool(), "b")
		}
	}
}
