package dialects

import (
	"fmt"
	"net"
	"net/http"
	"testing"
)

func TestARewriteRepeatsNoHeader(t *testing.T) {
	s := newSite(t)
	s.client.Transport = &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("127.0.0.2")}}).DialContext}
	s.applyClean(s.service("web", 0), ingress("app", inServer("rewrite ^/old /new last;"), "h / web"))
	a := s.get("h/old")
	equal(t, "what the pod got", fmt.Sprint(a.URI, a.Header["X-Scheme"], a.Header["X-Forwarded-Scheme"], len(a.Header["X-Request-Id"])), "/new[http] [http] 1")
}

func TestARewriteMeetsTheServerSnippetOfAWiderHost(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), s.service("admin", 0),
		ingress("app", inServer("set $a b;").with(inRoute("rewrite ^/go /admin last;")), "h.test /go web"),
		ingress("wide", inServer("if ($http_x_key != k) { return 403; }"), "*.test /admin admin"))
	s.expect(map[string]string{"h.test/admin": "403", "h.test/go": "403", "h.test/go | X-Key: k": "admin /admin"})
}

func TestAnAliasCanRedirectToItsServerName(t *testing.T) {
	s := newSite(t)
	const toName = "if ($host != $server_name) { return 301 https://$server_name$request_uri; }"
	s.applyClean(s.service("web", 0), ingress("a", inServer(toName).with(notes{"server-alias": "www.a"}), "a / web"),
		ingress("b", inRoute(toName).with(notes{"server-alias": "www.b"}), "b / web"), ingress("wide", inRoute(toName), "*.c / web"))
	s.expect(map[string]string{"www.a/x": "301 https://a/x", "a/x": "web /x", "www.b/x": "301 https://b/x", "b/x": "web /x", "www.c/x": "web /x"})
}
