//go:build lab

package nginx

import "testing"

func route(snippet string) []ingress {
	return []ingress{{notes: notes{"configuration-snippet": snippet}}}
}

func server(snippet string) []ingress { return []ingress{{notes: notes{"server-snippet": snippet}}} }

func TestSnippetSyntax(t *testing.T) {
	compare(t, map[string]comparison{
		"words": {
			ingresses: route(`# a comment with ; and }
				add_header A a#b; add_header B 'it\'s "so"' ; add_header C "back\\";add_header D a\;b; # add_header E e;
				add_header F ${host}x}; add_header G "{a; b}"; add_header H a"b; add_header 'I' \d;
				if ( $arg_a = "1"){return 401;}if ($arg_a ~ "^\d{2}$" ) { return 402; }
				if ($arg_a = '') { break; } return 403;`),
			requests: []string{"200 /", "401 /?a=1", "402 /?a=12", "403 /?a=123"},
		},
	})
}

func TestSnippetHeaders(t *testing.T) {
	compare(t, map[string]comparison{
		"of the response": {
			ingresses: route(`more_set_headers "X-Frame-Options: DENY" "X-Host: $host"; more_set_headers -s '404 500' "X-Failed: yes";
				more_clear_headers X-Powered-By 'X-Debug-*' Policy; more_set_headers "X-Empty:" "X-From: $http_x_from";
				add_header Policy own; add_header X-Always "$request_method $uri" always; add_header X-Added $arg_a;
				proxy_hide_header X-Internal; expires 1h;`),
			requests: []string{
				"200 /a%20b?a=1 | Pod-Header: X-Frame-Options: ALLOW | Pod-Header: X-Powered-By: x | Pod-Header: x-debug-a: 1 | Pod-Header: Policy: pod | Pod-Header: X-Added: pod",
				"200 / | X-From: a b | Pod-Header: X-Internal: 1 | Pod-Header: X-Empty: 1 | Pod-Header: Cache-Control: private",
				"200 / | Pod-Header: X-From: pod", "404 /?a=1 | Pod-Status: 404", "302 / | Pod-Status: 302", "503 / | Pod-Status: 503",
			},
		},
		"of the request": {
			ingresses: route(`proxy_set_header X-Original-Host $host; proxy_set_header Origin ""; proxy_set_header X-Was $http_origin;
				proxy_set_header l5d-dst-override $service_name.$namespace.svc.cluster.local:$service_port; grpc_set_header X-Grpc 1;
				proxy_set_header X-Twice a; proxy_set_header X-Twice b; proxy_set_header X-Hops $proxy_add_x_forwarded_for;
				proxy_set_header X-Parts "$cookie_Sid|$arg_ROOM|$is_args$args|$request_uri|$scheme|$https|$remote_addr|$http_x_forwarded_proto";
				more_set_input_headers "WL-Proxy-SSL: true" "X-Gone:"; more_clear_input_headers X-User 'X-Auth-*';
				add_header X-Origin $http_origin;`),
			requests: []string{
				"200 /", "200 https:///",
				"200 /a%2fb?x&room=a%20b | Origin: https://o.test | X-Was: own | X-Twice: own | Cookie: a=b; sid=\"1\" | X-Forwarded-For: 192.0.2.1 | X-Forwarded-Proto: http",
				"200 / | WL-Proxy-SSL: false | X-Gone: 1 | X-User: root | X-Auth-Name: root | X-Authority: kept | X-Was: own",
			},
		},
		"the last if that holds has the say": {
			ingresses: route(`add_header A outer; more_set_headers "M: outer" "N: outer"; proxy_set_header P outer; proxy_hide_header H;
				if ($arg_a) { add_header B inner; more_set_headers "M: inner"; more_set_input_headers "I: inner"; }
				if ($arg_b) { set $x 1; }
				if ($arg_c) { more_set_headers "C: inner"; expires -1; }`),
			requests: []string{"200 /", "200 /?a=0", "200 /?a=1 | Pod-Header: H: 1", "200 /?a=1&b=1", "200 /?a=1&c=1"},
		},
		"inherited from the server": {
			ingresses: []ingress{
				{notes: notes{"server-snippet": `add_header A server; more_set_headers "M: server" "N: server"; proxy_hide_header H;
					proxy_set_header P server; more_set_input_headers "I: server"; set $from server;`}},
				{name: "own", paths: []string{"/own"}, notes: notes{"configuration-snippet": `add_header B $from; more_set_headers "M: own"; proxy_hide_header G;`}},
				{name: "plain", paths: []string{"/plain"}},
			},
			requests: []string{"200 / | Pod-Header: H: 1", "200 /own | Pod-Header: H: 1 | Pod-Header: G: 1", "200 /plain | Pod-Header: H: 1"},
		},
		"CORS by hand": {
			ingresses: route(`if ($http_origin ~* "^https://(a|b)\.test$") { set $allowed $http_origin; }
				more_set_headers "Access-Control-Allow-Origin: $allowed";
				if ($request_method = 'OPTIONS') { add_header Access-Control-Max-Age 600; return 204; }`),
			requests: []string{"200 / | Origin: https://A.test", "200 / | Origin: https://c.test", "204 OPTIONS / | Origin: https://b.test"},
		},
		"the proxy's own headers outrank the input's": {
			ingresses: route(`more_set_input_headers "X-Forwarded-Proto: https" "X-Real-IP:";`),
			requests:  []string{"200 /"},
		},
		"HSTS": {
			ingresses: route(`more_set_headers "Strict-Transport-Security: max-age=5";`), also: []string{"Strict-Transport-Security"},
			requests: []string{"200 https:///"},
		},
	})
}

