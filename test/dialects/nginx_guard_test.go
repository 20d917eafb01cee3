package dialects

import (
	"encoding/base64"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	inside = "X-Forwarded-For: 192.0.2.7"
	// The hash is that of "open sesame".
	users = `
---
{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: "# staff\nali:$apr1$.we9slk2$iA3n5QOrN8A6cCJcB4AlM0\r\nold:rl0uE8Sd2OcPo\n"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: by-key}, stringData: {ali: "$apr1$.we9slk2$iA3n5QOrN8A6cCJcB4AlM0"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: users, namespace: other}, stringData: {auth: "ali:$apr1$.we9slk2$iA3n5QOrN8A6cCJcB4AlM0"}}
`
)

func basic(credentials string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestSourceRanges(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0),
		ingress("allow", notes{"whitelist-source-range": "192.0.2.0/24, 2001:db8::/32", "denylist-source-range": "192.0.2.9"}, "allow / web"),
		ingress("deny", notes{"denylist-source-range": "192.0.2.0/24"}, "deny / web"))
	s.expect(map[string]string{
		"allow/": "403", "allow/ | " + inside: "web /", "allow/ | X-Forwarded-For: 2001:db8::1": "web /", "allow/ | X-Forwarded-For: 192.0.2.9": "403",
		"allow/ | " + inside + ", 198.51.100.1": "403", "deny/ | X-Forwarded-For: 198.51.100.1": "web /", "deny/ | " + inside: "403",
	})
}

func TestBasicAuth(t *testing.T) {
	s, auth := newSite(t), notes{"auth-type": "basic", "auth-secret": "default/users", "auth-realm": `Say "friend"`}
	ranges := auth.with(notes{"allowlist-source-range": "192.0.2.0/24"})
	result := s.apply(s.service("web", 0), users, ingress("file", auth, "file / web"),
		ingress("map", auth.with(notes{"auth-secret": "by-key", "auth-secret-type": "auth-map"}), "map / web"),
		ingress("all", ranges, "all / web"), ingress("any", ranges.with(notes{"satisfy": "any"}), "any / web"),
		ingress("foreign", auth.with(notes{"auth-secret": "other/users"}), "foreign / web"))
	s.found("line 3 of Secret users lets nobody in")
	s.found("Ingress default/foreign", "another namespace")
	for _, secret := range result.Secrets {
		equal(t, "the namespace of a Secret in use", secret.Namespace, "default")
	}
	good := basic("ali:open sesame")
	for range 2 { // the second time, the good password is remembered
		s.expect(map[string]string{
			"file/": "401", "file/ | " + good: "web /", "file/ | " + basic("ali:wrong"): "401", "file/ | " + basic("nobody:open sesame"): "401",
			"file/ | Authorization: Basic !": "401", "map/ | " + good: "web /", "foreign/ | " + good: "503",
			"all/ | " + good: "403", "all/ | " + inside: "401", "all/ | " + inside + " | " + good: "web /",
			"any/": "401", "any/ | " + good: "web /", "any/ | " + inside: "web /",
		})
	}
	equal(t, "challenge", s.get("file/").header.Get("WWW-Authenticate"), `Basic realm="Say \"friend\""`)
	equal(t, "what the pod sees of the password", s.get("file/", good).Header.Get("Authorization"), "")
}

// authService answers with the status in the cookie verdict, and tells what it was asked.
func authService(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Asked", strings.Join([]string{r.Method, r.Host, r.RequestURI, r.Header.Get("X-Original-Method"), r.Header.Get("X-Original-Url"), r.Header.Get("X-Real-Ip")}, " "))
	w.Header().Set("Set-Cookie", "renewed=1")
	w.Header().Set("WWW-Authenticate", "Bearer")
	status, known := map[string]int{"verdict=yes": 202, "verdict=no": 403, "verdict=odd": 302}[r.Header.Get("Cookie")]
	if !known || r.ContentLength != 0 {
		status = 401
	}
	w.WriteHeader(status)
}

