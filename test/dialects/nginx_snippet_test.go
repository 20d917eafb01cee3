package dialects

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// What snippets do alike in nginx and Limpet is in test/nginx. Here is the rest.

func inRoute(snippet string) notes  { return notes{"configuration-snippet": snippet} }
func inServer(snippet string) notes { return notes{"server-snippet": snippet} }

func TestASnippetThatCannotBeEnforcedClosesItsRoutes(t *testing.T) {
	s := newSite(t)
	for snippet, finding := range map[string]string{
		"add_header A b;\n\nauth_request /a;":                `line 3: "auth_request" is not a directive`,
		"include /etc/passwd;":                               `line 1: "include"`,
		"proxy_pass http://web.other.svc;":                   `"proxy_pass"`,
		"\naccess_by_lua_block { if x then ngx.exit(403) }":  `line 2: "access_by_lua_block"`,
		"if (-f /etc/passwd) { return 403; }":                "no files to test",
		"if ($a) {\nlimit_except GET { deny all; } }":        `line 2: "limit_except"`,
		"if ($uri) { deny all; }":                            `"deny" cannot stand in this block`,
		"if ($uri) { if ($uri) { if ($uri) { } } }":          "nested too deep",
		"location /a { deny all; }":                          "top of a server-snippet",
		"} location /a { return 200;":                        "braces do not pair",
		"gzip on;\ndeny all":                                 "line 2: deny has no ;",
		"add_header A b\ndeny all;":                          "line before it ends with ;",
		`return 200 "a;`:                                     "quote is not closed",
		"set $proxy_upstream_name other-web-80;":             "cannot change it",
		`if ($uri ~ "(?<host>.*)") { }`:                      "cannot change it",
		"if ($ssl_client_verify != SUCCESS) { return 403; }": "no variable $ssl_client_verify",
		"if ($http_content_length) { return 413; }":          "no variable $http_content_length",
		"if ($uri ~ ^/(?!open)) { return 403; }":             "RE2",
		"proxy_set_header Transfer-Encoding chunked;":        "belongs to the connection",
		`proxy_set_header Upgrade "";`:                       "belongs to the connection",
		`add_header Limpet-Claim a;`:                         "only between Limpet and a pod",
		`more_set_headers -t text/html "A: b";`:              `option "-t"`,
		"proxy_cookie_path / /$arg_a;":                       "any client can choose",
		"proxy_cookie_flags ~ secure partitioned;":           "a flag that Limpet does not know",
		"deny 10.0.0.0/33;":                                  "not an address",
		"return 101;":                                        "from 200 to 599",
		strings.Repeat("#", 32<<10+1):                        "keep it within 32768",
		strings.Repeat("break;", 1001):                       "more than 1000 directives",
		strings.Repeat("if ($uri) {}", 101):                  "one more than the 100",
		strings.Repeat(`rewrite "\w{900}" /;`, 12):           "more than 20000 instructions",
	} {
		s.apply(s.service("web", 0), ingress("bad", byCookie.with(inRoute(snippet)), "h / web"), ingress("good", nil, "h /good web"))
		s.found("Ingress default/bad", "configuration-snippet]", "routes answer 503", finding)
		s.expect(map[string]string{"h/": "503", "h/good": "web /good"})
	}
	for snippet, finding := range map[string]string{
		"location /a {\n proxy_pass http://a; }": `line 2: "proxy_pass"`,
		"location /a { alias /etc; }":            `"alias"`,
		"location @named { return 200; }":        "neither a path",
		"\nlocation /good/ { deny all; }":        `line 2: "location" has the path of a route of Ingress default/good`,
		"proxy_ssl_name a;":                      `"proxy_ssl_name"`,
	} {
		s.apply(s.service("web", 0), ingress("bad", inServer(snippet), "h / web"), ingress("good", nil, "h /good web Prefix", "other / web"))
		s.found("Ingress default/bad", "server-snippet]", "hosts answer 503", finding)
		s.expect(map[string]string{"h/": "503", "h/good": "503", "other/": "web /"})
	}
}

