//go:build linux

package main

import (
	"fmt"
	"time"

	"limpet.dev/limpet/bench/rig"
)

// limpetBesideGateway also has other hosts, whose HTTPRoutes retry and mirror.
var limpetBesideGateway = httpProxy{"Limpet with 200 HTTPRoutes", func(b *rig.B, s httpSite) *rig.Proxy {
	others := `
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec: {gatewayClassName: limpet, listeners: [{name: http, port: 80, protocol: HTTP}]}`
	for i := range 200 {
		others += fmt.Sprintf(`
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: other-%[1]d}
spec:
  parentRefs: [{name: edge}]
  hostnames: [other-%[1]d.example.org]
  rules:
  - backendRefs: [{name: app, port: 80}]
    retry: {codes: [503]}
    filters: [{type: RequestMirror, requestMirror: {backendRef: {name: app, port: 80}}}]`, i)
	}
	return startLimpetWith(b, s, others)
}}

// besideGatewayRow shows that a route pays nothing for what other routes use.
func besideGatewayRow() rig.Row {
	var pods httpPods
	var both rig.Together
	row := rig.Row{
		Name: "beside-gateway", Unit: perRequest, Cold: true, Setup: func(b *rig.B) { pods = startHTTPPods(b) },
		Targets: []rig.Target{rig.AtLeast(0.95, limpetHTTP.name)},
	}
	for _, proxy := range []httpProxy{limpetBesideGateway, limpetHTTP} {
		row.Contenders = append(row.Contenders, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
			load := wrk("/", 64)(b, proxy.open(b, httpSite{}.over(pods), cookieSessions))
			load(time.Second)
			return both.Add(load)
		}})
	}
	return row
}
