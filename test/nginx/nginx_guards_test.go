//go:build lab

package nginx

import "testing"

func TestDefaults(t *testing.T) {
	compare(t, map[string]comparison{
		"headers": {
			ingresses: []ingress{{notes: notes{"ssl-redirect": "false"}}}, tls: true, also: []string{"X-Request-Id", "X-Scheme", "X-Forwarded-Scheme"},
			requests: []string{"200 / | X-Request-ID: mine | X-Scheme: https | X-Forwarded-Scheme: https", "200 https:///a | X-Request-ID: mine"},
		},
		"slashes and parameters": {
			ingresses: []ingress{{}, {name: "other", paths: []string{"/grafana/ ImplementationSpecific", "/exact/ Exact", "/login ImplementationSpecific"}}},
			requests:  []string{"301 /grafana", "301 /grafana?a=1", "301 POST /exact", "200 /grafanas", "200 /grafana/", "200 /login;next=%2Fhome"},
		},
		"server-alias": {
			ingresses: []ingress{{notes: notes{"server-alias": "www.app.test"}, server: "server_name www.app.test;"}, {name: "other", paths: []string{"/b"}}},
			requests:  []string{"200 / | Host: www.app.test", "200 /b/c | Host: www.app.test"},
		},
	})
}

func TestGuards(t *testing.T) {
	compare(t, map[string]comparison{
		"limit-rpm": {
			ingresses: []ingress{{
				notes:    notes{"limit-rpm": "1", "limit-burst-multiplier": "2", "limit-allowlist": "127.0.2.0/24"},
				location: "limit_req zone=rpm burst=2 nodelay; more_set_headers -s 503 'Retry-After: 1';", // only Limpet sends that
			}},
			http: `geo $remote_addr $exempt { default 0; 127.0.2.0/24 1; }
				map $exempt $limited { 0 $binary_remote_addr; 1 ""; }
				limit_req_zone $limited zone=rpm:5m rate=1r/m;`,
			requests: []string{
				"200 / | From: 127.0.1.1", "200 /a | From: 127.0.1.1", "200 / | From: 127.0.1.1", "503 / | From: 127.0.1.1",
				"503 / | From: 127.0.1.1 | X-Forwarded-For: 127.0.2.1", "200 / | From: 127.0.1.2",
				"200 / | From: 127.0.2.1", "200 / | From: 127.0.2.1", "200 / | From: 127.0.2.1", "200 / | From: 127.0.2.1",
			},
		},
		"the ConfigMap's proxies and ranges": {
			ingresses: []ingress{{location: "allow 192.0.2.0/24; deny all;"}},
			flags:     []string{"--nginx-configmap", "edge/nginx"},
			manifests: `{apiVersion: v1, kind: ConfigMap, metadata: {name: nginx, namespace: edge},
 data: {use-forwarded-headers: "true", proxy-real-ip-cidr: 127.0.1.0/24, whitelist-source-range: 192.0.2.0/24}}`,
			http: "real_ip_header X-Forwarded-For; real_ip_recursive on; set_real_ip_from 127.0.1.0/24;",
			requests: []string{
				"200 / | From: 127.0.1.1 | X-Forwarded-For: 192.0.2.7", "200 / | From: 127.0.1.1 | X-Forwarded-For: 198.51.100.1, 192.0.2.7, 127.0.1.2",
				"403 / | From: 127.0.1.1 | X-Forwarded-For: 192.0.2.7, 198.51.100.1", "403 / | From: 127.0.2.1 | X-Forwarded-For: 192.0.2.7", "403 / | From: 127.0.1.1",
			},
		},
	})
}