func TestExternalAuth(t *testing.T) {
	s := newSite(t)
	s.handlers["auth"] = authService
	services := s.service("web", 0, 1) + s.service("auth", 0, 1)
	direct := s.pods["auth-0"].Listener.Addr().String()
	s.pods["auth-1"].Close() // its share must go to the other
	for url, asked := range map[string]string{
		"http://auth.default.svc.cluster.local/check?a=1": "auth.default.svc.cluster.local /check?a=1",
		"https://$host/oauth2/auth":                       "h /oauth2/auth",
		"http://" + direct:                                direct + " /",
	} {
		auth := notes{"auth-url": url, "auth-response-headers": "X-Asked, X-User"}
		s.applyClean(services, ingress("proxy", nil, "h /oauth2 auth"),
			ingress("web", auth.with(notes{"limpet.dev/pod-path": "/pods/{pod}"}), "h / web"),
			ingress("signin", auth.with(notes{"auth-signin": "https://$host/oauth2/start"}), "h /app web"))
		s.expect(map[string]string{
			"h/": "401", "h/ | Cookie: verdict=no": "403", "h/ | Cookie: verdict=odd": "500",
			"h/pods/web-1/x": "401", "h/pods/web-1/x | Cookie: verdict=yes": "web /x",
			"h/app/a?b=1&c": "302 https://h/oauth2/start?rd=http://h/app/a%3Fb%3D1%26c",
		})
		equal(t, "challenge", s.get("h/").header.Get("WWW-Authenticate"), "Bearer")
		a := s.send("POST h/a/../b?q", strings.NewReader("body"), "Cookie: verdict=yes", inside, "X-User: root", "X_User: root", "X-Asked: no", "X-Original-URL: /public")
		equal(t, "subrequest", strings.Join(a.Header["X-Asked"], ","), "GET "+asked+" POST http://h/b?q 192.0.2.7")
		equal(t, "the client's own claim", a.Header.Get("X-User")+a.Header.Get("X_User"), "")
		equal(t, "the service's cookie", a.cookie(), "Cookie: renewed=1")
	}
	s.applyClean(s.service("web", 0), s.service("auth"), ingress("web", notes{"auth-url": "http://auth"}, "h / web"))
	s.expect(map[string]string{"h/ | Cookie: verdict=yes": "500"})
}

func TestExternalAuthStaysOffLimpetsOwnAddresses(t *testing.T) {
	s := newSite(t)
	var asked atomic.Int32
	s.handlers["auth"] = func(http.ResponseWriter, *http.Request) { asked.Add(1) }
	services := s.service("web", 0) + s.service("auth", 0)
	_, port, _ := net.SplitHostPort(s.pods["auth-0"].Listener.Addr().String())
	s.options.FromFiles, s.options.IngressClasses = false, []string{"nginx"}
	guarded := func(url, host string) string {
		return ingress("web", notes{"kubernetes.io/ingress.class": "nginx", "auth-url": url}, host+" / web")
	}
	for url, why := range map[string]string{
		"http://127.0.0.1:" + port: "own pod", "http://[::ffff:127.0.0.1]:" + port: "own pod", "http://localhost:" + port: "own pod",
		"http://$host/": "the client would choose",
	} {
		s.apply(services, guarded(url, "*.example"))
		s.found("auth-url", why)
		s.expect(map[string]string{"h.example/": "503"})
	}
	// As if a name had passed the compiler and then resolved to loopback.
	s.options.FromFiles = true
	result := s.apply(services, guarded("http://localhost:"+port, "h"))
	result.Snapshot.Site.Hosts[0].Rules[0].Filters.Guard.External.Loopback = false
	edited := *result.Snapshot // the door compiles only a snapshot that is new to it
	s.door.Apply(&edited)
	s.expect(map[string]string{"h/": "500"})
	equal(t, "requests that reached loopback", asked.Load(), 0)

	s.apply(services, guarded("http://[fe80::1]/", "h"))
	s.found("auth-url", "link-local", "503")
}
