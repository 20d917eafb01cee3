package rules

import (
	"crypto/tls"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestHosts(t *testing.T) {
	g := newGateway(t, Options{})
	site := &snapshot.Site{}
	for pool, h := range map[string]snapshot.Host{
		"exact": {Name: "a.example"}, "one": {Name: "*.a.example"}, "deep": {Name: "*.example", AnyDepth: true},
		"deeper": {Name: "*.a.example", AnyDepth: true}, "label": {Name: "*.test"}, "rest": {},
	} {
		h.Rules = []*snapshot.Rule{to("/", pool)}
		site.Hosts = append(site.Hosts, h)
	}
	g.router = g.rules.Compile(site)
	g.expect(map[string]string{
		"http://a.example/": "exact /", "http://A.Example.:8080/": "exact /", "http://a.example:/": "exact /",
		"http://x.a.example/": "one /", "http://y.x.a.example/": "deeper /", "http://y.b.example/": "deep /",
		"http://a.test/": "label /", "http://a.b.test/": "rest /", "http://test/": "rest /", "http://.test/": "rest /",
		"http://[::1]:80/": "rest /", "http://[::1]/": "rest /", "http:///": "rest /",
		"http://a.example../": "400 bad-host", "http://a.example:x/": "400 bad-host", "http://a.example:1:2/": "400 bad-host",
		"http://u@a.example/": "400 bad-host", "http://[a.example]/": "400 bad-host",
		"http://" + strings.Repeat("a", 300) + "/": "400 bad-host",
		"OPTIONS *": "200", "GET *": "400 bad-path",
	})
}

func TestCertificates(t *testing.T) {
	exact, wild, fallback := new(tls.Certificate), new(tls.Certificate), new(tls.Certificate)
	site := snapshot.Site{Certificates: []snapshot.Certificate{{Host: "a.example", Pair: exact}, {Host: "*.example", Pair: wild}}}
	rules := New(Options{})
	own, err := rules.Compile(&site).Certificate(&tls.ClientHelloInfo{ServerName: "other"})
	if again, _ := rules.Compile(&site).Certificate(&tls.ClientHelloInfo{}); err != nil || len(own.Certificate) != 1 || again != own {
		t.Errorf("no lasting self-signed certificate: %v", err)
	}
	site.Certificates = append(site.Certificates, snapshot.Certificate{Pair: fallback})
	for name, want := range map[string]*tls.Certificate{"A.example": exact, "b.example": wild, "c.b.example": fallback, "": fallback} {
		got, _ := rules.Compile(&site).Certificate(&tls.ClientHelloInfo{ServerName: name})
		equal(t, name, got, want)
	}
}

func matching(m snapshot.Match, pool string) *snapshot.Rule {
	r := to("", pool)
	r.Match = m
	return r
}

func TestMatches(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(
		matching(snapshot.Match{Path: "/", Method: "PUT"}, "method"),
		matching(snapshot.Match{Path: "/", Headers: []snapshot.ValueMatch{{Name: "v", Value: "1,2"}}}, "header"),
		matching(snapshot.Match{Path: "/", Query: []snapshot.ValueMatch{{Name: "a b", Regex: regexp.MustCompile("^x/$")}}}, "query"),
		matching(snapshot.Match{Path: "/tls", Only: snapshot.HTTPS}, "tls"),
		matching(snapshot.Match{PathKind: snapshot.PathExact, Path: "/foo"}, "exact"),
		to("/foo", "prefix"), to("/caf%C3%A9", "escaped"),
		matching(snapshot.Match{PathKind: snapshot.PathStartsWith, Path: "/bar"}, "start"),
		matching(snapshot.Match{PathKind: snapshot.PathRegex, Regex: regexp.MustCompile(`(?i)^/v\d`)}, "regex"),
	)
	g.expect(map[string]string{
		"/foo": "exact /foo", "/foo/": "prefix /foo/", "/foo/x?y": "prefix /foo/x?y", "/food": "404 no-route", "/Foo": "404 no-route",
		"/f%6fo": "exact /f%6fo", "/café": "escaped /café", "/barn": "start /barn", "/V2/x": "regex /V2/x", "/x/v2": "404 no-route",
		"PUT /foo": "method /foo", "/foo | V: 1 | v: 2": "header /foo", "/foo | V: 1": "exact /foo",
		"/?a+b=x%2F&a+b=y": "query /?a+b=x%2F&a+b=y", "/?a+b=y&a+b=x/": "404 no-route",
		"https://h/tls": "tls /tls", "/tls": "404 no-route",
	})
}

func TestTreeFindsTheFirstMatch(t *testing.T) {
	paths := rapid.StringMatching(`(/[abA]{1,2}){1,3}/?`)
	g := newGateway(t, Options{})
	rapid.Check(t, func(t *rapid.T) {
		var specs []*snapshot.Rule
		for _, p := range rapid.SliceOfN(paths, 1, 12).Draw(t, "rules") {
			m := snapshot.Match{PathKind: snapshot.PathKind(rapid.IntRange(0, 3).Draw(t, "kind")), Path: strings.TrimSuffix(p, "/")}
			if m.PathKind == snapshot.PathRegex {
				m.Regex = regexp.MustCompile(rapid.SampledFrom([]string{"", "^", "(?i)^", "^/b|"}).Draw(t, "start") + p + rapid.SampledFrom([]string{"", "?", "$"}).Draw(t, "end"))
			}
			specs = append(specs, matching(m, "web"))
		}
		g.serve(specs...)
		p := paths.Draw(t, "path")
		req := &request.Request{Head: g.request(p)}
		var got, want *snapshot.Rule
		for _, spec := range specs {
			if m := route.NewMatch(&spec.Match); want == nil && m.Holds(req, p) {
				want = spec
			}
		}
		if r := g.router.hosts.Find("").paths.Match(req, p); r != nil {
			got = r.Rule
		}
		if got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func guardedSite(t testing.TB) *gateway {
	g := newGateway(t, Options{})
	files := matching(snapshot.Match{PathKind: snapshot.PathRegex, Regex: regexp.MustCompile("^/files(.*)")}, "files")
	files.Filters.Rewrite = &snapshot.PathEdit{Target: snapshot.Template{{Text: "/public/"}, {Variable: snapshot.VarGroup, Text: "1"}}}
	g.serve(to("/admin", "admin"), files, to("/", "web"))
	return g
}

func TestRouterAndPodSeeOnePath(t *testing.T) {
	const ambiguous = "400 ambiguous-path"
	guardedSite(t).expect(map[string]string{
		"/x/../admin": "admin /admin", "/x/%2e%2E/admin/.": "admin /admin/", "/../../admin/..": "web /", "/./admin": "admin /admin",
		"/%61dmin": "admin /%61dmin", "//admin": "admin /admin", "/admin//x": "admin /admin//x", "/.well-known/...": "web /.well-known/...",
		"/group%2Fproject": "web /group%2Fproject", "/a;jsessionid=1": "web /a;jsessionid=1", "/100%25": "web /100%25",
		"/admin%2fx": ambiguous, "/%2Fadmin": ambiguous, `/admin\x`: ambiguous, "/admin;x/y": ambiguous, "/;/admin": ambiguous, "/;%2fx/admin": ambiguous,
		"/x/..%2fadmin": ambiguous, "/x/..;/admin": ambiguous, `/x/..%5Cadmin`: ambiguous, "/x/%252e%252e/admin": ambiguous,
		"/files../secret": ambiguous, "/files%2e%2e/secret": ambiguous, "/filesa%20b%3F": "files /public/a%20b%3F",
		"/100%": "400 bad-path", "/%zz": "400 bad-path", "/a%00": "400 bad-path", "/admin#": "400 bad-path",
	})
}

var pathParameters = regexp.MustCompile(`;[^/]*`)

// checkReadings reads what reaches the pod as servers of several kinds would.
func checkReadings(t *testing.T, g *gateway, sent string) {
	r := g.get("/" + sent)
	if r.pod == "" {
		return
	}
	raw, _, _ := strings.Cut(r.target, "?")
	decoded, err := url.PathUnescape(raw)
	if err != nil {
		t.Fatalf("the pod got %q", raw)
	}
	windows := strings.ReplaceAll(decoded, `\`, "/")
	servlet, _ := url.PathUnescape(pathParameters.ReplaceAllString(raw, ""))
	for _, reading := range []string{raw, decoded, windows, servlet, pathParameters.ReplaceAllString(windows, "")} {
		clean := path.Clean(reading) + "/"
		if strings.HasPrefix(clean, "/admin/") && r.pool() != "admin" || r.pool() == "files" && !strings.HasPrefix(clean, "/public/") {
			t.Fatalf("%q went to %s as %q, which may mean %q", sent, r.pool(), raw, clean)
		}
	}
}

func TestEveryShortSpelling(t *testing.T) {
	g := guardedSite(t)
	var build func(sent string, depth int)
	build = func(sent string, depth int) {
		checkReadings(t, g, sent)
		for _, token := range []string{"/", "admin", "files", "x", ".", "%2e.", "%2f", `\`, ";"} {
			if depth > 0 {
				build(sent+token, depth-1)
			}
		}
	}
	build("", 4)
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/x/../admin", "/admin%2fx", "//admin", "/files/%2e./x", `/a\..;/admin`} {
		f.Add(seed)
	}
	g := guardedSite(f)
	f.Fuzz(func(t *testing.T, sent string) { checkReadings(t, g, sent) })
}

func TestPrefixRewrite(t *testing.T) {
	g := newGateway(t, Options{})
	for _, c := range [][4]string{
		{"/foo", "/xyz", "/foo/bar", "/xyz/bar"}, {"/foo", "/xyz/", "/foo/bar", "/xyz/bar"}, {"/foo", "/xyz", "/foo", "/xyz"},
		{"/foo", "/xyz/", "/foo/", "/xyz/"}, {"/foo", "", "/foo/bar", "/bar"}, {"/foo", "/", "/foo", "/"}, {"/foo", "", "/foo/", "/"},
		{"/", "/x", "/a", "/x/a"}, {"/foo", "/a b", "/%66oo/%2F?q", "/a%20b/%2F?q"},
	} {
		r := to(c[0], "web")
		r.Filters.Rewrite = &snapshot.PathEdit{PrefixOnly: true, With: c[1]}
		g.serve(r)
		g.expect(map[string]string{c[2]: "web " + c[3]})
	}
}

func TestRedirects(t *testing.T) {
	g := newGateway(t, Options{})
	for want, redirect := range map[string]snapshot.Redirect{
		"302 http://h:8080/a/b?q":     {},
		"308 https://h/a/b?q":         {Status: 308, Scheme: "https"},
		"302 http://other/a/b?q":      {Host: "other", Port: 80},
		"302 https://h:8443/whole?q":  {Scheme: "https", Port: 8443, Path: &snapshot.PathEdit{With: "/whole"}},
		"302 http://h:8080/new/b?q":   {Path: &snapshot.PathEdit{PrefixOnly: true, With: "/new"}},
		"302 https://x.example/a/b?q": {URL: snapshot.Template{{Text: "https://x.example"}, {Variable: snapshot.VarURI}}},
		"400 ambiguous-path":          {URL: snapshot.Template{{Text: "https://x.example"}, {Variable: snapshot.VarQuery}}},
	} {
		g.serve(&snapshot.Rule{Match: snapshot.Match{Path: "/a"}, Filters: snapshot.Filters{Redirect: &redirect}})
		g.expect(map[string]string{"http://h:8080/a/b?q": want})
	}
}

func TestHeaderEditsAndBodyLimit(t *testing.T) {
	g, r := newGateway(t, Options{}), to("/", "web")
	e := snapshot.HeaderEdit{Set: []snapshot.HeaderField{{Name: "S", Value: "new"}}, Add: []snapshot.HeaderField{{Name: "A", Value: "2"}}, Remove: []string{"r"}}
	r.Filters = snapshot.Filters{RequestHeaders: e, ResponseHeaders: e, Host: "inner", MaxBody: 10}
	r.Backends[0].RequestHeaders.Add = []snapshot.HeaderField{{Name: "A", Value: "3"}}
	g.serve(r)
	g.response = []string{"s: old", "S: old", "A: 1", "R: 1"}
	got := g.get("/", g.response...)
	equal(t, "request", strings.Join(append(got.sent["S"], append(got.sent["A"], got.sent["R"]...)...), " "), "new 1 2 3")
	equal(t, "response", strings.Join(append(got.got["S"], append(got.got["A"], got.got["R"]...)...), " "), "new 1 2")
	equal(t, "hosts", got.host+" "+got.sent.Get("X-Forwarded-Host"), "inner example.com")
	large := g.request("POST /")
	large.ContentLength = 11
	equal(t, "large body", g.do(&g.x, large, true).outcome(), "413 body-too-large")
}

func TestPodSelectors(t *testing.T) {
	g := newGateway(t, Options{})
	byPath, byHost := to("/shard", "web"), to("/", "web")
	byPath.Backends[0].Pod = &snapshot.PodSelector{From: snapshot.PodFromPath, Prefix: "/shard/", Ordinal: true}
	byHost.Backends[0].Pod = &snapshot.PodSelector{From: snapshot.PodFromHost, Suffix: ".example"}
	admin := to("/admin", "web")
	admin.Filters.Guard = &snapshot.Guard{Allow: trusted}
	g.serve(admin, byPath, byHost)
	g.setPods("web", "web-0", "web-1", "web-2!", "web-3")
	g.down = []string{"web-3"}
	equal(t, "by host", g.get("http://WEB-1.example:80/x").pod, "web-1")
	r := g.get("/shard/%31/a%2Fb")
	equal(t, "by path", r.pod+" "+r.target+" "+r.sent.Get("X-Forwarded-Prefix"), "web-1 /a%2Fb /shard/%31")
	g.expect(map[string]string{
		"/shard/0": "web /", "/shard/0?q": "web /?q", "/shard/2": "503 pod-not-ready", "/shard/3": "502 pod-unreachable",
		"/shard/4": "404 unknown-pod", "/shard/01": "404 unknown-pod", "/shard/0%2Fx": "404 unknown-pod", "/shard/0/../4/": "404 unknown-pod",
		"/shard/0/admin": "403 forbidden", "/shard/0//%61dmin;x": "403 forbidden",
		"http://web-4.example/": "404 unknown-pod",
	})
	g.setPods("web", "web-4")
	equal(t, "a new replica", g.get("http://web-4.example/").pod, "web-4")
}

func TestForwardedHeaders(t *testing.T) {
	g := newGateway(t, Options{Trusted: trusted})
	g.serve(to("/", "web"))
	summary := func(r result) string {
		var values []string
		for _, name := range []string{"X-Real-Ip", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-User", "Forwarded", "X_forwarded_for", "Proxy"} {
			values = append(values, r.sent[name]...)
		}
		return strings.Join(values, "|")
	}
	claims := []string{
		"X-Forwarded-For: 203.0.113.9, 198.51.100.1", "x-forwarded-for: 10.0.0.2", "X-Forwarded-Proto: https", "X-Forwarded-Host: public",
		"X-Real-IP: 203.0.113.9", "X-Forwarded-User: root", "Forwarded: for=x", "X_Forwarded_For: 203.0.113.9", "Proxy: p",
	}
	equal(t, "untrusted", summary(g.get("http://h:81/", claims...)), "192.0.2.1|192.0.2.1|http|h:81|81")
	g.peer = "[::ffff:10.0.0.1]:1"
	equal(t, "trusted", summary(g.get("http://h/", claims...)), "198.51.100.1|203.0.113.9, 198.51.100.1,10.0.0.2, 10.0.0.1|https|public|443|root|for=x")
	for hops, want := range map[string]string{
		"": "10.0.0.1", "10.0.0.3, 10.0.0.2": "10.0.0.3", "198.51.100.1:4711": "198.51.100.1", "[2001:db8::1]:80,": "2001:db8::1",
		"::ffff:198.51.100.1": "198.51.100.1", "198.51.100.1, unknown, 10.0.0.2": "10.0.0.2", `fe80::1%"x`: "fe80::1",
	} {
		equal(t, hops, g.get("/", "X-Forwarded-For: "+hops).sent.Get("X-Real-Ip"), want)
	}
}
