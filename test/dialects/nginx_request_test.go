package dialects

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAnIngressCleansRequestHeaders(t *testing.T) {
	s := newSite(t)
	summary := func(h http.Header) string {
		return fmt.Sprint(h["X_admin"], h["X.admin"], h["X-Forwarded-For"], h["X-Original-Forwarded-For"])
	}
	s.handlers["auth"] = func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Auth_saw", summary(r.Header)) }
	s.applyClean(s.service("web", 0), s.service("auth", 0), ingress("plain", nil, "plain / web"),
		ingress("nginx", notes{"auth-url": "http://auth.default.svc/", "auth-response-headers": "Auth_saw"}, "nginx / web"),
		ingress("names", notes{"limpet.dev/keep-headers": "underscores"}, "names / web"),
		ingress("hops", notes{"limpet.dev/keep-headers": "forwarded-for"}, "hops / web"),
		ingress("key", notes{"limpet.dev/affinity": "header:X_Admin"}, "key / web"))
	fields := []string{"X_Admin: 1", "X.Admin: 1", "X-Forwarded-For: 10.0.0.1", inside, "X-Original-Forwarded-For: own"}
	const clean = "[] [] [192.0.2.7] [10.0.0.1,192.0.2.7]"
	for host, want := range map[string]string{
		"plain": clean, "nginx": clean,
		"names": "[1] [1] [192.0.2.7] [10.0.0.1,192.0.2.7]",
		"hops":  "[] [] [10.0.0.1,192.0.2.7, 127.0.0.1] [own]",
		"key":   "[1] [] [192.0.2.7] [10.0.0.1,192.0.2.7]",
	} {
		equal(t, host, summary(s.get(host+"/", fields...).Header), want)
	}
	equal(t, "the auth service", s.get("nginx/", fields...).Header.Get("Auth_saw"), clean)

	s.apply(s.service("web", 0), ingress("typo", notes{"limpet.dev/keep-headers": "underscore"}, "typo / web"))
	s.found("Ingress default/typo", "underscores")
	equal(t, "a bad value", summary(s.get("typo/", fields...).Header), clean)
}

func TestRequestBuffering(t *testing.T) {
	s := newSite(t)
	result := s.apply(s.service("web", 0), ingress("plain", nil, "plain / web"),
		ingress("on", notes{"enable-cors": "false"}, "on / web"),
		ingress("off", notes{"proxy-request-buffering": "off"}, "off / web"),
		ingress("large", notes{"proxy-body-size": "0"}, "large / web"),
		ingress("grpc", notes{"backend-protocol": "GRPC"}, "grpc / web"))
	equal(t, "findings", len(result.Findings), 0)
	for _, c := range []struct {
		host string
		size int
		want string
	}{
		{"on", 1 << 20, "200 1048576"}, {"on", 1<<20 + 1, "413 "}, {"large", 3 << 20, "200 3145728"}, {"off", 5, "200 "}, {"plain", 5, "200 "},
	} {
		for _, scheme := range []string{"", "https://"} { // the second is HTTP/2
			a := s.send("POST "+scheme+c.host+"/", io.MultiReader(strings.NewReader(strings.Repeat("x", c.size))))
			equal(t, fmt.Sprint(scheme, c.host, " ", c.size), fmt.Sprint(a.status, " ", a.Header.Get("Content-Length")), c.want)
		}
	}
	for _, host := range result.Snapshot.Site.Hosts {
		equal(t, "buffering for "+host.Name, host.Rules[0].Filters.BufferBody, host.Name == "on" || host.Name == "large")
	}
}
