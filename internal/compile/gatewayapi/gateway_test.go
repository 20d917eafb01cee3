package gatewayapi_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
)

func TestClasses(t *testing.T) {
	class := func(controller string) string { return api("GatewayClass", "limpet", "controllerName: "+controller) }
	served := func(fromFiles bool, controller string, manifests ...string) bool {
		set := load(t, append(manifests, gateway("edge", plain), route("r", "{"+toWeb+"}"))...)
		r := compile.Compile(set, compile.Options{FromFiles: fromFiles, Gateway: gatewayapi.Options{Controller: controller}})
		return len(r.Snapshot.Site.Hosts) > 0
	}
	equal(t, "our class", served(false, "", class("limpet.dev/gateway")), true)
	equal(t, "another installation's", served(false, "example.com/second", class("limpet.dev/gateway")), false)
	equal(t, "another controller's, in files", served(true, "", class("example.com/other")), false)
	equal(t, "no class, in a cluster", served(false, ""), false)
	equal(t, "no class, in files", served(true, ""), true)
	equal(t, "a class with parameters", served(false, "", class(`limpet.dev/gateway, parametersRef: {group: "", kind: ConfigMap, name: p}`)), false)
}

func TestOtherControllersObjectsGetNoFindings(t *testing.T) {
	set := load(t, api("GatewayClass", "limpet", "controllerName: example.com/other"), gateway("edge", "{name: t, port: 1, protocol: TCP}"),
		route("r", "{filters: [{type: RequestMirror}], future: true}"))
	r := compile.Compile(set, compile.Options{})
	if len(r.Findings) > 0 || len(r.Gateway) != 1 || len(r.Gateway[0].Route.Parents) > 0 {
		t.Errorf("findings %v, status %v", r.Findings, r.Gateway)
	}
}

func sockets(r *compile.Result) (all []string) {
	for _, l := range r.Snapshot.Listeners {
		all = append(all, fmt.Sprintf("%s %s", l.Owner.Name, strings.Replace(l.Addr.String(), "invalid AddrPort", fmt.Sprint(":", l.Addr.Port()), 1)))
	}
	return all
}

func TestPorts(t *testing.T) {
	const high = "{name: high, port: 8000, protocol: HTTP}"
	r := build(t, gateway("edge", plain, high))
	mustFind(t, r, "spec.listeners[1].port: Gateways may not open port 8000; fix: use port 80, which is served on --http, or add 8000 to --gateway-ports")
	equal(t, "sockets", sockets(r), nil)
	equal(t, "faults", faults(r), []string{"edge Accepted=True ListenersNotValid", "edge.high Accepted=False PortUnavailable", "edge.high Programmed=False Invalid"})

	r = buildWith(t, gatewayapi.Options{HTTP: gatewayapi.Door{Port: 8000}}, gateway("edge", high), route("r", "{"+toWeb+"}"))
	equal(t, "on the port of --http", hosts(r.Snapshot.Site), []string{"any: r/"})
	mustFind(t, buildWith(t, gatewayapi.Options{HTTP: gatewayapi.Door{Off: true}}, gateway("edge", plain)), "--http is off")

	allowed := gatewayapi.Options{Ports: func(port uint16) bool { return port == 8000 }}
	r = buildWith(t, allowed, sharing(gateway("edge", high)), route("r", "{filters: [{type: RequestRedirect, requestRedirect: {hostname: x.test}}]}"),
		secret(t, "tls"), sharing(gateway("late", "{name: s, port: 8000, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}")))
	equal(t, "sockets", sockets(r), []string{"edge :8000"})
	equal(t, "hosts on --http", hosts(r.Snapshot.Site), nil)
	equal(t, "a redirect's port", r.Snapshot.Listeners[0].Site.Hosts[0].Rules[0].Filters.Redirect.Port, 8000)
	mustFind(t, r, `listener "high" of Gateway app/edge has port 8000 with protocol HTTP`)

	r = buildWith(t, allowed, strings.Replace(service("raw"), "name: raw", `name: raw, annotations: {limpet.dev/listen: "8000:80"}`, 1))
	mustFind(t, r, "port 8000 is kept for Gateways")
	equal(t, "streams", len(r.Snapshot.Streams), 0)
}

func TestIndistinctListeners(t *testing.T) {
	r := build(t, gateway("edge", plain, "{name: twin, port: 80, protocol: HTTP}"), route("r", "{"+toWeb+"}"))
	equal(t, "hosts", hosts(r.Snapshot.Site), nil)
	equal(t, "faults", faults(r), []string{
		"edge Accepted=False ListenersNotValid", "edge Programmed=False Invalid",
		"edge.http Accepted=False PortUnavailable", "edge.http Programmed=False Invalid", "edge.http Conflicted=True HostnameConflict",
		"edge.twin Accepted=False PortUnavailable", "edge.twin Programmed=False Invalid", "edge.twin Conflicted=True HostnameConflict",
	})
}

func TestAddresses(t *testing.T) {
	options := gatewayapi.Options{Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/30")}}
	asking := func(name, addr string) string {
		return api("Gateway", name, "listeners: ["+plain+"], addresses: [{value: "+addr+"}]")
	}
	holding := func(name, addr string) string {
		return gateway(name, plain) + "status: {addresses: [{value: " + addr + "}]}"
	}

	r := buildWith(t, options, gateway("old", plain), asking("edge", "192.0.2.1"), gateway("late", plain), route("r", "{"+toWeb+"}"))
	equal(t, "sockets", sockets(r), []string{"old 192.0.2.2:80", "edge 192.0.2.1:80"})
	equal(t, "faults", faults(r), []string{"late Programmed=False AddressNotAssigned", "late.http Programmed=False Invalid"})
	equal(t, "hosts on --http", hosts(r.Snapshot.Site), nil)

	for _, addr := range []string{"192.0.2.1", "192.0.2.2"} {
		r = buildWith(t, options, asking("older", addr), holding("holder", addr))
		equal(t, "an address in use", sockets(r), []string{"holder " + addr + ":80"})
		mustFind(t, r, addr+" belongs to Gateway app/holder")
	}

	private := []string{asking("edge", "192.0.2.9"), route("r", "{"+toWeb+"}")}
	equal(t, "an address that is not ours", hosts(build(t, private...).Snapshot.Site), nil)
	r = buildWith(t, gatewayapi.Options{Published: []string{"192.0.2.9"}}, private...)
	equal(t, "the published address", hosts(r.Snapshot.Site), []string{"any: r/"})
}
