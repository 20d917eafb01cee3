# Traefik in the HTTP rows. This is a Go template: see peerSite in ../http_proxies.go, which also turns its fast proxy on.
tls:
  stores:
    default:
      defaultCertificate: {certFile: "{{.Bundle}}", keyFile: "{{.Bundle}}"}
  options:
    default: {minVersion: VersionTLS13, curvePreferences: [X25519]}
http:
  routers:
    app:
      rule: Host(`app.example.com`)
      service: app
{{- if .TLS}}
      tls: {}
{{- end}}
  services:
    app:
      loadBalancer:
        sticky: {cookie: {name: pod}}
        servers:
{{- range .Pods}}
          - url: http://{{.}}:8080
{{- end}}