func TestASnippetThatOnlyTunesIsServedAndSticks(t *testing.T) {
	s := newSite(t)
	result := s.apply(s.service("web", 0, 1, 2), ingress("app", byCookie.with(notes{
		"configuration-snippet": `proxy_cache static;
			proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade; proxy_set_header Host $host;
			add_header X-Upstream $upstream_addr; more_set_headers "Cache-Control no-cache"; more_clear_headers Set-Cookie;
			proxy_set_header X-Forwarded-Proto https; proxy_set_header X-Id $req_id; proxy_cookie_path / /pod/;`,
		"server-snippet":  "large_client_header_buffers 4 64k;",
		"server-snippets": "location / { proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; }",
	}), "h / web"))
	equal(t, "findings", len(result.Findings), 3)
	s.found("configuration-snippet]", "proxy_cache (line 1), $upstream_addr (line 3), more_set_headers without a colon (line 3)")
	s.found("server-snippet]", "large_client_header_buffers (line 1)")
	s.found("server-snippets]", "does not read this name either")
	first := s.get("h/")
	equal(t, "the cookie's path", strings.Contains(first.header.Get("Set-Cookie"), "/pod/"), false)
	equal(t, "the scheme", fmt.Sprint(first.Header["X-Forwarded-Proto"]), "[https]")
	equal(t, "the id", len(first.Header.Get("X-Id")) == 32 && first.Header.Get("X-Id") == first.Header.Get("X-Request-Id"), true)
	for range 10 {
		equal(t, "the pod", s.get("h/", first.cookie()).Pod, first.Pod)
	}

	result = s.apply(s.service("web", 0), ingress("app", inServer("gzip on;").with(inRoute("gzip off;")), "h / web"))
	equal(t, "a script", result.Snapshot.Site.Hosts[0].Rules[0].Filters.Script == nil, true)
	s.apply(s.service("web", 0), ingress("app", notes{"server-snippets": "location /a { deny all; }"}, "h / web"))
	s.found("server-snippets]", "misspelt guard")
	s.expect(map[string]string{"h/": "503"})
}

func TestAKeyFromASnippetKeepsItsPodInAScaleUp(t *testing.T) {
	s := newSite(t)
	app := ingress("app", inRoute(`set $first $remote_addr; if ($http_x_forwarded_for ~ "^([^,]+)") { set $first $1; }`).with(notes{"upstream-hash-by": "$first"}), "h / web")
	s.applyClean(s.service("web", 0, 1, 2), app)
	pods, used := map[int]string{}, map[string]bool{}
	for i := range 60 {
		pods[i] = s.get("h/", fmt.Sprintf("X-Forwarded-For: 192.0.2.%d, 198.51.100.1", i)).Pod
		used[pods[i]] = true
	}
	equal(t, "pods in use", len(used), 3)
	s.applyClean(s.service("web", 0, 1, 2, 3, 4), app)
	for i, pod := range pods {
		equal(t, "the pod", s.get("h/", fmt.Sprintf("X-Forwarded-For: 192.0.2.%d, 198.51.100.2", i)).Pod, pod)
	}

	s.apply(s.service("web", 0), ingress("unset", notes{"upstream-hash-by": "$client_ip"}, "a / web"), ingress("group", notes{"upstream-hash-by": "$1"}, "b / web"))
	s.found("default/unset", "no variable $client_ip", "set it in the configuration-snippet")
	s.found("default/group", "no regular expression")
}

func TestAVariablesValueStaysText(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), ingress("app", inRoute(`add_header X-Path $uri always; proxy_set_header X-Path $uri;
		if ($uri ~ (?s)^/to(.*)) { set $rest $1; return 302 https://other.test$rest; }
		if ($uri = /tenant) { return 302 https://$http_x.other.test/; }
		if ($uri = /back) { return 302 $http_x; }
		if ($uri = /find) { return 302 /search?q=$http_x&safe=1; }
		if ($uri ~ ^/say) { return 200 "<b>$http_x</b>"; }
		rewrite ^/file /public/$http_x break;`), "h / web"))
	a := s.get("h/a%0D%0AX-Admin:%201")
	equal(t, "the headers", a.Header.Get("X-Path")+a.header.Get("X-Path")+a.Header.Get("X-Admin")+a.header.Get("X-Admin"), strings.Repeat("/a%0D%0AX-Admin: 1", 2))
	s.expect(map[string]string{
		"h/to/a%0D%0Ab%3Fc%23d": "302 https://other.test/a%0D%0Ab%3Fc%23d", "h/to.evil.test": "400", "h/to@evil.test": "400",
		"h/tenant | X: a": "302 https://a.other.test/", "h/tenant | X: evil.test/": "400", "h/tenant | X: /evil.test/": "400",
		"h/back | X: //evil.test": "302 http://h//evil.test", "h/back | X: https://evil.test": "400", "h/back | X: https:evil.test": "400",
		"https://h/to/a?b": "302 https://other.test/a", "https://h/file?a=b | X: c": "web /public/c?a=b", // these two by HTTP/2
		"h/find | X: a&safe=0#": "302 http://h/search?q=a%26safe%3D0%23&safe=1",
		"h/file | X: a b?c":     "web /public/a%20b%3Fc", "h/file | X: %41": "web /public/%2541", "h/file | X: ../admin": "400", `h/file | X: ..\admin`: "400",
	})
	for path, want := range map[string]string{"/say": "<b>&lt;&#34;</b>", "/say.json": `<b>\u003c\"</b>`, "/say.txt": `<b><"</b>`} {
		req, _ := http.NewRequest(http.MethodGet, "http://"+s.plain+path, nil)
		req.Host, req.Header["X"] = "h", []string{`<"`}
		resp, err := s.client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		equal(t, path, string(body), want)
	}
}