func TestSnippetKeys(t *testing.T) {
	compare(t, map[string]comparison{
		"the first address, as for Socket.IO": {
			ingresses: []ingress{{notes: notes{"upstream-hash-by": "$client", "configuration-snippet": `set $first "";
				if ($http_x_forwarded_for ~ "^([^,]+)") { set $first $1; }
				set $client $remote_addr;
				if ($first != "") { set $client $first; }`}}},
			requests: []string{
				"200 / | X-Forwarded-For: 192.0.2.1", "200 / | X-Forwarded-For: 192.0.2.2, 10.0.0.1", "200 / | X-Forwarded-For: 192.0.2.1, 10.0.0.2 | From: 127.0.0.9",
				"200 / | X-Forwarded-For: 192.0.2.2", "200 / | From: 127.0.0.8", "200 / | From: 127.0.0.9", "200 / | X-Forwarded-For: 127.0.0.8",
			},
		},
		"a named group of the server's": {
			ingresses: []ingress{
				{name: "other", paths: []string{"/other"}, notes: notes{"server-snippet": `if ($uri ~ ^/rooms/(?<room>[^/]+)) { set $in 1; }`}},
				{notes: notes{"upstream-hash-by": "$room"}},
			},
			requests: []string{"200 /rooms/a/1", "200 /rooms/b/1", "200 /rooms/a/2", "200 /rooms/%62"},
		},
		"a header, or else a parameter": {
			ingresses: []ingress{{notes: notes{"upstream-hash-by": "$org", "configuration-snippet": `set $org $http_x_org; if ($org = "") { set $org $arg_org; }`}}},
			requests:  []string{"200 / | X-Org: 1", "200 /?org=2", "200 /?org=1", "200 /?org=1 | X-Org: 2"},
		},
		"a group of the path": {
			ingresses: []ingress{{paths: []string{"/doc/([^/]+) ImplementationSpecific"}, notes: notes{"use-regex": "true", "upstream-hash-by": "$1"}}},
			requests:  []string{"200 /doc/7/edit", "200 /doc/8/edit", "200 /doc/7/view", "200 /DOC/%37", "200 /doc/8?a=b"},
		},
		"a group beside rewrite-target": {
			ingresses: []ingress{{paths: []string{"/doc/([^/]+)/(.*) ImplementationSpecific"}, notes: notes{
				"rewrite-target": "/$2", "upstream-hash-by": "$1", "configuration-snippet": `if ($http_x ~ (.)) { set $x $1; }`,
			}}},
			requests: []string{"200 /doc/7/edit | X: a", "200 /doc/8/edit | X: a", "200 /doc/7/view"},
		},
	})
}

