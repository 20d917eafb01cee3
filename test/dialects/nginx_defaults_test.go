package dialects

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/test/certs"
)

var forNginx = notes{"enable-cors": "false"}

func TestDefaultHeaders(t *testing.T) {
	s := newSite(t)
	s.handlers["auth"] = func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Auth-Saw", r.Header.Get("X-Request-ID")) }
	s.applyClean(s.service("web", 0), s.service("auth", 0), ingress("plain", nil, "plain / web"), ingress("nginx", forNginx, "nginx / web"),
		ingress("auth", notes{"auth-url": "http://auth", "auth-response-headers": "Auth-Saw"}, "auth / web"),
		ingress("denied", notes{"allowlist-source-range": "192.0.2.1"}, "denied / web"))
	id := s.get("nginx/").Header.Get("X-Request-ID")
	equal(t, "the form of "+id, regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(id), true)
	equal(t, "the next is the same", s.get("nginx/").Header.Get("X-Request-ID") == id, false)
	equal(t, "the client's own", fmt.Sprint(s.get("nginx/", "X-Request-ID: mine").Header["X-Request-Id"]), "[mine]")
	h := s.get("auth/").Header
	equal(t, "the auth service's", h.Get("Auth-Saw"), h.Get("X-Request-ID"))

	const hsts = "max-age=31536000; includeSubDomains"
	for line, want := range map[string]string{
		"nginx/": "[http] [http] ", "https://nginx/": "[https] [https] " + hsts, "https://denied/": "[] [] " + hsts, "https://plain/": "[own] [] ",
	} {
		a := s.get(line, "X-Scheme: own")
		equal(t, line, fmt.Sprint(a.Header["X-Scheme"], a.Header["X-Forwarded-Scheme"], " ", a.header.Get("Strict-Transport-Security")), want)
	}
	equal(t, "an id on other routes", s.get("plain/").Header.Get("X-Request-ID"), "")
}

func TestSlashesAndParameters(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), s.service("other", 0), ingress("plain", nil, "plain /exact/ web Exact"),
		ingress("nginx", forNginx, "h / other", "h /grafana/ web", "h /exact/ web Exact", "h /both/ web", "h /both other Exact", "h /prefix/ web Prefix", "h /login web"))
	s.expect(map[string]string{
		"h/grafana": "301 http://h/grafana/", "h:81/grafana?a=1": "301 http://h:81/grafana/?a=1", "h/exact": "301 http://h/exact/", "h/grafanas": "other /grafanas",
		"h/both": "other /both", "h/prefix": "web /prefix", "plain/exact": "404",
		"h/login;next=%2Fhome": "web /login;next=%2Fhome", "h/;a=%2Fb/login": "400", "h/;a=%2Flogin": "400", "h/login;next=%2F..%2Fx": "400",
	})
}

func withTLS(manifest, host, secret string) string {
	return manifest + fmt.Sprintf("  tls: [{hosts: [%q], secretName: %s}]\n", host, secret)
}

func inNamespace(namespace, manifest string) string {
	return strings.ReplaceAll(manifest, "metadata: {", "metadata: {namespace: "+namespace+", ")
}

func (s *site) certificateOf(sni string) string {
	return s.dialTLS(sni, nil, nil).ConnectionState().PeerCertificates[0].DNSNames[0]
}

func TestACertificateServesTheHostsThatItCovers(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), certs.NewCA(t).Issue("a.test", "*.test").Secret("tls", nil),
		withTLS(ingress("web", notes{"server-alias": "www.test"}, "a.test / web", "b.test / web", "c.example / web"), "a.test", "tls"),
		inNamespace("other", s.service("web", 0)+ingress("web", nil, "d.test / web")))
	for sni, want := range map[string]string{"b.test": "a.test", "www.test": "a.test", "c.example": "limpet.invalid", "d.test": "limpet.invalid"} {
		equal(t, sni, s.certificateOf(sni), want)
	}
	s.expect(map[string]string{"b.test/": "308 https://b.test/", "c.example/": "web /"})
}

