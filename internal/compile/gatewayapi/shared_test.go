package gatewayapi_test

import (
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
)

func annotated(manifest, annotation string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {annotations: {"+annotation+"}, ", 1)
}

func sharing(gateway string) string {
	return annotated(gateway, gatewayapi.AnnotationSharedAddress+`: "true"`)
}

// routeOn serves NAME.test through the Gateway of that name.
func routeOn(name string) string {
	return api("HTTPRoute", name, "parentRefs: [{name: "+name+"}], hostnames: ["+name+".test], rules: [{"+toWeb+"}]")
}

// after compiles each set of manifests in turn, with what the one before has granted.
func after(t *testing.T, options gatewayapi.Options, steps ...[]string) (r *compile.Result) {
	t.Helper()
	o := compile.Options{FromFiles: true, Gateway: options}
	for _, manifests := range steps {
		r = compile.Compile(load(t, manifests...), o)
		o.Held = r.Claims.Granted
	}
	return r
}

func TestOneGatewayHasLimpetsAddress(t *testing.T) {
	edge, staff := gateway("edge", plain), gateway("staff", plain)
	with := func(gateways ...string) []string {
		return append(gateways, routeOn("edge"), routeOn("staff"), routeOn("internal"))
	}
	infrastructure := func(annotation string) string {
		return strings.Replace(staff, "listeners:", "infrastructure: {annotations: {"+annotation+"}}, listeners:", 1)
	}
	const onlyEdge, both = "edge.test: edge/", "edge.test: edge/ staff.test: staff/"
	for name, c := range map[string]struct {
		steps         [][]string
		hosts, reason string
	}{
		"a second Gateway is not served":          {[][]string{with(edge, staff)}, onlyEdge, "Gateway app/edge has it"},
		"nor on another port":                     {[][]string{with(edge, gateway("staff", "{name: l, port: 8000, protocol: HTTP}"))}, onlyEdge, "Gateway app/edge has it"},
		"nor an older one that changes its class": {[][]string{with(edge), with(staff, edge)}, onlyEdge, "Gateway app/edge has it"},
		"nor beside one that shares":              {[][]string{with(staff, sharing(edge))}, onlyEdge, "Gateway app/edge has it"},
		"nor once the first has gone":             {[][]string{with(edge, staff), with(staff), with(staff)}, "", "another Gateway had it"},
		"unless it asks to share":                 {[][]string{with(edge, staff), with(edge, sharing(staff))}, both, ""},
		"or names the address": {
			[][]string{with(edge), with(edge, strings.Replace(staff, "listeners:", "addresses: [{value: 192.0.2.1}], listeners:", 1))}, both, "",
		},
		"a newcomer that shares takes nothing": {[][]string{with(edge), with(sharing(staff), edge)}, both, ""},
		"an internal name is never first":      {[][]string{with(gateway("internal", plain), edge)}, onlyEdge, "its name marks"},
		"nor an internal balancer's scheme": {
			[][]string{with(infrastructure("service.beta.kubernetes.io/aws-load-balancer-scheme: internal"))}, "", "aws-load-balancer-scheme\" marks",
		},
		"nor its switch": {
			[][]string{with(annotated(staff, `service.beta.kubernetes.io/azure-load-balancer-internal: "true"`), edge)}, onlyEdge, "azure-load-balancer-internal\" marks",
		},
		"unless that is off": {[][]string{with(annotated(edge, `service.beta.kubernetes.io/azure-load-balancer-internal: "false"`))}, onlyEdge, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := after(t, gatewayapi.Options{Published: []string{"192.0.2.1"}, Ports: func(uint16) bool { return true }}, c.steps...)
			equal(t, "hosts", strings.Join(hosts(r.Snapshot.Site), " "), c.hosts)
			equal(t, "sockets", sockets(r), nil)
			equal(t, "a Gateway has no address", strings.Contains(strings.Join(faults(r), " "), "Programmed=False AddressNotAssigned"), c.reason != "")
			if c.reason != "" {
				mustFind(t, r, c.reason)
			}
		})
	}
}

func TestAnEditOfAnOlderObjectTakesNothing(t *testing.T) {
	open := gateway("infra/edge", "{name: http, port: 80, protocol: HTTP, "+forAll+"}")
	named := gateway("infra/edge", listenerFor("l", "shop.test"))
	for name, c := range map[string]struct {
		gateway       string
		before, after string
		others        []string
		hosts         []string
	}{
		"a route's host": {open, tenant("a/old", "a.test", "/"), tenant("a/old", "a.test, shop.test", "/"),
			[]string{tenant("b/shop", "shop.test", "/")}, []string{"a.test: old/", "shop.test: shop/"}},
		"an Ingress's host, by a route's wildcard": {open, tenant("a/old", "a.test", "/"), tenant("a/old", `"*.test"`, "/"),
			[]string{ingress("b/shop", "x.shop.test", "/")}, []string{"x.shop.test: shop/"}},
		"a deeper host, by making a wildcard a route's": {open, ingress("a/old", "*.test", "/"), tenant("a/old", `"*.test"`, "/"),
			[]string{ingress("b/shop", "x.shop.test", "/")}, []string{"x.shop.test: shop/"}},
		"a listener's hostname, by one who shares it": {named, ingress("a/old", "a.example", "/"), ingress("a/old", "shop.test", "/"),
			[]string{tenant("a/part", "", "/a"), tenant("b/shop", "", "/")}, []string{"shop.test: part/a shop/"}},
		"a listener's hostname, by another Gateway": {named, sharing(gateway("edge", listenerFor("l", "a.test"))), sharing(gateway("edge", listenerFor("l", "shop.test"))),
			[]string{route("thief", "{"+toWeb+"}"), tenant("b/shop", "", "/")}, []string{"shop.test: shop/"}},
	} {
		t.Run(name, func(t *testing.T) {
			rest := append([]string{c.gateway}, c.others...)
			r := after(t, gatewayapi.Options{}, rest[:1], append([]string{c.before}, rest...), append([]string{c.after}, rest...))
			equal(t, "hosts", hosts(r.Snapshot.Site), c.hosts)
		})
	}

	high := sharing(gateway("edge", "{name: l, port: 8000, protocol: HTTP}"))
	secure := func(port string) string {
		return sharing(gateway("a/old", "{name: l, port: "+port+", protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}"))
	}
	certificate := secret(t, "a/tls")
	r := after(t, gatewayapi.Options{Ports: func(uint16) bool { return true }}, []string{secure("443"), high, certificate}, []string{secure("8000"), high, certificate})
	equal(t, "a listener's port", sockets(r), []string{"edge :8000"})
}