func TestSnippetAnswers(t *testing.T) {
	compare(t, map[string]comparison{
		"return": {
			ingresses: route(`add_header A a always; add_header B b;
				if ($http_user_agent ~* (bot|spider)) { return 403; }
				if ($http_x_site ~ ^www\.(.*)) { return 301 https://$1$request_uri; }
				if ($uri = /old) { return 308 /new$is_args$args; }
				if ($uri = /away) { return https://other.test/?from=$arg_from; }
				if ($uri ~ ^/text) { return 200 "$request_method\n"; }
				if ($uri = /gone) { return 410 "it has gone"; }
				if ($cookie_role !~ ^(admin)?$) { return 401; }`),
			requests: []string{
				"200 /", "403 / | User-Agent: a Bot", "301 /a%20b?c=d | X-Site: www.other.test", "308 /old", "308 //%6fld?a=b", "302 /away?from=a%26b", "200 /text", "200 HEAD /text", "200 /text.txt",
				"410 /gone", "401 / | Cookie: ROLE=user", "200 / | Cookie: role=admin",
			},
		},
		"groups last until the next match": {
			ingresses: route(`if ($uri ~ ^/(\w+)/(\w+)) { set $a $2; } set $b $1; if ($arg_x ~ y) { set $c 1; } set $d $1; add_header G "$a,$b,$c,$d.";`),
			requests:  []string{"200 /one/two", "200 /one/two?x=y", "200 /"},
		},
		"redirects by rewrite": {
			ingresses: route(`rewrite ^(/app)$ $1/ redirect; rewrite ^/moved/(.*) https://other.test/$1 permanent;
				rewrite ^/q/(.*) /find?term=$1 redirect; rewrite ^/drop /dropped? permanent; rewrite ^/url $scheme://other.test;`),
			requests: []string{"302 /app", "302 /app?a=b", "200 /app/", "301 /moved/a/b?c=d", "301 /moved/a%20b", "302 /q/a?page=2", "301 /drop?a=b", "302 /url"},
		},
		"a new path": {
			ingresses: []ingress{
				{notes: notes{"configuration-snippet": `rewrite ^/break/(.*) /other/$1 break; rewrite ^/last/(.*) /other/$1 last;
					rewrite ^/twice/(.*) /again/$1; rewrite ^/again/(.*) /other/$1?from=again; rewrite ^/drop /x?a=1? break;
					rewrite ^/query/(.*) /x?p=$1 break; rewrite ^/loop /loop last; rewrite ^/whole /x$request_uri break;
					proxy_set_header X-Paths "$uri $request_uri $args";`}},
				{name: "other", paths: []string{"/other"}},
			},
			requests: []string{
				"200 /break/a?b=c", "200 /break/a%20%3F%25b", "200 /last/a?b=c", "200 /twice/a?b=c", "200 /drop?b=c", "200 /query/a%26b?c=d", "500 /loop", "200 /whole?a=b",
			},
		},
		"before rewrite-target": {
			ingresses: []ingress{
				{paths: []string{"/app(/|$)(.*) ImplementationSpecific"}, notes: notes{"rewrite-target": "/$2", "configuration-snippet": `rewrite ^(/app)$ $1/ redirect;
					rewrite ^/app/old/(.*) /app/new/$1; rewrite ^/app/out /open; if ($arg_keep) { break; } proxy_set_header X-Path $uri;`}},
				{name: "open", paths: []string{"/open"}, notes: notes{"configuration-snippet": "rewrite ^/open/in/(.*) /app/$1 last;"}},
			},
			requests: []string{"302 /app", "200 /app/a", "200 /app/old/a?b=c", "200 /app/out", "200 /app/a?keep=1", "200 /open/in/a?b=c"},
		},
		"before permanent-redirect": {
			ingresses: []ingress{{notes: notes{
				"permanent-redirect": "https://other.test", "configuration-snippet": "if ($uri ~ ^/stay) { break; }",
			}, after: "return 301 https://other.test;"}},
			requests: []string{"301 /", "200 /stay"},
		},
	})
}

