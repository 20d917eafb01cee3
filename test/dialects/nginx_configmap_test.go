package dialects

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

func newConfiguredSite(t *testing.T) *site {
	s := newSite(t)
	s.options.Nginx.ConfigMap = objects.ConfigMap.Ref("edge", "nginx")
	return s
}

func configMap(data notes) string {
	text, _ := json.Marshal(data)
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: nginx, namespace: edge}, data: %s}\n", text)
}

func TestTheConfigMapSetsDefaults(t *testing.T) {
	s := newConfiguredSite(t)
	result := s.apply(s.service("web", 0), ingress("bare", nil, "bare / web"),
		ingress("own", notes{"proxy-read-timeout": "7", "proxy-body-size": "1k", "limit-rpm": "1", "limit-burst-multiplier": "0"}, "own / web"),
		configMap(notes{
			"proxy-read-timeout": "3600", "proxy-body-size": "4", "hsts-max-age": "60", "hsts-include-subdomains": "false", "hsts-preload": "true", "generate-request-id": "false",
			"enable-underscores-in-headers": "true", "limit-req-status-code": "429", "hide-headers": "Content-Type", "whitelist-source-range": "", "enable-modsecurity": "false",
		}))
	equal(t, "findings", fmt.Sprint(result.Findings), "[]")
	equal(t, "it is asked for", slices.Contains(result.Secrets, s.options.Nginx.ConfigMap), true)
	for i, want := range []time.Duration{time.Hour, 7 * time.Second} {
		equal(t, "the read timeout", result.Snapshot.Site.Hosts[i].Rules[0].Timeouts.Read, want)
	}
	equal(t, "a large body", s.send("POST bare/", strings.NewReader("12345")).status, 413)
	equal(t, "with the Ingress's own size", s.send("POST own/", strings.NewReader("12345")).status, 200)
	equal(t, "past a limit", s.get("own/").status, 429)
	a := s.get("https://bare/", "A_B: 1")
	equal(t, "headers", fmt.Sprint(a.header["Strict-Transport-Security"], a.header["Content-Type"], a.Header["A_b"], a.Header["X-Request-Id"]), "[max-age=60; preload] [] [1] []")
}

func TestTheConfigMapsGuards(t *testing.T) {
	s := newConfiguredSite(t)
	s.handlers["auth"] = authService
	routes := s.service("web", 0) + s.service("auth", 0) + ingress("bare", nil, "bare / web", "bare /health web") +
		ingress("own", notes{"enable-global-auth": "false", "allowlist-source-range": "198.51.100.0/24"}, "own / web")
	s.applyClean(routes, configMap(notes{
		"global-auth-url": "http://auth.default.svc/", "global-auth-signin": "https://login.example/?rd=x", "no-auth-locations": "/health",
		"whitelist-source-range": "192.0.2.0/24", "block-cidrs": "192.0.2.9, 198.51.100.9",
	}))
	const yes, from = " | Cookie: verdict=yes", " | X-Forwarded-For: "
	s.expect(map[string]string{
		"bare/ | " + inside + yes: "web /", "bare/ | " + inside: "302 https://login.example/?rd=x", "bare/health | " + inside: "web /health",
		"bare/" + yes + from + "198.51.100.1": "403", "bare/" + yes + from + "192.0.2.9": "403",
		"own/" + from + "198.51.100.1": "web /", "own/" + from + "198.51.100.9": "403", "own/ | " + inside: "403",
	})
	for word, manifest := range map[string]string{
		"does not exist": "", "data.global-auth-url": configMap(notes{"global-auth-url": "ftp://a"}), "data.whitelist-sources": configMap(notes{"whitelist-sources": "10.0.0.1"}),
		"data.block-cidrs": "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: nginx, namespace: edge}, data: {block-cidrs: [10.0.0.1]}}\n",
	} {
		s.apply(routes, manifest)
		s.found("ConfigMap edge/nginx", "every Ingress answers 503", word)
		s.expect(map[string]string{"bare/ | " + inside + yes: "503", "own/" + from + "198.51.100.1": "503"})
	}
	s.applyClean(routes, configMap(nil))
	s.expect(map[string]string{"bare/": "web /"})
}

func TestGlobalAuthNeedsTheConfigMap(t *testing.T) {
	s := newSite(t)
	s.apply(s.service("web", 0), ingress("on", notes{"enable-global-auth": "true"}, "on / web"), ingress("off", notes{"enable-global-auth": "off"}, "off / web"))
	s.found("Ingress default/on", "--nginx-configmap")
	s.expect(map[string]string{"on/": "503", "off/": "web /"})
}

