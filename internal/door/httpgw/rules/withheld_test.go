package rules

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

const (
	typed     = "Sec-Fetch-Site: none | Sec-Fetch-Mode: navigate | Sec-Fetch-Dest: document"
	fromOwn   = "Sec-Fetch-Site: same-origin | Sec-Fetch-Mode: cors | Sec-Fetch-Dest: empty"
	fromOther = "Sec-Fetch-Site: cross-site | Sec-Fetch-Mode: navigate | Sec-Fetch-Dest: document"
)

// A client has a jar that knows paths, domains and Secure, but not SameSite.
type client struct{ jar *cookiejar.Jar }

func newClient() client {
	jar, _ := cookiejar.New(nil)
	return client{jar}
}

// send reads a request as [gateway.expect] does. It leaves out the cookies that withheld names, or with * all.
func (c client) send(g *gateway, request string, withheld ...string) result {
	parts := strings.Split(request, " | ")
	u, _ := url.Parse(parts[0][strings.Index(parts[0], "http"):])
	for _, k := range c.jar.Cookies(u) {
		if names := " " + strings.Join(withheld, " ") + " "; !strings.Contains(names, " "+k.Name+" ") && names != " * " {
			parts = append(parts, "Cookie: "+k.String())
		}
	}
	r := g.get(parts[0], parts[1:]...)
	c.jar.SetCookies(u, (&http.Response{Header: r.got}).Cookies())
	return r
}

// setCookies returns a response's Set-Cookie lines without their values.
func setCookies(r result) string {
	var lines []string
	for _, c := range (&http.Response{Header: r.got}).Cookies() {
		lines = append(lines, strings.Replace(c.Raw, "="+c.Value, "", 1))
	}
	return strings.Join(lines, " | ")
}

func withCookie(c snapshot.Cookie) snapshot.Policy {
	p := byCookie()
	p.Cookie = c
	return p
}

func TestAWithheldCookieIsNotReplaced(t *testing.T) {
	lax, strict := snapshot.Cookie{Name: "s", Path: "/", SameSite: "Lax"}, snapshot.Cookie{Name: "s", Path: "/", SameSite: "Strict"}
	const secure, plain = "https://example.com/shop | " + typed, "http://plain.test/shop"
	for name, c := range map[string]struct {
		cookie      snapshot.Cookie
		home, other string
	}{
		"POST":                {lax, secure, "POST https://example.com/shop | " + fromOther},
		"frame":               {lax, secure, "https://example.com/shop | Sec-Fetch-Site: cross-site | Sec-Fetch-Mode: navigate | Sec-Fetch-Dest: iframe"},
		"within a frame":      {lax, secure, "https://example.com/shop | " + fromOwn + " | Sec-Fetch-Storage-Access: none"},
		"fetch":               {lax, secure, "https://example.com/shop | Sec-Fetch-Site: cross-site | Sec-Fetch-Mode: cors"},
		"WebSocket":           {lax, secure, "https://example.com/shop | Origin: https://other.test"},
		"link":                {strict, secure, "https://example.com/shop | " + fromOther},
		"plain POST":          {byCookie().Cookie, plain, "POST " + plain + " | Origin: null"},
		"plain link":          {strict, plain, plain + " | Referer: http://other.test/"},
		"plain link from TLS": {strict, plain, plain + " | Upgrade-Insecure-Requests: 1"},
		"favicon":             {snapshot.Cookie{Name: "s", Path: "/shop"}, plain, "http://plain.test/favicon.ico"},
		"longer segment":      {snapshot.Cookie{Name: "s", Path: "/shop"}, plain, "http://plain.test/shopping"},
		"Secure":              {snapshot.Cookie{Name: "s", Path: "/", SecureOnTLS: true}, "https://example.com/", "http://example.com/"},
	} {
		g := newGateway(t, Options{})
		g.router = g.rules.Compile(&snapshot.Site{
			Hosts:        []snapshot.Host{{Rules: []*snapshot.Rule{to("/", "web", withCookie(c.cookie))}}},
			Certificates: []snapshot.Certificate{{Pair: new(tls.Certificate)}, {Host: "example.com", Pair: new(tls.Certificate)}},
		})
		for range 20 {
			regular := newClient()
			first := regular.send(g, c.home)
			equal(t, name+": the first cookie is the named one", strings.HasPrefix(first.cookie(), "s="), true)
			regular.send(g, c.other, "*")
			equal(t, name+": pod afterwards", regular.send(g, c.home).pod, first.pod)
			equal(t, name+": cookies once all is settled", setCookies(regular.send(g, c.home)), "")

			newcomer := newClient()
			pod := newcomer.send(g, c.other).pod
			equal(t, name+": a newcomer's second pod", newcomer.send(g, c.home).pod, pod)
			newcomer.send(g, c.other, "*")
			equal(t, name+": a newcomer's third pod", newcomer.send(g, c.home).pod, pod)
		}
	}
}