func TestServerAlias(t *testing.T) {
	s, alias := newSite(t), notes{"server-alias": "www.test, *.any.test taken.test,own.test"}
	services := s.service("web", 0, 1, 2) + s.service("other", 0)
	s.apply(services, ingress("app", alias.with(notes{"affinity": "cookie"}), "app.test / web"), ingress("own", nil, "own.test / other"),
		ingress("guarded", notes{"allowlist-source-range": "192.0.2.7", "server-alias": "www.test"}, "app.test /admin other"),
		inNamespace("z", s.service("other", 0)+ingress("later", nil, "taken.test /only other")))
	s.found("Ingress default/app", "namespace z already serves taken.test")
	s.found("Ingress default/app", "own.test is not used")
	equal(t, "findings", len(s.findings), 2)
	s.expect(map[string]string{
		"www.test/": "web /", "x.any.test/": "web /", "www.test/admin": "403", "www.test/admin | " + inside: "other /admin", "taken.test/": "404", "own.test/": "other /",
	})
	first := s.get("www.test/")
	for range 10 {
		equal(t, "the session's pod", s.get("www.test/", first.cookie()).Pod, first.Pod)
	}
}

func TestASecondIngressSharesItsBackendsAffinity(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0, 1, 2), s.service("hashed", 0, 1, 2),
		ingress("a", notes{"proxy-read-timeout": "3600"}, "h /socket web", "other / web", "narrow /out web", "two / hashed"),
		ingress("bare", nil, "h /bare web"), ingress("none", notes{"limpet.dev/affinity": "none"}, "h /none web"),
		ingress("cookie", notes{"affinity": "cookie"}, "h / web", "narrow /in web"), ingress("hash", notes{"upstream-hash-by": "$arg_k"}, "one / hashed"))
	for i := range 20 {
		first := s.get("h/")
		equal(t, "the pod at /socket", s.get("h/socket", first.cookie()).Pod, first.Pod)
		equal(t, "the pod at /bare", s.get("h/bare", first.cookie()).Pod, first.Pod)
		equal(t, "the pod of a key", s.get(fmt.Sprint("two/?k=", i)).Pod, s.get(fmt.Sprint("one/?k=", i)).Pod)
	}
	for _, line := range []string{"other/", "narrow/out", "h/none"} {
		equal(t, "the cookie of "+line, s.get(line).header.Get("Set-Cookie"), "")
	}
}

func TestACanaryRolledBackLosesItsHashedUsers(t *testing.T) {
	s := newSite(t)
	onCanary := func(weight string) (n int) {
		s.applyClean(s.service("web", 0, 1), s.service("next", 0), ingress("main", notes{"upstream-hash-by": "$arg_k"}, "h / web"),
			ingress("next", notes{"canary": "true", "canary-weight": weight}, "h / next"))
		for i := range 40 {
			if s.get(fmt.Sprint("h/?k=", i)).service() == "next" {
				n++
			}
		}
		return n
	}
	half := onCanary("50")
	equal(t, "both sides have users", 0 < half && half < 40, true)
	equal(t, "at another weight", onCanary("1"), half)
	equal(t, "rolled back", onCanary("0"), 0)
	equal(t, "promoted", onCanary("100"), 40)
}

func TestHashBySubset(t *testing.T) {
	s := newSite(t)
	podsOfKeys := func(pods ...int) (all []map[string]bool) {
		s.applyClean(s.service("web", pods...), ingress("web", notes{"upstream-hash-by": "$arg_k", "upstream-hash-by-subset": "true", "upstream-hash-by-subset-size": "2"}, "h / web"))
		for key := range 6 {
			all = append(all, map[string]bool{})
			for range 40 {
				all[key][s.get(fmt.Sprint("h/?k=", key)).Pod] = true
			}
		}
		return all
	}
	before, most := podsOfKeys(0, 1, 2, 3, 4), 0
	for _, pods := range before {
		most = max(most, len(pods))
	}
	equal(t, "the most pods of a key", most, 2)
	equal(t, "after a scale-up", fmt.Sprint(podsOfKeys(0, 1, 2, 3, 4, 5, 6, 7, 8)), fmt.Sprint(before))
}
