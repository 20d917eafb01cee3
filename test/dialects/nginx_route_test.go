package dialects

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestNginxPaths(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("a", 0), s.service("b", 0),
		ingress("plain", notes{"kubernetes.io/ingress.class": "nginx"}, "plain /foo a", "plain /bar b Prefix"),
		ingress("regex", notes{"use-regex": "true"}, "regex /api/.* a", `regex /api/v[0-9]+/x b`),
		ingress("neighbour", nil, "regex /docs/[a-c] b", "regex /health b Exact"))
	s.expect(map[string]string{
		"plain/food": "a /food", "plain/barn": "404", "plain/Foo": "404",
		"regex/API/z": "a /API/z", "regex/api/v12/x": "b /api/v12/x", "regex/x/api/z": "404",
		"regex/Docs/b1": "b /Docs/b1", "regex/health": "b /health", "regex/healthy": "404",
	})
}

func TestRewriteTarget(t *testing.T) {
	s := newSite(t)
	for _, c := range [][4]string{
		{"/app(/|$)(.*)", "/$2", "h/App/a%20b/c%2Fd?q=1", "web /a%20b/c%2Fd?q=1"},
		{"/app(/|$)(.*)", "/$2", "h/app", "web /"},
		{"/app", "/", "h/app/x?q", "web /?q"},
		{"/", "/", "h/kept", "web /kept"},
		{"/(.*)", "$1", "h/x", "web /x"},
		{"/u/(.*)", "/index.php?user=${1}", "h/u/a&admin=1?q", "web /index.php?user=a%26admin%3D1&q"},
		{"/u/(.*)", "/v/$1?", "h/u/a?q", "web /v/a"},
		{"/files(.*)", "/public/$1", "h/files../secret", "400"},
		{"/old/(.*)", "https://example.com/$1", "h/old/a?q", "302 https://example.com/a?q"},
		{"/old(.*)", "https://example.com$1", "h/old.evil.example", "400"},
	} {
		s.applyClean(s.service("web", 0), ingress("web", notes{"rewrite-target": c[1]}, "h "+c[0]+" web"))
		s.expect(map[string]string{c[2]: c[3]})
	}
}

func TestNginxRedirects(t *testing.T) {
	s := newSite(t)
	tls := func(host string) string { return "  tls: [{hosts: [" + host + "]}]\n" }
	s.applyClean(s.service("web", 0),
		ingress("secure", byCookie, "secure / web", "secure /.well-known/acme-challenge/t web")+tls("secure"),
		ingress("optional", notes{"ssl-redirect": "false"}, "optional / web")+tls("optional"),
		ingress("forced", notes{"force-ssl-redirect": "true"}, "forced / web"),
		ingress("root", notes{"app-root": "/app"}, "root /app web"),
		ingress("regex-root", notes{"app-root": "/app", "use-regex": "true"}, "regex /(.*) web"),
		ingress("moved", notes{"permanent-redirect": "https://example.com$request_uri", "permanent-redirect-code": "308"}, "moved / web"),
		ingress("away", notes{"temporal-redirect": "https://example.com/"}, "away / web"))
	s.expect(map[string]string{
		"secure:8080/a/?q": "308 https://secure/a/?q", "https://secure/a": "web /a", "secure/.well-known/acme-challenge/t": "web /.well-known/acme-challenge/t",
		"optional/": "web /", "forced/": "308 https://forced/", "forced/ | X-Forwarded-Proto: https": "web /",
		"root:81/": "302 http://root:81/app", "root/app": "web /app", "regex/": "302 http://regex/app", "regex/x": "web /x",
		"moved/a?q": "308 https://example.com/a?q", "away/a": "302 https://example.com/",
	})
}

func TestNginxProxySettings(t *testing.T) {
	s := newSite(t)
	s.handlers["slow"] = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Proto", r.Proto) }))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	defer secure.Close()
	s.applyClean(s.service("web", 0), s.service("slow", 0), serviceOf("tls", nil), sliceOf("tls", "tls-0", secure.Listener.Addr().String()),
		ingress("small", notes{"proxy-body-size": "1K", "upstream-vhost": "inner:81", "x-forwarded-prefix": "/p"}, "small / web"),
		ingress("any", notes{"proxy-body-size": "0"}, "any / web"), ingress("usual", byCookie, "usual / web"),
		ingress("slow", notes{"proxy-read-timeout": "1"}, "slow / slow"),
		ingress("grpcs", notes{"backend-protocol": "grpcs"}, "grpcs / tls"))
	post := func(host string, size int, fields ...string) answer {
		return s.send("POST "+host+"/", strings.NewReader(strings.Repeat("x", size)), fields...)
	}
	a := post("small", 1024)
	equal(t, "host and prefix", a.Host+" "+a.Header.Get("X-Forwarded-Prefix"), "inner:81 /p")
	equal(t, "past the limit", post("small", 1025).status, 413)
	equal(t, "past the default", post("usual", 1<<20+1, "Expect: 100-continue").status, 413)
	equal(t, "without a limit", post("any", 2<<20).status, 200)
	equal(t, "a silent pod", s.get("slow/").status, 504)
	equal(t, "protocol", s.get("grpcs/").header.Get("Proto"), "HTTP/2.0")
}