func TestWhichCookiesAreSet(t *testing.T) {
	const main, spare = "s; Path=/", "s-spare; Path=/; Secure; SameSite=None"
	g := newGateway(t, Options{})
	g.serve(to("/lax", "lax", withCookie(snapshot.Cookie{Name: "s", Path: "/lax", SameSite: "Lax"})),
		to("/domain", "domain", withCookie(snapshot.Cookie{Name: "s", Path: "/", Domain: "example.org"})), to("/", "web", byCookie()))
	for request, want := range map[string]string{
		"https://example.com/":                                              main,
		"https://example.com/ | " + typed:                                   main + " | " + spare,
		"https://example.com/ | " + fromOther:                               main + " | " + spare,
		"POST https://example.com/ | " + fromOther:                          spare,
		"POST http://example.com/ | Origin: http://EXAMPLE.com:8080":        main,
		"https://example.com/lax | " + typed:                                "s; Path=/lax; SameSite=Lax",
		"https://www.example.org/domain":                                    "s; Domain=example.org; Path=/",
		"https://example.com/domain":                                        "s; Domain=example.org; Path=/ | s-spare; Path=/; Secure; SameSite=None",
		"OPTIONS https://example.com/ | Access-Control-Request-Method: PUT": "",
		"https://example.com/ | Sec-Fetch-Dest: manifest":                   "",
	} {
		c := newClient()
		equal(t, request, setCookies(c.send(g, request)), want)
		equal(t, request+", again", setCookies(c.send(g, request)), "")
	}
	equal(t, "behind an untrusted proxy that ends TLS", setCookies(newClient().send(g, "http://example.com/ | "+typed)), main+" | "+spare)
}

func TestTheSpareFollowsItsSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const page, callback = "https://example.com/ | " + typed, "POST https://example.com/ | " + fromOther
		g, c, policy := newGateway(t, Options{}), newClient(), byCookie()
		policy.Cookie.Idle = time.Hour
		g.serve(to("/", "web", policy))
		g.setPods("web", "web-0")
		c.send(g, "https://example.com/") // as before an upgrade
		g.setPods("web", "web-0", "web-1", "web-2", "web-3")
		c.send(g, page)
		for range 20 {
			time.Sleep(10 * time.Minute)
			equal(t, "a callback's pod", c.send(g, callback, "s").pod, "web-0")
		}
		equal(t, "after hours of use by the spare alone", c.send(g, page).pod, "web-0")

		g.setPods("web", "web-1")
		c.send(g, callback, "s")
		g.pools = map[string]*affinity.Pool{} // another replica, with web-0 back
		g.serve(to("/", "web", policy))
		equal(t, "after a move that the cookie missed", c.send(g, page).pod, "web-1")
		equal(t, "by the cookie alone", c.send(g, page, "s-spare").pod, "web-1")

		policy.OnFailure = affinity.FailOnFailure
		g.serve(to("/", "web", policy))
		g.setPods("web", "web-2")
		equal(t, "lost", c.send(g, page).outcome(), "503 session-lost")
		equal(t, "after the loss", c.send(g, page).pod, "web-2")
	})
}

func TestACookieThatLimpetCannotClearFailsNoSession(t *testing.T) {
	g, c, policy := newGateway(t, Options{}), newClient(), byCookie()
	g.serve(to("/", "web", policy))
	g.setPods("web", "web-0")
	c.send(g, "http://example.com/")
	policy.Cookie.Name, policy.OnFailure = "renamed", affinity.FailOnFailure
	g.serve(to("/", "web", policy))
	g.setPods("web", "web-1")
	equal(t, "pod", c.send(g, "http://example.com/").pod, "web-1")
}