func TestASnippetsWorkIsBounded(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0),
		ingress("doubles", inRoute("set $a $http_x;"+strings.Repeat("set $a $a$a;", 60)), "doubles / web"),
		ingress("matches", inRoute(`if ($http_x !~ "^(?:a|b?c){0,500}a*$") { return 200; }`), "matches / web"),
		ingress("header", inRoute("proxy_set_header Y "+strings.Repeat("$http_x", 100)+";"), "header / web"))
	long := "X: " + strings.Repeat("a", 8000)
	s.expect(map[string]string{"doubles/": "web /", "matches/ | X: aaa": "web /", "header/ | X: a": "web /"})
	for host, field := range map[string]string{"doubles": "X: a", "matches": long, "header": long} {
		a := s.get(host+"/", field)
		equal(t, host, fmt.Sprint(a.status, " ", a.header.Get("Limpet-Error")), "500 snippet-limit")
	}
}

func TestAServerSnippetStaysInItsNamespace(t *testing.T) {
	s := newSite(t)
	s.options.SharedHosts = []string{"h"}
	theirs := strings.ReplaceAll(s.service("theirs", 0)+ingress("theirs", nil, "h /theirs theirs"), "metadata: {", "metadata: {namespace: other, ")
	s.applyClean(s.service("web", 0), theirs, ingress("ours", inServer(`more_set_headers "Ours: 1"; rewrite ^/ours/go /theirs;
		location ~ /taken { return 302 https://other.test/; }`), "h /ours web"))
	s.expect(map[string]string{"h/ours/taken": "302 https://other.test/", "h/theirs/taken": "theirs /theirs/taken", "h/taken": "404", "h/ours/go": "404"})
	equal(t, "the header", s.get("h/ours").header.Get("Ours")+","+s.get("h/theirs").header.Get("Ours"), "1,")
}

func TestASnippetOpensNoWayAroundAGuard(t *testing.T) {
	s := newSite(t)
	const (
		users    = "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: 'ali:{PLAIN}one'}}\n"
		password = "Authorization: Basic YWxpOm9uZQ=="
	)
	basic := notes{"auth-type": "basic", "auth-secret": "users", "satisfy": "any"}
	opener := inServer(`allow all; more_set_input_headers "` + password + `";`).with(inRoute("rewrite ^/go /admin last;"))
	s.applyClean(s.service("web", 0), users, ingress("opener", opener, "h / web"), ingress("admin", basic, "h /admin web"))
	s.expect(map[string]string{"h/": "web /", "h/admin": "401", "h/go": "401"})

	// Spellings that nginx would pass, and that some servers read as the guarded path.
	s.applyClean(s.service("web", 0), ingress("app", inServer("location /admin/a { deny all; }").with(notes{
		"configuration-snippet": "if ($uri ~ ^/secret) { return 404; }", "limpet.dev/pod-path": "/pods/{pod}", "server-alias": "alias",
	}), "h / web"))
	s.expect(map[string]string{
		"h/admin/a": "403", "alias/admin/a": "403", "h/admin;x/a": "400", "h/admin;x=%2Fy/a": "400", "h/admin%5Ca": "400",
		"h/pods/web-0/open": "web /open", "h/pods/web-0/admin/a": "403", "h/pods/web-0/secret": "403",
	})

	// The address of a proxy stands for every client.
	s.applyClean(s.service("web", 0), ingress("app", inRoute(`set $who $remote_addr; if ($who = 192.0.2.9) { return 404; }`), "h / web"))
	s.expect(map[string]string{"h/ | " + inside: "web /", "h/ | X-Forwarded-For: 192.0.2.9": "404", "h/ | X-Forwarded-For: unknown": "403"})

	// An older server snippet keeps a newer one out, as in ingress-nginx.
	s.apply(s.service("web", 0), ingress("a", inServer("add_header A 1;"), "h /a web"), ingress("b", inServer("deny all;"), "h /b web"),
		ingress("c", inServer("add_header C 1;"), "h /c web"), ingress("d", inServer("add_header A 1;"), "h /d web"))
	s.found("default/b", "routes answer 503", "server snippet of Ingress default/a")
	s.found("default/c", "is not used")
	equal(t, "findings", len(s.findings), 2)
	s.expect(map[string]string{"h/a": "web /a", "h/b": "503", "h/c": "web /c", "h/d": "web /d"})

	// Where a guard cannot be enforced, a snippet answers nothing either.
	open := inServer("location ~ /note { return 200 secret; }")
	s.apply(s.service("web", 0), ingress("a", open, "h /a web"), ingress("b", notes{"auth-tls-secret": "missing"}, "h /b web"),
		ingress("c", open.with(notes{"enable-modsecurity": "true"}), "other /c web"))
	s.expect(map[string]string{"h/a/note": "503", "h/note": "503", "other/c/note": "503", "other/note": "503"})

	// An auth service behind a snippet that answers is not asked directly.
	s.apply(s.service("web", 0), ingress("auth", inRoute("return 401;"), "*.h /auth web"), ingress("app", notes{"auth-url": "http://$host/auth"}, "*.h / web"))
	s.expect(map[string]string{"a.h/": "503"})

	result := s.apply(s.service("web", 0), ingress("app", inServer("location /admin { deny all; }").with(notes{"ssl-passthrough": "true"}), "h / web"))
	equal(t, "a passthrough is closed", result.Snapshot.Passthroughs[0].Closed != "", true)
}