func TestServerSnippets(t *testing.T) {
	compare(t, map[string]comparison{
		"as for Nextcloud": {
			ingresses: server(`server_tokens off; proxy_hide_header X-Powered-By;
				rewrite ^/.well-known/finger /index.php/.well-known/finger last;
				rewrite ^/.well-known/meta /public.php?service=meta;
				location = /.well-known/dav { return 301 $scheme://$host/remote.php/dav; }
				location = /robots.txt { allow all; log_not_found off; access_log off; }
				location ~ ^/(?:config|data)/ { deny all; }`),
			requests: []string{
				"200 / | Pod-Header: X-Powered-By: PHP", "200 /.well-known/finger?a=b", "200 /.well-known/meta?a=b", "301 /.well-known/dav", "200 /.well-known/dav/",
				"404 /robots.txt", "403 /data/a", "403 //data/a", "403 /%64ata%2Fa", "403 /a/../data/a", "200 /Data/a", "200 /database",
			},
		},
		"paths that no Ingress has": {
			ingresses: []ingress{{paths: []string{"/app"}, notes: notes{"server-snippet": `more_set_headers "M: 1"; default_type text/plain;
				rewrite ^/old/(.*) /app/$1; if ($uri = /) { return 302 /app; }
				location /health { add_header A 1; return 200 "well\n"; }
				location ~ ^/to/(\w+) { rewrite ^ /app/$arg_page last; } location ~* ^/say/(\w+)$ { return 200 $1; }`}}},
			requests: []string{"200 /old/a", "302 /", "200 /healthz", "200 /to/a?page=b", "200 /SAY/hello", "404 /other"},
		},
		"which location": {
			ingresses: []ingress{{paths: []string{"/", "/a/b", "/e Exact"}, notes: notes{"server-snippet": `location /a { return 200 a; } location /a/b/c { return 200 abc; }
				location ^~ /p { return 200 p; } location /p/q { return 200 pq; } location ~ [xbe]$ { return 200 first; } location ~ x { return 200 second; }
				location =/a/x { return 200 exact; }`}}},
			requests: []string{"200 /a", "200 /a/b", "200 /a/b/", "200 /a/bc", "200 /a/b/c", "200 /a/b/cx", "200 /a/x", "200 /px", "200 /p/q", "200 /p/qx", "200 /xy", "200 /e", "200 /e%0A", "200 /z"},
		},
		"which location, beside use-regex": {
			ingresses: []ingress{{paths: []string{"/", "/e Exact"}, notes: notes{"use-regex": "true", "server-snippet": `location /a { return 200 a; }
				location ^~ /p { return 200 p; } location ~ e$ { return 200 regex; } location = /x { return 200 exact; }`}}},
			requests: []string{"200 /a", "200 /p/e", "200 /e", "200 /x", "200 /z"},
		},
		"before the redirect to TLS": {
			ingresses: server(`location = /health { return 200 well; }`), tls: true,
			requests: []string{"200 /health", "200 https:///"},
		},
	})
}

func TestSnippetGuards(t *testing.T) {
	const (
		secret   = "{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: 'ali:{PLAIN}one'}}"
		password = "Authorization: Basic YWxpOm9uZQ=="
		basic    = `auth_basic "r"; auth_basic_user_file {dir}/users; proxy_set_header Authorization "";`
	)
	users := map[string]string{"users": "ali:{PLAIN}one\n"}
	from := func(outcomes ...string) (requests []string) {
		for _, outcome := range outcomes {
			requests = append(requests, outcome[:len(outcome)-4]+" | From: 127.0."+outcome[len(outcome)-3:])
		}
		return requests
	}
	compare(t, map[string]comparison{
		"the first rule that matches": {
			ingresses: []ingress{
				{notes: notes{"configuration-snippet": "allow 127.0.1.5; deny 127.0.1.0/24; allow 127.0.0.0/22; deny 127.0.2.0/24; deny all; allow 127.0.4.0/24;"}},
				{name: "open", paths: []string{"/open"}, notes: notes{"configuration-snippet": "allow 127.0.1.5; deny 127.0.1.0/24;"}},
			},
			requests: from("200 / 1.5", "403 / 1.4", "403 / 1.6", "200 / 2.1", "403 / 4.1", "200 /open 1.5", "403 /open 1.6", "200 /open 4.1"),
		},
		"inherited, unless a route has its own": {
			ingresses: []ingress{
				{paths: []string{"/web"}, notes: notes{"server-snippet": `allow 127.0.1.0/24; deny all;
					location /inherits { add_header A 1; } location /own { deny 127.0.1.1; } location /answers { deny all; return 200 open; }`}},
				{name: "plain", paths: []string{"/plain"}},
				{name: "listed", paths: []string{"/listed"}, notes: notes{"allowlist-source-range": "127.0.2.0/24", "configuration-snippet": "allow all;"}},
				{name: "snippet", paths: []string{"/snippet"}, notes: notes{"configuration-snippet": "deny 127.0.1.1;"}},
			},
			requests: from("200 /web 1.1", "403 /web 2.1", "403 /plain 2.1", "200 /listed 2.1", "403 /listed 1.1", "200 /snippet 2.1", "403 /snippet 1.1",
				"404 /inherits 1.1", "403 /inherits 2.1", "403 /own 1.1", "404 /own 2.1", "200 /answers 2.1"),
		},
		"a new path has its own guard": {
			ingresses: []ingress{
				{notes: notes{
					"server-snippet":        "rewrite ^/server/(.*) /admin/$1 break; location /location { rewrite ^ /admin last; } location /secret { deny all; }",
					"configuration-snippet": "rewrite ^/route/(.*) /$1 last;",
				}},
				{name: "admin", paths: []string{"/admin"}, notes: notes{"allowlist-source-range": "127.0.1.1", "configuration-snippet": "rewrite ^/admin/a /b break;"}},
			},
			requests: from("403 /server/a 2.1", "200 /server/a 1.1", "403 /location 2.1", "200 /location 1.1", "403 /route/admin 2.1", "403 /route/secret 1.1", "403 /admin/a 2.1"),
		},
		"beside a password": {
			ingresses: []ingress{
				{notes: notes{"auth-type": "basic", "auth-secret": "users", "auth-realm": "r", "satisfy": "any", "configuration-snippet": "allow 127.0.1.1; deny all;"}, location: basic},
				{name: "both", paths: []string{"/both"}, notes: notes{"auth-type": "basic", "auth-secret": "users", "auth-realm": "r", "configuration-snippet": "allow 127.0.1.1; deny all;"}, location: basic},
			},
			manifests: secret, files: users,
			requests: append(from("200 / 1.1", "401 / 2.1", "401 /both 1.1", "403 /both 2.1"),
				"200 / | From: 127.0.2.1 | "+password, "403 /both | From: 127.0.2.1 | "+password, "200 /both | From: 127.0.1.1 | "+password),
		},
	})
}