func TestTheApplicationsCookieIsLeftAlone(t *testing.T) {
	const page = "https://example.com/app | " + typed
	for _, path := range []string{"/", "/app"} {
		keys, policy := cookie.Random(), withCookie(snapshot.Cookie{Name: "s", Path: path})
		g, replica := newGateway(t, Options{Cookies: keys}), newGateway(t, Options{Cookies: keys})
		g.serve(to("/", "web", policy))
		replica.serve(to("/", "web", policy))
		replica.setPods("web", "web-0", "web-1", "web-2", "web-3", "web-4")
		for i := range 20 {
			c, login := newClient(), fmt.Sprint("s=login-", i)
			pod := c.send(replica, page).pod
			g.setPods("web", "web-0", "web-1", "web-2", "web-3", "web-4")
			g.response = []string{"Set-Cookie: " + login + "; Path=/; SameSite=Strict"}
			equal(t, "the login's pod", c.send(g, page).pod, pod)
			g.response = nil

			equal(t, "a link, at a replica that has not seen the login", c.send(replica, "https://example.com/app | "+fromOther, "s").pod, pod)
			for _, at := range []*gateway{g, replica} {
				r := c.send(at, page)
				equal(t, "pod", r.pod, pod)
				equal(t, "what the pod reads", fmt.Sprint((&http.Request{Header: r.sent}).CookiesNamed("s")), "["+login+"]")
				equal(t, "later cookies", setCookies(r), "")
			}
			r := g.get("/app", "Cookie: "+login)
			equal(t, "with the application's cookie alone", r.pod+setCookies(r), pod)
		}
		equal(t, "a request that was under way during a login", strings.HasPrefix(g.get("/app").cookie(), "s="), false)
	}
}

func TestUnknownValues(t *testing.T) {
	ofNginx := "1700000000.123.45.678|" + strings.Repeat("a", 32)
	for _, c := range []struct {
		name, value string
		replaced    bool
	}{
		{"INGRESSCOOKIE", "junk", true}, {"route", ofNginx, true}, {"route", "1" + strings.Repeat("A", cookie.Len-1), true},
		{"sid", "from-before-limpet", false}, {"PHPSESSID", "", false},
	} {
		g := newGateway(t, Options{})
		g.serve(to("/", "web", withCookie(snapshot.Cookie{Name: c.name, Path: "/"})))
		field := "Cookie: " + c.name + "=" + c.value
		r := g.get("/", field)
		equal(t, field+" is replaced", strings.HasPrefix(r.cookie(), c.name+"="), c.replaced)
		if !c.replaced && c.value != "" {
			g.setPods("web", "web-0", "web-1", "web-2", "web-3", "web-4")
			for range 10 {
				equal(t, "the pod of "+field, g.get("/", field).pod, r.pod)
			}
		}
	}
}

func TestTheApplicationsHeaderIsLeftAlone(t *testing.T) {
	g, policy := newGateway(t, Options{}), keyed(snapshot.IssuedHeader, "")
	policy.Cookie.Name = "Session"
	g.serve(to("/", "web", policy))
	for i := range 20 {
		field := fmt.Sprint("Session: id-", i)
		g.response = []string{field}
		first := g.get("/")
		equal(t, "header", "Session: "+first.got.Get("Session"), field)
		g.response = nil
		next := g.get("/", field)
		equal(t, "pod and header", next.pod+next.got.Get("Session"), first.pod)
	}
}

func TestABrowsersRequestDoesNotAllocate(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(to("/", "web", byCookie()))
	fields := strings.Split(fromOwn, " | ")
	for _, line := range g.get("https://example.com/", fields...).got["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		fields = append(fields, "Cookie: "+pair)
	}
	equal(t, "with both cookies", testing.AllocsPerRun(100, g.repeat("https://example.com/", fields...)), 0)
}

// Whatever a client sends and a pod sets, the pod's cookie is the only one of its name.
func FuzzCookies(f *testing.F) {
	f.Add("s=a; s=1"+strings.Repeat("A", cookie.Len-1)+"; s-http=x.app", "https://other.test", "b")
	f.Add(`;;s="";=;s`, "null", `"`)
	f.Fuzz(func(t *testing.T, cookies, origin, value string) {
		g := newGateway(t, Options{})
		g.serve(to("/", "web", byCookie()))
		g.response = []string{"Set-Cookie: s=" + value}
		r := g.get("POST /", "Cookie: "+cookies, "Origin: "+origin)
		equal(t, "status", r.status, http.StatusOK)
		for _, line := range r.got["Set-Cookie"][1:] {
			equal(t, line+" replaces the pod's", strings.HasPrefix(line, "s="), false)
		}
	})
}
