//go:build lab

package nginx

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"limpet.dev/limpet/test/tools"
)

const host = "app.test"

// notes are annotations, without ingress-nginx's prefix.
type notes map[string]string

// An ingress has paths of the one host, and a Service of its own name.
type ingress struct {
	name string // web by default
	// paths are "PATH" or "PATH TYPE". The default is "/", and the default type is Prefix.
	paths []string
	notes notes
	// location and server are what the controller would write for the annotations that
	// this file does not know. It knows snippets, use-regex, rewrite-target,
	// upstream-vhost, upstream-hash-by, allowlist-source-range and satisfy.
	location, server string
	// after is as location, for what the controller writes after the snippet.
	after string
}

func (in ingress) service() string { return cmp.Or(in.name, "web") }

func (in ingress) eachPath(yield func(path, pathType string) bool) {
	for _, text := range append(slices.Clone(in.paths), "/")[:max(len(in.paths), 1)] {
		if f := append(strings.Fields(text), "Prefix"); !yield(f[0], f[1]) {
			return
		}
	}
}

func (in ingress) hasRegex() bool {
	return in.notes["use-regex"] == "true" || in.notes["rewrite-target"] != ""
}

// manifest returns the Ingress and its Service. Each key gets a pod of its own.
func (in ingress) manifest(secure bool, ports []int) string {
	annotations := notes{}
	for name, value := range in.notes {
		annotations["nginx.ingress.kubernetes.io/"+name] = value
	}
	encoded, _ := json.Marshal(annotations)
	ofService := ""
	if in.notes["upstream-hash-by"] != "" {
		ofService = `limpet.dev/max-sessions: "1"`
	}
	text := fmt.Sprintf(`
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, annotations: {%[4]s}}, spec: {ports: [{name: http, port: 80}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %[1]s, annotations: %[2]s}
spec:
  ingressClassName: nginx
  rules:
  - host: %[3]s
    http:
      paths:
`, in.service(), encoded, host, ofService)
	for path, pathType := range in.eachPath {
		text += fmt.Sprintf("      - {path: %q, pathType: %s, backend: {service: {name: %s, port: {number: 80}}}}\n", path, pathType, in.service())
	}
	if secure {
		text += "  tls: [{hosts: [" + host + "], secretName: site}]\n"
	}
	for i, port := range ports {
		text += fmt.Sprintf(`---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s-%[2]d, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, ports: [{name: http, port: %[3]d}], endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s-%[2]d}}]}
`, in.service(), i, port)
	}
	return text
}

// keyHeader carries the value of upstream-hash-by from nginx to the test.
const keyHeader = "Hash-Key"

// block returns the inside of a location, in the order of the controller's template.
func (in ingress) block(path string, port int) string {
	var lines []string
	add := func(format, value string) {
		if value != "" {
			lines = append(lines, fmt.Sprintf(format, value))
		}
	}
	add(`set $namespace default; set $ingress_name %[1]s; set $service_name %[1]s; set $service_port 80;
		set $pass_access_scheme $scheme; set $best_http_host $http_host;`, in.service())
	add("allow %s; deny all;", strings.ReplaceAll(in.notes["allowlist-source-range"], ",", "; allow "))
	add("%s", in.location)
	add(`proxy_set_header Host %s;
		proxy_set_header Upgrade $http_upgrade;
		proxy_set_header X-Request-ID $req_id;
		proxy_set_header X-Real-IP $remote_addr;
		proxy_set_header X-Forwarded-For $remote_addr;
		proxy_set_header X-Forwarded-Host $best_http_host;
		proxy_set_header X-Forwarded-Port $pass_port;
		proxy_set_header X-Forwarded-Proto $pass_access_scheme;
		proxy_set_header X-Forwarded-Scheme $pass_access_scheme;
		proxy_set_header X-Scheme $pass_access_scheme;
		proxy_set_header X-Original-Forwarded-For $http_x_forwarded_for;
		proxy_set_header X-Original-Forwarded-Host $http_x_forwarded_host;
		proxy_set_header Proxy "";`, cmp.Or(in.notes["upstream-vhost"], "$best_http_host"))
	add("%s", in.notes["configuration-snippet"])
	add("%s", in.after)
	add("satisfy %s;", in.notes["satisfy"])
	add("proxy_set_header "+keyHeader+` "%s";`, in.notes["upstream-hash-by"])
	if target := in.notes["rewrite-target"]; target != "" && target != path {
		lines = append(lines, fmt.Sprintf("rewrite %q %s break;", "(?i)"+path, target))
	}
	return strings.Join(append(lines, fmt.Sprintf("proxy_pass http://127.0.0.1:%d;", port)), "\n")
}

// locations returns those of all Ingresses, the longest path first.
func (c comparison) locations(ports map[string][]int) string {
	type location struct{ path, text string }
	var all []location
	regex, hasRoot := slices.ContainsFunc(c.ingresses, ingress.hasRegex), false
	for _, in := range c.ingresses {
		for path, pathType := range in.eachPath {
			add := func(modifier, match string) {
				all = append(all, location{path, fmt.Sprintf("location %s %q {\n%s\n}\n", modifier, match, in.block(path, ports[in.service()][0]))})
			}
			hasRoot = hasRoot || path == "/"
			switch {
			case regex:
				add("~*", "^"+path)
			case pathType == "Exact":
				add("=", path)
			case pathType == "Prefix" && path != "/":
				add("", strings.TrimSuffix(path, "/")+"/")
				add("=", path)
			default:
				add("", path)
			}
		}
	}
	if !hasRoot {
		all = append(all, location{"", "location " + map[bool]string{false: "/", true: "~* ^/"}[regex] + " { return 404; }\n"})
	}
	slices.SortStableFunc(all, func(a, b location) int { return len(b.path) - len(a.path) })
	text := ""
	for _, l := range all {
		text += l.text
	}
	return text
}

func (c comparison) config(dir string, at front, ports map[string][]int) string {
	var snippet, server string
	for _, in := range c.ingresses {
		snippet, server = cmp.Or(snippet, in.notes["server-snippet"]), server+in.server+"\n"
	}
	return strings.ReplaceAll(fmt.Sprintf(`
load_module %s;
daemon off; master_process off; pid {dir}/pid; error_log stderr notice;
events {}
http {
	access_log off;
	client_body_temp_path {dir}/body; proxy_temp_path {dir}/proxy; fastcgi_temp_path {dir}/fastcgi; uwsgi_temp_path {dir}/uwsgi; scgi_temp_path {dir}/scgi;
	default_type text/html; port_in_redirect off; proxy_http_version 1.1; proxy_redirect off;
	types { text/plain txt; application/json json; }
	more_clear_headers Server;
	map $http_x_request_id $req_id { default $http_x_request_id; "" $request_id; }
	map $scheme $pass_port { http 80; https 443; }
	%s
	server {
		listen %s; listen %s ssl; server_name %s;
		ssl_certificate {dir}/site.crt; ssl_certificate_key {dir}/site.key;
		%s
		%s
		%s
	}
}`, filepath.Join(tools.Cache(), "bin", "ngx_http_headers_more_filter_module.so"), c.http, at.plain, at.secure, host, server, snippet, c.locations(ports)), "{dir}", dir)
}
