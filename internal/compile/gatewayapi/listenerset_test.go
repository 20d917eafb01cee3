package gatewayapi_test

import (
	"slices"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/snapshot"
)

func openGateway(listeners string) string {
	return api("Gateway", "infra/edge", "gatewayClassName: limpet, allowedListeners: {namespaces: {from: All}}, listeners: ["+listeners+"]")
}

func listenerSet(name, listeners string) string {
	return api("ListenerSet", name, "parentRef: {namespace: infra, name: edge}, listeners: ["+listeners+"]")
}

func named(host string) string {
	return "{name: web, port: 80, protocol: HTTP, hostname: '" + host + "', " + forAll + "}"
}

func onSet(name, namespace string) string {
	return api("HTTPRoute", name, "parentRefs: [{kind: ListenerSet, name: set, namespace: "+namespace+"}], rules: [{"+toWeb+"}]")
}

func TestAListenerSetTakesNoHostFromAnotherNamespace(t *testing.T) {
	edge, shop := openGateway("{name: http, port: 80, protocol: HTTP, "+forAll+"}"), tenant("a/shop", "shop.test", "/")
	for _, host := range []string{"shop.test", "*.test"} {
		equal(t, "hosts beside a bare listener", hosts(build(t, edge, shop, listenerSet("b/set", named(host))).Snapshot.Site), []string{"shop.test: shop/"})
		r := build(t, edge, shop, listenerSet("b/set", named(host)), onSet("b/late", "b"))
		equal(t, "hosts", hosts(r.Snapshot.Site), []string{"shop.test: shop/"})
		equal(t, "faults", faults(r), []string{"late Accepted=False HostnameConflict"})
	}
	r := build(t, edge, shop, secret(t, "b/tls"), listenerSet("b/set", `
  {name: one, port: 443, protocol: HTTPS, hostname: shop.test, tls: {certificateRefs: [{name: tls}]}},
  {name: all, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}`))
	if slices.ContainsFunc(r.Snapshot.Site.Certificates, func(c snapshot.Certificate) bool { return c.Pair != nil }) {
		t.Errorf("the certificates are %v", r.Snapshot.Site.Certificates)
	}
}

func TestAListenerSetSharesItsHostnameWithTheRoutesThatItAllows(t *testing.T) {
	r := build(t, openGateway(plain), listenerSet("a/set", named("shop.test")), onSet("a/one", "a"), onSet("b/two", "a"))
	equal(t, "hosts", hosts(r.Snapshot.Site), []string{"shop.test: one/ two/"})
	equal(t, "faults", faults(r), nil)
}

func TestAnEditOfAnOlderListenerSetTakesNoListener(t *testing.T) {
	with := func(host string) []string {
		return []string{openGateway(plain), listenerSet("b/set", named(host)), onSet("b/older", "b"), listenerSet("a/set", named("shop.test")), onSet("a/shop", "a")}
	}
	held := build(t, with("other.test")...).Claims.Granted
	r := compile.Compile(load(t, with("shop.test")...), compile.Options{FromFiles: true, Held: held})
	equal(t, "hosts", hosts(r.Snapshot.Site), []string{"shop.test: shop/"})
	mustFind(t, r, `listener "web" of ListenerSet a/set has port 80 with the same hostname`)
}

func TestAGatewayAllowsNoListenerSetByDefault(t *testing.T) {
	r := build(t, gateway("infra/edge", plain), listenerSet("infra/set", named("shop.test")), onSet("infra/shop", "infra"))
	equal(t, "hosts", hosts(r.Snapshot.Site), nil)
	equal(t, "faults", faults(r), []string{"set Accepted=False NotAllowed", "set Programmed=False NotAllowed", "shop Accepted=False NoMatchingParent"})
}

func TestAMisspeltCheckOfClientsServesNobody(t *testing.T) {
	r := build(t, secret(t, "tls"), route("r", "{"+toWeb+"}"), api("Gateway", "edge",
		"gatewayClassName: limpet, tls: {frontend: {default: {validaton: {}}}}, listeners: [{name: s, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}]"))
	equal(t, "hosts", hosts(r.Snapshot.Site), nil)
	mustFind(t, r, "the HTTPS listeners are not served")
}

func TestAListenerThatCannotBeServedKeepsNoPortFromOtherSets(t *testing.T) {
	r := build(t, openGateway(plain), listenerSet("b/set", "{name: wrong, port: 443, protocol: HTTP}"), secret(t, "a/tls"),
		listenerSet("a/set", "{name: web, port: 443, protocol: HTTPS, hostname: shop.test, tls: {certificateRefs: [{name: tls}]}}"), onSet("a/shop", "a"))
	equal(t, "hosts", hosts(r.Snapshot.Site), []string{"shop.test: shop/(tls)"})
	mustFind(t, r, "Gateways may not open port 443")
}