func TestTheAuthServiceSeesWhatNginxWouldShowIt(t *testing.T) {
	s := newSite(t)
	s.handlers["auth"] = func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Saw", r.Header.Get("X-Original-Uri")+","+r.Header.Get("X-User")+","+r.Header.Get("X-Pod"))
	}
	s.applyClean(s.service("web", 0), s.service("auth", 0), ingress("app", notes{"auth-url": "http://auth.default.svc/", "auth-response-headers": "Saw"}.with(
		inRoute("rewrite ^/old /new?b=2 break; more_clear_input_headers X-User; proxy_set_header X-Pod 1;")), "h / web"))
	a := s.get("h/old?a=1", "X-User: root")
	equal(t, "the auth service, and the pod", a.Header.Get("Saw")+" "+a.URI, "/old?a=1,, /new?b=2&a=1")
}

func TestBadReplacements(t *testing.T) {
	s := newSite(t)
	for finding, n := range map[string]notes{
		"has one word":      {"proxy-cookie-path": "/"},
		"two words":         {"proxy-cookie-domain": "a b; deny all"},
		"no effect without": {"proxy-redirect-to": "/"},
		"RE2":               {"proxy-redirect-from": "~(?=a)", "proxy-redirect-to": "/"},
	} {
		s.apply(s.service("web", 0), ingress("app", n, "h / web"))
		s.found("Ingress default/app", finding)
		s.expect(map[string]string{"h/": "web /"})
	}
}

func TestTheConfigMapCanForbidSnippets(t *testing.T) {
	s := newConfiguredSite(t)
	routes := s.service("web", 0) + ingress("a", inRoute("add_header A 1;"), "a / web") + ingress("b", inServer("add_header B 1;"), "b / web") + ingress("c", nil, "c / web")
	s.apply(routes, configMap(notes{"allow-snippet-annotations": "false"}))
	s.found("default/a", "allows no snippets")
	s.expect(map[string]string{"a/": "503", "b/": "503", "c/": "web /"})
	s.applyClean(routes, configMap(notes{}))
	s.expect(map[string]string{"a/": "web /", "b/": "web /"})
}

func TestALocationThatAnExpressionOutranksIsReported(t *testing.T) {
	s, regex := newSite(t), notes{"use-regex": "true"}
	s.apply(s.service("web", 0), ingress("app", regex.with(inServer("location /admin { deny all; }")), "h / web", "h /admin/a web"))
	s.found("server-snippet]", `line 1: "location" has no effect`, "location ^~ /admin")
	equal(t, "findings", len(s.findings), 1)
	s.applyClean(s.service("web", 0), ingress("app", regex.with(inServer("location ^~ /admin { deny all; }")), "h / web"),
		ingress("apart", regex.with(inServer("location /admin { deny all; }")), "apart /app web"))
	s.expect(map[string]string{"h/admin": "403", "apart/admin": "404"})
}