func TestReplacements(t *testing.T) {
	compare(t, map[string]comparison{
		"cookies": {
			ingresses: []ingress{{
				notes:    notes{"proxy-cookie-path": "/inner/ /app/", "proxy-cookie-domain": "pod.local .app.test"},
				location: "proxy_cookie_path /inner/ /app/; proxy_cookie_domain pod.local .app.test;",
			}},
			requests: []string{
				"200 / | Pod-Header: Set-Cookie: a=/inner/; Path=/inner/x; Domain=POD.local; HttpOnly | Pod-Header: Set-Cookie: b=1; path=/inner/; domain=.pod.local",
				"200 / | Pod-Header: Set-Cookie: path=/inner/; Path=/other; Domain=a.pod.local",
			},
		},
		"cookies, in a snippet": {
			ingresses: route(`proxy_cookie_path ~*^/u/([^/]+) /user/$1; proxy_cookie_path / "/; Secure"; proxy_cookie_domain ~^(.+)\.local$ $1.test;`),
			requests:  []string{"200 / | Pod-Header: Set-Cookie: a=1; Path=/ | Pod-Header: Set-Cookie: b=1; Path=/U/ali/x; Domain=a.LOCAL"},
		},
		"the flags of cookies": {
			ingresses: []ingress{
				{notes: notes{"server-snippet": "proxy_cookie_flags SID SameSite=None Secure; proxy_cookie_flags ~^js nohttponly nosamesite; proxy_cookie_flags ~ httponly;"}},
				{name: "off", paths: []string{"/off"}, notes: notes{"configuration-snippet": "proxy_cookie_flags off;"}},
			},
			requests: []string{
				"200 / | Pod-Header: Set-Cookie: sid=1 | Pod-Header: Set-Cookie: sid=1; SameSite=Lax; Secure; Path=/ | Pod-Header: Set-Cookie: sid2=secure",
				"200 / | Pod-Header: Set-Cookie: JSON=1; httponly; Path=/; samesite=lax", "200 /off | Pod-Header: Set-Cookie: sid=1",
			},
		},
		"redirects": {
			ingresses: []ingress{
				{notes: notes{"proxy-redirect-from": "http://pod:8080/", "proxy-redirect-to": "/app/"}, location: "proxy_redirect http://pod:8080/ /app/;"},
				{name: "tls", paths: []string{"/tls"}, notes: notes{"proxy-redirect-from": "http://$host/", "proxy-redirect-to": "https://$host/"}, location: "proxy_redirect http://$host/ https://$host/;"},
				{name: "regex", paths: []string{"/regex"}, notes: notes{"proxy-redirect-from": `~^http://[^/]+:\d+(/.*)`, "proxy-redirect-to": "https://app.test$1"}, location: `proxy_redirect ~^http://[^/]+:\d+(/.*) https://app.test$1;`},
			},
			requests: []string{
				"302 / | Pod-Status: 302 | Pod-Header: Location: http://pod:8080/login?a=b", "302 / | Pod-Status: 302 | Pod-Header: Location: http://other/",
				"200 / | Pod-Header: Refresh: 5; URL=http://pod:8080/a", "301 /tls | Pod-Status: 301 | Pod-Header: Location: http://app.test/a",
				"302 /regex | Pod-Status: 302 | Pod-Header: Location: http://10.0.0.1:80/a%20b?c",
			},
		},
	})
}
