package gatewayapi_test

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
)

func listenerFor(name, host string) string {
	return fmt.Sprintf("{name: %s, port: 80, protocol: HTTP, hostname: %q, %s}", name, host, forAll)
}

func TestHostOwnership(t *testing.T) {
	open := gateway("infra/edge", "{name: http, port: 80, protocol: HTTP, "+forAll+"}")
	onPlain := api("HTTPRoute", "r", "parentRefs: [{name: edge, sectionName: http}], rules: [{"+toWeb+"}]")
	for name, c := range map[string]struct{ objects, hosts, faults []string }{
		"the oldest namespace keeps a host": {
			[]string{open, tenant("b/old", "shop.test", "/"), tenant("a/new", "shop.test", "/pay")},
			[]string{"shop.test: old/"}, []string{"new Accepted=False HostnameConflict"},
		},
		"a route keeps the hosts that it has won": {
			[]string{open, tenant("b/old", "shop.test", "/"), tenant("a/new", "shop.test, mine.test", "/")},
			[]string{"mine.test: new/", "shop.test: old/"}, []string{"new limpet.dev/Degraded=True HostnameConflict"},
		},
		"an older Ingress outranks a route": {
			[]string{open, ingress("b/in", "shop.test", "/"), tenant("a/new", `"*.test"`, "/")},
			[]string{"shop.test: in/"}, []string{"new Accepted=False HostnameConflict"},
		},
		"an older route's wildcard outranks an Ingress at any depth": {
			[]string{open, tenant("a/old", `"*.test"`, "/"), ingress("b/in", "x.shop.test", "/")},
			[]string{"*.test: old/"}, nil,
		},
		"one namespace mixes Ingresses and routes": {
			[]string{open, ingress("a/in", "shop.test", "/"), ingress("a/deep", "shop.test", "/api/admin"), tenant("a/r", "shop.test", "/api")},
			[]string{"shop.test: deep/api/admin r/api in/"}, nil,
		},
		"an Ingress's own host outranks routes that the host only falls through to": {
			[]string{open, ingress("a/in", "shop.test", "/"), tenant("a/r", "shop.test", "/api"), tenant("infra/base", "", "/")},
			[]string{"any: base/", "shop.test: r/api in/ base/"}, nil,
		},
		"and a route's own host outranks such Ingresses": {
			[]string{open, ingress("a/in", "shop.test", "/in"), ingress("a/any", "", "/wide"), tenant("a/r", "shop.test", "/")},
			[]string{"any: any/wide", "shop.test: in/in r/ any/wide"}, nil,
		},
		"an Ingress's expression is as long as it was written": {
			[]string{open, strings.Replace(ingress("a/in", "shop.test", "/"), "name: in", `name: in, annotations: {nginx.ingress.kubernetes.io/use-regex: "true"}`, 1),
				tenant("a/r", "shop.test", "/api")},
			[]string{"shop.test: r/api in"}, nil,
		},
		"a listener that many share is still closed to others": {
			[]string{
				gateway("infra/edge", listenerFor("l", "shop.test")), tenant("a/one", "", "/a"), tenant("b/two", "", "/b"), tenant("infra/three", "", "/c"),
				ingress("a/in", "shop.test", "/in"),
			},
			[]string{"shop.test: one/a two/b three/c"}, nil,
		},
		"a listener's hostname is the Gateway's to share": {
			[]string{gateway("infra/edge", listenerFor("l", "shop.test")), tenant("a/site", "", "/"), tenant("b/store", "shop.test", "/store")},
			[]string{"shop.test: store/store site/"}, nil,
		},
		"a wider listener's route cannot squat on it": {
			[]string{
				gateway("infra/edge", listenerFor("wide", "*.test"), `{name: l, port: 80, protocol: HTTP, hostname: shop.test,
          allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {kubernetes.io/metadata.name: a}}}}}`),
				tenant("b/squatter", "shop.test", "/"), api("HTTPRoute", "a/site", "parentRefs: [{namespace: infra, name: edge, sectionName: l}]"),
			},
			[]string{"shop.test: site/"}, nil,
		},
		"nor can another namespace's Gateway share it": {
			[]string{sharing(gateway("infra/edge", listenerFor("l", "shop.test"))), tenant("a/site", "", "/"), sharing(gateway("edge", listenerFor("l", "shop.test"))), route("thief", "{"+toWeb+"}")},
			[]string{"shop.test: site/"}, []string{"thief Accepted=False HostnameConflict"},
		},
		"a host falls through to its own namespace and the Gateway's alone": {
			[]string{open, tenant("infra/base", "", "/"), tenant("b/greedy", "", "/login"), tenant("a/own", "", "/own"), tenant("a/shop", "shop.test", "/cart")},
			[]string{"any: greedy/login own/own base/", "shop.test: shop/cart own/own base/"}, nil,
		},
		"a host under tls is no claim, but a rule without paths is": {
			[]string{
				open, strings.Replace(ingress("a/in", "shop.test", "/"), "rules: [", "tls: [{hosts: [bank.test]}], rules: [{host: idle.test}, ", 1),
				tenant("b/greedy", "", "/"), tenant("b/bank", "bank.test", "/"),
			},
			[]string{"any: greedy/", "bank.test: bank/ greedy/", "idle.test:", "shop.test: in/"}, nil,
		},
		"a listener without routes keeps its hostname from a wider one": {
			[]string{gateway("edge", plain, listenerFor("idle", "idle.test")), onPlain},
			[]string{"any: r/", "idle.test:"}, nil,
		},
		"but cannot blank another namespace's host": {
			[]string{ingress("b/in", "*.test", "/"), gateway("edge", plain, listenerFor("idle", "shop.test")), onPlain},
			[]string{"*.test: in/", "any: r/"}, nil,
		},
		"HTTPRoutes and GRPCRoutes do not share a host": {
			[]string{gateway("edge", plain), route("web", "{"+toWeb+"}"), api("GRPCRoute", "rpc", "parentRefs: [{name: edge}], rules: [{"+toWeb+"}]")},
			[]string{"any: web/"}, []string{"rpc Accepted=False HostnameConflict"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := build(t, c.objects...)
			equal(t, "hosts", hosts(r.Snapshot.Site), c.hosts)
			equal(t, "faults", faults(r), c.faults)
		})
	}

	r := compile.Compile(load(t, open, tenant("b/old", "shop.test", "/"), tenant("a/new", "shop.test", "/pay")),
		compile.Options{FromFiles: true, SharedHosts: []string{"shop.test"}})
	equal(t, "a host that the operator shares", hosts(r.Snapshot.Site), []string{"shop.test: new/pay old/"})
}

