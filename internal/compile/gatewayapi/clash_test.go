package gatewayapi_test

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
)

func TestCookieClashesAcrossDialects(t *testing.T) {
	ingressWith := func(name, host, attributes string) string {
		return strings.Replace(ingress(name, host, "/ingress"), "AGE", fmt.Sprintf("AGE, annotations: {limpet.dev/affinity: cookie, limpet.dev/cookie: %q}", "sid"+attributes), 1)
	}
	routed := api("HTTPRoute", "r", "parentRefs: [{name: edge}], hostnames: [www.shop.test], rules: ["+sticky("{path: {value: /route}}", "{cookie: {name: sid}}")+"]")
	renamed := func(r *compile.Result) (owners []string) {
		for _, host := range r.Snapshot.Site.Hosts {
			for _, rule := range host.Rules {
				if rule.Backends[0].Policy.Cookie.Name != "sid" {
					owners = append(owners, rule.Owner.Name)
				}
			}
		}
		return owners
	}
	for name, c := range map[string]struct {
		manifests       []string // oldest first
		renamed, faults []string
	}{
		"the Ingress is older":    {[]string{ingressWith("i", "www.shop.test", ""), routed}, []string{"r"}, []string{"r limpet.dev/Degraded=True UnsupportedValue"}},
		"the route is older":      {[]string{routed, ingressWith("i", "www.shop.test", "")}, []string{"i"}, nil},
		"another path":            {[]string{routed, ingressWith("i", "www.shop.test", "; Path=/ingress")}, nil, nil},
		"another host":            {[]string{routed, ingressWith("i", "api.shop.test", "")}, nil, nil},
		"one Domain":              {[]string{ingressWith("a/i", "a.shop.test", "; Domain=shop.test"), ingressWith("b/j", "b.shop.test", "; Domain=.shop.test")}, []string{"j"}, nil},
		"a Domain of a stranger":  {[]string{ingressWith("a/i", "other.test", "; Domain=www.shop.test"), routed}, nil, nil},
		"one Service on one host": {[]string{ingressWith("i", "www.shop.test", ""), strings.Replace(ingressWith("j", "www.shop.test", ""), "/ingress", "/more", 1)}, nil, nil},
	} {
		r := build(t, append(c.manifests, gateway("edge", plain))...)
		equal(t, name+": renamed", renamed(r), c.renamed)
		equal(t, name+": conditions", faults(r), c.faults)
		equal(t, name+": findings", len(r.Findings), len(c.renamed))
	}
}

func TestBadCookieAttributesOnARoute(t *testing.T) {
	for text, want := range map[string]string{"SameSite=Nine": `the nearest is "None"`, "SameSite=None": "unless it is Secure", "sid; Secure": "set those in sessionPersistence"} {
		r := build(t, gateway("edge", plain), strings.Replace(route("r", sticky("", "{}")), "AGE", fmt.Sprintf("AGE, annotations: {limpet.dev/cookie: %q}", text), 1))
		mustFind(t, r, want)
		equal(t, text, faults(r), []string{"r limpet.dev/Degraded=True UnsupportedValue"})
	}
}

func TestCookiesOfAGatewayWithAClientCertificate(t *testing.T) {
	edge := api("Gateway", "edge", "gatewayClassName: limpet, tls: {backend: {clientCertificateRef: {name: client}}}, listeners: ["+plain+"]")
	annotated := strings.Replace(route("s", sticky("{path: {value: /b}}", "{cookie: {name: sid}}")), "AGE", "AGE, annotations: {limpet.dev/cookie: SameSite=Strict}", 1)
	r := build(t, secret(t, "client"), edge, route("r", sticky("{path: {value: /a}}", "{cookie: {name: sid}}")), annotated)
	older, newer := rules(r)[0].Backends[0].Policy.Cookie, rules(r)[1].Backends[0].Policy.Cookie
	if older.Name != "sid" || !strings.HasPrefix(newer.Name, "sid-") || newer.SameSite != "Strict" {
		t.Errorf("the cookies are %+v and %+v", older, newer)
	}
}
