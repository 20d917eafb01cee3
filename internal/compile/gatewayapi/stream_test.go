package gatewayapi_test

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
)

const passthrough = "{name: tls, port: 443, protocol: TLS, tls: {mode: Passthrough}, " + forAll + "}"

func streamRoute(kind, name, more string) string {
	return object("gateway.networking.k8s.io/v1alpha2", kind, name, "spec: {parentRefs: [{namespace: app, name: edge}], rules: [{"+toWeb+"}], "+more+"}")
}

func streams(r *compile.Result) (lines []string) {
	for _, s := range r.Snapshot.Streams {
		lines = append(lines, fmt.Sprintf("%d/%s %s", s.Listen, s.Protocol, s.Owner))
	}
	return lines
}

func TestStreamPortsDecideWhichListenersOpen(t *testing.T) {
	set := load(t, api("GatewayClass", "limpet", "controllerName: limpet.dev/gateway"),
		gateway("edge", "{name: a, port: 1000, protocol: TCP}", "{name: b, port: 1000, protocol: UDP}", "{name: c, port: 2000, protocol: TCP}"),
		object("v1", "Service", "media", "spec: {sessionAffinity: ClientIP, ports: [{port: 80, protocol: UDP}]}"),
		streamRoute("TCPRoute", "old", ""), streamRoute("TCPRoute", "new", ""), strings.Replace(streamRoute("UDPRoute", "u", ""), "name: web", "name: media", 1))
	equal(t, "streams by default", streams(compile.Compile(set, compile.Options{})), nil)
	r := compile.Compile(set, compile.Options{StreamPorts: []native.PortRange{{First: 1000, Last: 1000}}})
	equal(t, "streams", streams(r), []string{"1000/tcp TCPRoute app/old", "1000/udp UDPRoute app/u"})
	equal(t, "the Service's affinity", r.Snapshot.Streams[1].Shares[0].Policy.Has(snapshot.ClientIP), true)
	mustFind(t, r, "port 2000 is outside Limpet's --stream-ports")
	mustFind(t, r, "TCPRoute app/old is older")
}

func TestAStreamPortStaysWithItsNamespace(t *testing.T) {
	listener := []string{gateway("edge", "{name: a, port: 1000, protocol: TCP}"), streamRoute("TCPRoute", "r", "")}
	listening := strings.Replace(service("b/own"), "metadata: {", "metadata: {annotations: {limpet.dev/listen: '1000:80'}, ", 1)
	for want, first := range map[string][]string{"TCPRoute app/r": listener, "Service b/own": {listening}} {
		held := build(t, first...).Claims.Granted
		for range 2 {
			r := compile.Compile(load(t, append([]string{listening}, listener...)...), compile.Options{FromFiles: true, Held: held})
			equal(t, "streams", streams(r), []string{"1000/tcp " + want})
			mustFind(t, r, "port 1000/tcp already belongs to")
			held = r.Claims.Granted
		}
	}
}

func TestATLSRouteTakesNoHostAndEvadesNoGuard(t *testing.T) {
	r := build(t, ingress("a/shop", "shop.test", "/"), gateway("edge", passthrough, plain),
		api("HTTPRoute", "guarded", "parentRefs: [{name: edge}], hostnames: [x.admin.app.example], rules: [{filters: [{type: ExternalAuth}], "+toWeb+"}]"),
		streamRoute("TLSRoute", "b/late", "hostnames: ['*.test']"), streamRoute("TLSRoute", "db", "hostnames: [db.example, '*.app.example']"))
	closed := map[string]bool{}
	for _, p := range r.Snapshot.Passthroughs {
		closed[p.Host] = p.Closed != ""
	}
	equal(t, "passthroughs", closed, map[string]bool{"db.example": false, "*.app.example": true})
	mustFind(t, r, "namespace a already serves shop.test")
	mustFind(t, r, "would lead around a guarded or closed route of HTTPRoute app/guarded")
}