func TestCertificates(t *testing.T) {
	secure := func(host, ref string) string {
		return fmt.Sprintf("{name: https, port: 443, protocol: HTTPS, hostname: %q, tls: {certificateRefs: [%s]}, %s}", host, ref, forAll)
	}
	names := func(r *compile.Result) (all []string) {
		for _, c := range r.Snapshot.Site.Certificates {
			all = append(all, c.Host)
		}
		return all
	}
	own, edge := secret(t, "infra/tls"), gateway("infra/edge", secure("*.test", "{name: tls}"))

	r := build(t, own, edge, tenant("a/r", "shop.test", "/"))
	equal(t, "hosts", hosts(r.Snapshot.Site), []string{"shop.test: r/(tls)"})
	equal(t, "certificates", names(r), []string{"shop.test", "*.test"})

	r = build(t, own, ingress("b/in", "bank.test", "/"), edge, tenant("a/r", "shop.test", "/"))
	equal(t, "certificates beside another namespace's host", names(r), []string{"shop.test"})

	foreign := gateway("edge", secure("shop.test", "{namespace: infra, name: tls}"))
	r = build(t, own, foreign, route("r", "{"+toWeb+"}"))
	mustFind(t, r, "create a ReferenceGrant in infra, from Gateways in app to this Secret")
	if len(r.Secrets)+len(names(r))+len(r.Snapshot.Site.Hosts) > 0 {
		t.Errorf("without a grant: read %v, serve %v", r.Secrets, r.Snapshot.Site)
	}
	grant := func(to string) string {
		return api("ReferenceGrant", "infra/g", `from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: app}], to: [{group: "", kind: Secret, `+to+`}]`)
	}
	equal(t, "with a grant", names(build(t, own, foreign, grant("name: tls"))), []string{"shop.test"})
	equal(t, "with a grant for another", names(build(t, own, foreign, grant("name: other"))), nil)
	equal(t, "with a misspelt grant", names(build(t, own, foreign, grant("names: other"))), nil)

	r = build(t, own, api("Gateway", "infra/edge", "listeners: ["+secure("*.test", "{name: tls}")+
		`], tls: {frontend: {default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}}`), tenant("a/r", "shop.test", "/"))
	mustFind(t, r, `there is no ConfigMap "ca"`)
	equal(t, "hosts behind a client certificate", hosts(r.Snapshot.Site), nil)
}

func TestPrecedence(t *testing.T) {
	match := func(m string) string { return "{matches: [" + m + "], " + toWeb + "}" }
	r := build(t, gateway("edge", plain),
		route("old", match("{path: {value: /a}}"), match("{}")),
		route("new", match("{path: {value: /a/}}")),
		route("query", match("{path: {value: /a}, queryParams: [{name: q, value: x}]}")),
		route("header", match("{path: {value: /a}, headers: [{name: h, value: x}]}")),
		route("method", match("{path: {value: /a}, method: GET}")),
		route("longer", match("{path: {value: /a/b}}")),
		route("regex", match("{path: {type: RegularExpression, value: /a|/b}}")),
		route("exact", match("{path: {type: Exact, value: /}}")))
	equal(t, "order", hosts(r.Snapshot.Site), []string{"any: exact/ regex longer/a/b method/a header/a query/a old/a new/a old/"})
	if re := rules(r)[1].Match.Regex; !re.MatchString("/b") || re.MatchString("/a/x") || re.MatchString("/x/b") {
		t.Errorf("%v does not match whole paths", re)
	}
}
