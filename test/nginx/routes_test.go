//go:build lab

package nginx

import "testing"

func TestRoutes(t *testing.T) {
	compare(t, map[string]comparison{
		"path types": {
			ingresses: []ingress{{paths: []string{"/a", "/b Exact"}}, {name: "other", paths: []string{"/a/b", "/c ImplementationSpecific"}}},
			requests:  []string{"200 /a", "200 /a/b/c?q=1", "404 /ab", "200 /b", "404 /b/", "200 /cd", "200 POST /a | X_Odd: 1 | X-Forwarded-For: 192.0.2.1"},
		},
		"rewrite-target": {
			ingresses: []ingress{{paths: []string{"/app(/|$)(.*) ImplementationSpecific"}, notes: notes{"rewrite-target": "/$2", "upstream-vhost": "inner"}}},
			requests:  []string{"200 /app", "200 /APP/a%20b?q=1", "404 /apple"},
		},
		"source ranges": {
			ingresses: []ingress{{notes: notes{"allowlist-source-range": "127.0.1.0/24", "denylist-source-range": "127.0.9.9"}, location: "deny 127.0.9.9;"}},
			requests:  []string{"200 / | From: 127.0.1.5", "403 / | From: 127.0.2.5", "403 / | From: 127.0.9.9"},
		},
		"upstream-hash-by": {
			ingresses: []ingress{{notes: notes{"upstream-hash-by": "$arg_room$http_x_user"}}},
			requests:  []string{"200 /?room=1", "200 /?room=2", "200 /a?x=y&room=1", "200 /?room=1 | X-User: ali", "200 / | X-User: 2"},
		},
	})
}
