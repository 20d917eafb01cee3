//go:build linux

package main

import (
	"cmp"
	"encoding/base64"
	"fmt"

	"limpet.dev/limpet/bench/rig"
)

// Every proxy keeps connections alive on both sides, adds X-Forwarded-For, writes no
// access log, and speaks TLS 1.3 with AES-128-GCM.
var (
	limpetHTTP      = httpProxy{"Limpet", startLimpetHTTP}
	haproxyHTTP     = httpProxy{"HAProxy", startHAProxyHTTP}
	nginxHTTP       = httpProxy{"nginx", startNginxHTTP}
	traefikHTTP     = httpProxy{"Traefik", func(b *rig.B, s httpSite) *rig.Proxy { return startTraefik(b, s) }}
	traefikFastHTTP = httpProxy{"Traefik fast proxy", func(b *rig.B, s httpSite) *rig.Proxy {
		return startTraefik(b, s, "--experimental.fastProxy")
	}}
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
spec: {ports: [{name: http, port: 80}]}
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
		cmp.Or(s.keyed, &byCookie).limpet, choose(s.tls, "[{hosts: ["+siteHost+", localhost], secretName: app}]", "[]"), siteHost,
		base64.StdEncoding.EncodeToString(s.certificate), base64.StdEncoding.EncodeToString(s.key))
	return startLimpet(b, manifests+others+endpointSlice("app", appPorts, s.pods), choose(s.tls, "--https=", "--http=")+s.addr,
		fmt.Sprint("--max-connections=", max(4000, s.sockets+10)))
}

func startHAProxyHTTP(b *rig.B, s httpSite) *rig.Proxy {
	return startHAProxy(b, fmt.Sprintf(`
global
  nbthread 1
  tune.pool-low-fd-ratio 80  # by default it closes idle backend connections at 20%%
  tune.pool-high-fd-ratio 90
  maxconn %d
  %s
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
defaults
  mode http
  timeout connect 10s
  timeout client 5m
  timeout server 5m
  timeout tunnel 1h
  option forwardfor
  %s
frontend site
  bind %s %s
  default_backend app
backend app
  balance roundrobin
  http-reuse always
  default-server pool-purge-delay 10m
  %s
%s`,
		max(4000, s.sockets+10),
		choose(s.large, "tune.pipesize 1048576", "nosplice"), choose(s.large, "option splice-response", ""),
		s.addr, choose(s.tls, "ssl crt "+b.File("site.pem", string(s.certificate)+string(s.key))+" alpn h2,http/1.1", ""),
		cmp.Or(s.keyed, &byCookie).haproxy,
		forEachPod(s.pods, "  server {name} {ip}:8080"+choose(s.keyed != nil, "", " cookie {name}"))))
}

// nginxBasics keeps connections open, and nginx's files in its own directory.
const nginxBasics = `
access_log off;
keepalive_requests 1000000000;
keepalive_timeout 10m;
client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
`

func startNginxHTTP(b *rig.B, s httpSite) *rig.Proxy {
	return b.StartProxyCmd(nginxCommand(b, fmt.Sprintf(`http { %s
upstream app {
  %s
  sticky cookie pod;
  keepalive 2000;
  keepalive_requests 1000000000;
  keepalive_timeout 10m;
}
server {
  listen %s %s backlog=4096;
  http2 %s;
  ssl_certificate %s;
  ssl_certificate_key %s;
  ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
  location / {
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Host $host;
    proxy_set_header X-Forwarded-For $remote_addr;
    %s
    %s
  }
}}`,
		nginxBasics, forEachPod(s.pods, "server {ip}:8080;"), s.addr, choose(s.tls, "ssl", ""), choose(s.tls, "on", "off"),
		b.File("site.crt", string(s.certificate)), b.File("site.key", string(s.key)),
		choose(s.sockets > 0, "proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; proxy_read_timeout 1h;", `proxy_set_header Connection "";`),
		choose(s.large, "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;", ""))))
}

func startTraefik(b *rig.B, s httpSite, flags ...string) *rig.Proxy {
	b.Version("Traefik", "traefik", "version")
	config := fmt.Sprintf(`
tls:
  stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}
http:
  routers:
    app: {rule: "Host(%c%s%[3]c)", service: app%[5]s}
  services:
    app:
      loadBalancer:
        sticky: {cookie: {name: pod}}
        servers:
%s`,
		b.File("site.crt", string(s.certificate)), b.File("site.key", string(s.key)), '`', siteHost, choose(s.tls, ", tls: {}", ""),
		forEachPod(s.pods, `        - url: "http://{ip}:8080"`))
	return b.StartProxy("traefik", append(flags,
		"--entryPoints.site.address="+s.addr, "--providers.file.filename="+b.File("routes.yaml", config),
		"--serversTransport.maxIdleConnsPerHost=2000", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false")...)
}