func TestNginxCORS(t *testing.T) {
	s, on := newSite(t), notes{"enable-cors": "true"}
	s.apply(s.service("web", 0), ingress("any", on.with(notes{"allowlist-source-range": "192.0.2.1"}), "any / web"),
		ingress("some", on.with(notes{
			"cors-allow-origin": "https://a.example, https://*.b.example:8443", "cors-allow-methods": "GET", "cors-allow-headers": "X-A,\n X-B",
			"cors-expose-headers": "X-C", "cors-allow-credentials": "false", "cors-max-age": "60",
		}), "some / web"),
		ingress("bad", on.with(notes{"cors-allow-origin": "a.example"}), "bad / web"))
	s.found("Ingress default/bad", "not an origin")
	summary := func(line, origin string) string {
		a := s.get(line, "Origin: "+origin)
		text := a.outcome()
		for _, name := range []string{"Allow-Origin", "Allow-Credentials", "Allow-Methods", "Expose-Headers", "Max-Age"} {
			text += "|" + a.header.Get("Access-Control-"+name)
		}
		return text
	}
	const defaults = "|*|true|GET, PUT, POST, DELETE, PATCH, OPTIONS||1728000"
	equal(t, "preflight", summary("OPTIONS any/", "https://x"), "204"+defaults)
	equal(t, "refusal", summary("any/", "https://x"), "403"+defaults)
	equal(t, "listed", summary("some/", "https://x.b.example:8443"), "web /|https://x.b.example:8443||GET|X-C|60")
	for _, origin := range []string{"https://a.example.evil", "https://aXexample", "evil https://a.example", "https://x.y.b.example:8443"} {
		equal(t, origin, summary("OPTIONS some/", origin), "web /|||||")
	}
	equal(t, "bad list", summary("bad/", "https://a.example"), "web /|||||")
	a := s.get("some/", "Origin: https://a.example")
	equal(t, "headers", a.header.Get("Access-Control-Allow-Headers")+" "+a.header.Get("Vary"), "X-A, X-B Origin")
}

func TestNginxBadValues(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct{ name, value, finding, outcome string }{
		{"session-cookie-name", "my cookie", "not a valid cookie name", "web /"},
		{"session-cookie-max-age", "2d", "not a whole number", "web /"},
		{"session-cookie-samesite", "Laxx", `the nearest is "Lax"`, "web /"},
		{"sesion-cookie-name", "x", "the nearest is nginx.ingress.kubernetes.io/session-cookie-name", "web /"},
		{"upstream-hash-by", "$remote_adr", "the nearest is $remote_addr", "web /"},
		{"proxy-body-size", "8mb", "not a size", "web /"},
		{"proxy-buffering", "on", "no effect", "web /"},
		{"limit-rate", "5", "serves without it", "web /"},
		{"auth-signin", "https://x", "no effect without", "web /"},
		{"ingress.kubernetes.io/rewrite-target", "/", "use nginx.ingress.kubernetes.io/rewrite-target", "web /"},
		{"backend-protocol", "FCGI", "not one of", "503"},
		{"rewrite-target", "/$nonsense", "no variable $nonsense", "503"},
		{"allowlist-source-range", "10.0.0.0/33", "not an address or a range", "503"},
		{"denylist-source-range", "", "the list is empty", "503"},
		{"allowlist-source-rang", "10.0.0.0/8", "misspelt guard", "503"},
		{"auht-url", "http://auth", "misspelt guard", "503"},
		{"auth-type", "digest", "not one of basic", "503"},
		{"auth-secret", "missing", "no Secret", "503"},
		{"auth-url", "ftp://auth", "not an http or https URL", "503"},
		{"auth-url", "http://$arg_x/", "not an http or https URL", "503"},
		{"auth-snippet", "deny all;", "cannot enforce", "503"},
		{"ingress.kubernetes.io/whitelist-source-range", "10.0.0.0/8", "another controller", "503"},
	} {
		s.apply(s.service("web", 0), ingress("bad", byCookie.with(notes{c.name: c.value}), "h / web"), ingress("good", nil, "h /good web"))
		s.found("test.yaml:", "Ingress default/bad", c.name+"]", c.finding)
		equal(t, c.name, s.get("h/").outcome(), c.outcome)
		equal(t, c.name+", its neighbour", s.get("h/good").outcome(), "web /good")
	}
}

func TestBadRegexKeepsItsGuard(t *testing.T) {
	s, regex := newSite(t), notes{"use-regex": "true"}
	s.apply(s.service("web", 0), ingress("open", regex, "h / web", "h /(?!api).* web"),
		ingress("admin", regex.with(notes{"allowlist-source-range": "192.0.2.1"}), "h /admin/(?!x) web"))
	s.found("Ingress default/open", "spec.rules[1].http.paths[0].path", "RE2")
	s.expect(map[string]string{"h/x": "web /x", "h/admin/y": "503"})
}

func TestHostWideGuardsCloseTheHost(t *testing.T) {
	s := newSite(t)
	s.apply(s.service("web", 0), ingress("mtls", notes{"auth-tls-secret": "default/ca"}, "h /a web"), ingress("beside", nil, "h /b web", "other /b web"),
		ingress("off", notes{"auth-tls-secret": "default/ca", "auth-tls-verify-client": "off", "enable-modsecurity": "false"}, "off / web"))
	s.expect(map[string]string{"h/a": "503", "h/b": "503", "other/b": "web /b", "off/": "web /"})

	snippet, beside := notes{"server-snippet": "limit_req zone=all;"}, ingress("beside", nil, "h /b web")+`  - {http: {paths: [{path: /b, backend: {service: {name: web, port: {number: 80}}}}]}}`
	s.apply(s.service("web", 0), ingress("pathless", snippet)+"  - {host: h}", beside)
	s.found("Ingress default/pathless", "hosts answer 503")
	s.expect(map[string]string{"h/b": "503", "other/b": "web /b"})

	s.apply(s.service("web", 0), ingress("default", snippet, "h /a web")+"  defaultBackend: {service: {name: web, port: {number: 80}}}", beside)
	s.expect(map[string]string{"h/b": "503", "other/b": "web /b", "other/c": "503"})
}