// through sends a request from an address of loopback, after any PROXY header, and returns what the pod is told of its client.
func (s *site) through(from, proxyHeader string) string {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", s.plain)
	process.Check(s.t, err)
	defer conn.Close()
	_, _ = fmt.Fprint(conn, proxyHeader, "GET / HTTP/1.1\r\nHost: h\r\n"+inside+"\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "closed"
	}
	defer resp.Body.Close()
	var got seen
	_ = json.NewDecoder(resp.Body).Decode(&got)
	return got.Header.Get("X-Forwarded-Proto") + " " + got.Header.Get("X-Forwarded-For")
}

func TestTheConfigMapNamesProxies(t *testing.T) {
	s := newConfiguredSite(t)
	s.options.Clients.HTTP.Direct, _ = clientaddr.ParseDirect([]string{"none"})
	routes := s.service("web", 0) + ingress("web", notes{"upstream-hash-by": "$remote_addr"}, "h / web")
	s.applyClean(routes, configMap(notes{"use-forwarded-headers": "true", "compute-full-forwarded-for": "true", "proxy-real-ip-cidr": "127.0.0.2"}))
	equal(t, "from the proxy", s.through("127.0.0.2", ""), "http 192.0.2.7, 127.0.0.2")
	equal(t, "from another", s.through("127.0.0.3", ""), "http 127.0.0.3")

	s.apply(routes, configMap(notes{"use-forwarded-headers": "true", "proxy-real-ip-cidr": "0.0.0.0/0"}))
	s.found("data.use-forwarded-headers", "not believed")
	equal(t, "where all would be trusted", s.through("127.0.0.2", ""), "http 127.0.0.2")

	s.applyClean(routes, configMap(notes{"use-proxy-protocol": "true"}))
	equal(t, "with a PROXY header", s.through("127.0.0.2", "PROXY TCP4 198.51.100.1 192.0.2.1 1000 80\r\n"), "http 198.51.100.1")
	equal(t, "to port 443", s.through("127.0.0.2", "PROXY TCP4 198.51.100.1 192.0.2.1 1000 443\r\n"), "https 198.51.100.1")
	equal(t, "without one", s.through("127.0.0.2", ""), "closed")
}

func TestHashingOnForwardedForSpreadsClients(t *testing.T) {
	s, pods := newSite(t), map[string]bool{}
	s.applyClean(s.service("web", 0, 1, 2), ingress("web", notes{"upstream-hash-by": "$http_x_forwarded_for"}, "h / web"))
	s.client.Transport = &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("127.0.0.2")}}).DialContext}
	for i := range 30 {
		field := fmt.Sprint("X-Forwarded-For: 192.0.2.", i)
		pod := s.get("h/", field).Pod
		pods[pod] = true
		equal(t, field, s.get("h/", field).Pod, pod)
	}
	equal(t, "pods in use behind a proxy that is not trusted", len(pods), 3)
}

func TestConfigMapTableIsTrue(t *testing.T) {
	s := newConfiguredSite(t)
	for key, level := range documented(t, "ingress-nginx ConfigMap") {
		data := notes{key: "(\r\nInjected: 1"}
		if strings.HasPrefix(key, "global-auth-") {
			data = notes{"global-auth-url": "http://web.default.svc", "global-auth-signin": "https://a.example"}.with(data)
		}
		if !strings.HasSuffix(key, "-locations") { // any text is a list of paths
			s.apply(s.service("web", 0), ingress("web", nil, "h / web"), configMap(data))
			s.checkLevel("data."+key, level)
			equal(t, "a finding at "+key, slices.ContainsFunc(s.findings, func(f finding.Finding) bool { return f.Field == "data."+key }), true)
		}
	}
}

func TestWhatAConfigMapWouldLose(t *testing.T) {
	var got []string
	for _, k := range nginx.ConfigKeys(&corev1.ConfigMap{Data: notes{
		"global-auth-url": "http://a", "hsts": "false", "use-gzip": "false", "block-referers": "~a", "http-redirect-code": "308", "zipkin-host": "a",
	}}) {
		got = append(got, fmt.Sprint(k.Key, " ", k.Level, " ", k.Guard))
	}
	equal(t, "keys", strings.Join(got, ", "), "block-referers not supported: 503 true, global-auth-url different true, hsts supported false, zipkin-host no effect false")
}
