//go:build linux

package main

import (
	"cmp"
	"encoding/base64"
	"fmt"

	"limpet.dev/limpet/bench/rig"
)

// Every proxy keeps connections alive on both sides, adds X-Forwarded-For, writes no
// access log, and speaks TLS 1.3 with X25519 and AES-128-GCM.
var (
	limpetHTTP  = httpProxy{rig.Product, startLimpetHTTP}
	haproxyHTTP = httpProxy{"HAProxy", startHAProxyHTTP}
	nginxHTTP   = httpProxy{"nginx", startNginxHTTP}
	traefikHTTP = httpProxy{"Traefik", startTraefik}
)

// limpetBesideDialects also has other hosts, which use regexes, rewrites, guards and CORS.
var limpetBesideDialects = httpProxy{"Limpet with 200 ingress-nginx routes", func(b *rig.B, s httpSite) *rig.Proxy {
	var others string
	for i := range 200 {
		others += fmt.Sprintf(`
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: other-%[1]d
  annotations:
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/rewrite-target: /$1
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/whitelist-source-range: 192.0.2.0/24
spec:
  rules:
  - host: other-%[1]d.example.org
    http: {paths: [{path: "/api/(.*)", pathType: ImplementationSpecific, backend: {service: {name: app, port: {number: 80}}}}]}`, i)
	}
	return startLimpetWith(b, s, others)
}}

func startLimpetHTTP(b *rig.B, s httpSite) *rig.Proxy { return startLimpetWith(b, s, "") }

func startLimpetWith(b *rig.B, s httpSite, others string) *rig.Proxy {
	manifests := fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: app, annotations: {limpet.dev/affinity: %q}}
spec: {ports: [{name: http, port: 80, appProtocol: %s}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app}
spec:
  tls: %s
  rules:
  - host: %s
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}
---
apiVersion: v1
kind: Secret
metadata: {name: app}
type: kubernetes.io/tls
data: {tls.crt: %s, tls.key: %s}`,
		cmp.Or(s.keyed, &byCookie).limpet, choose(s.grpc, "grpc", "http"), choose(s.tls, "[{hosts: ["+siteHost+", localhost], secretName: app}]", "[]"), siteHost,
		base64.StdEncoding.EncodeToString(s.certificate), base64.StdEncoding.EncodeToString(s.key))
	flags := append([]string{choose(s.tls, "--https=", "--http=") + s.addr, "--direct-clients=none"}, s.store...)
	if s.sockets > 0 {
		flags = append(flags, fmt.Sprint("--max-connections=", s.sockets+10))
	}
	cmd := limpetCommand(b, manifests+others+endpointSlice("app", appPorts, s.pods), flags...)
	if s.threads > 0 {
		cmd.Env = append(cmd.Env, fmt.Sprint("GOMAXPROCS=", s.threads))
	}
	return startLimpetCmd(b, cmd)
}

// A peerSite is what the templates of the HTTP rows, in the folder peers, are given.
type peerSite struct {
	Addr                               string
	Pods                               httpPods
	TLS, Large, Events, Upgrades, GRPC bool
	Bundle                             string // the file of the certificate and its key
	Threads                            int
	Connections, Sockets               int // of clients; of clients and pods
	HAProxyKey                         string
	KeyInBody                          bool
	Replication                        *haproxyReplica
}

func (s httpSite) forPeer(b *rig.B) peerSite {
	key := cmp.Or(s.keyed, &byCookie)
	return peerSite{
		Addr: s.addr, Pods: s.pods, TLS: s.tls, Large: s.large, Events: s.events, Upgrades: s.upgrades, GRPC: s.grpc,
		Bundle: b.File("site.pem", string(s.certificate)+string(s.key)), Threads: max(1, s.threads),
		Connections: max(4000, s.sockets+10), Sockets: max(4000, 2*s.sockets*10/9),
		HAProxyKey: key.haproxy, KeyInBody: key == &byJSON, Replication: s.replication,
	}
}

func startHAProxyHTTP(b *rig.B, s httpSite) *rig.Proxy {
	return startHAProxy(b, peerConfig(b, "haproxy-http.cfg", s.forPeer(b)))
}

func startNginxHTTP(b *rig.B, s httpSite) *rig.Proxy {
	return b.StartProxyCmd(nginxWith(b, peerConfig(b, "nginx-http.conf", s.forPeer(b))))
}

func startTraefik(b *rig.B, s httpSite) *rig.Proxy {
	b.Version("Traefik", "traefik", "version")
	return b.StartProxy("traefik", "--experimental.fastProxy", "--entryPoints.site.address="+s.addr,
		"--providers.file.filename="+b.File("routes.yaml", peerConfig(b, "traefik.yaml", s.forPeer(b))),
		"--serversTransport.maxIdleConnsPerHost=2000", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false")
}
