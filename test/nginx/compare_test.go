//go:build lab

package nginx

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

// A comparison is one site, and the requests on which the two proxies must agree.
type comparison struct {
	ingresses []ingress
	// requests are "STATUS [METHOD ][https://]/path | Name: value | …", where STATUS is what
	// nginx must answer. The field From has the client's address, in 127.0.0.0/8. A pod
	// answers with the status in Pod-Status, and with the header line in each Pod-Header.
	requests []string
	// also names those of the headers in ignored that count here.
	also []string
	// tls lists the host under spec.tls.
	tls bool
	// flags and manifests are for Limpet, and http goes in nginx's block of that name.
	flags           []string
	manifests, http string
	// files are written to the directory for which directives can write {dir}.
	files map[string]string
}

// ignored are the headers that differ by nature, or that only some cases are about.
var ignored = []string{
	"Date", "Server", "Expires", "Connection", "Content-Length", "Limpet-Error", keyHeader,
	"X-Request-Id", "X-Forwarded-Scheme", "X-Scheme", "X-Original-Forwarded-Host", "Strict-Transport-Security",
}

// An outcome is what came of a request.
type outcome struct {
	Status int
	Header http.Header
	Body   string // unless a pod or an error page gave it
	Pod    *received
}

// received is what a pod got.
type received struct {
	Service, Method, Host, URI string
	Header                     http.Header
}

const podsPerService = 8

func compare(t *testing.T, cases map[string]comparison) {
	for name, c := range cases {
		t.Run(name, c.run)
	}
}

func (c comparison) run(t *testing.T) {
	nginx, limpet := c.start(t)
	podOfKey, keyOfPod := map[string]string{}, map[string]string{}
	for _, text := range c.requests {
		status, request, _ := strings.Cut(text, " ")
		want, key, _ := c.send(t, nginx, request)
		got, _, pod := c.send(t, limpet, request)
		if strconv.Itoa(want.Status) != status {
			t.Errorf("%s: nginx answers %d", text, want.Status)
		}
		if diff := gocmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-nginx +Limpet):\n%s", text, diff)
		}
		if key == "" {
			continue
		}
		podOfKey[key], keyOfPod[pod] = cmp.Or(podOfKey[key], pod), cmp.Or(keyOfPod[pod], key)
		if podOfKey[key] != pod || keyOfPod[pod] != key {
			t.Errorf("%s has the key %q in nginx, and reached %s; the earlier keys have %v", text, key, pod, podOfKey)
		}
	}
}

// A front is a proxy's two addresses.
type front struct{ plain, secure string }

func (c comparison) start(t *testing.T) (nginx, limpet front) {
	dir, pair, ports := t.TempDir(), certs.NewCA(t).Issue(host), map[string][]int{}
	write := func(name, content string) string {
		process.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	manifests := pair.Secret("site", nil)
	for _, in := range c.ingresses {
		for range podsPerService {
			pod := httptest.NewServer(podOf(in.service()))
			t.Cleanup(pod.Close)
			ports[in.service()] = append(ports[in.service()], pod.Listener.Addr().(*net.TCPAddr).Port)
		}
		manifests += in.manifest(c.tls, ports[in.service()])
	}
	for name, content := range c.files {
		write(name, content)
	}
	write("site.crt", pair.CertPEM)
	write("site.key", pair.KeyPEM)

	nginx = freeFront(t)
	process.Start(t, "nginx-debian", "-p", dir, "-c", write("nginx.conf", c.config(dir, nginx, ports))).WaitForPort(nginx.secure)
	p := process.Start(t, process.Limpet(t), append([]string{
		"serve", "-f", write("site.yaml", manifests+"\n---\n"+c.manifests), "--state-dir", dir,
		"--http", "127.0.0.1:0", "--https", "127.0.0.1:0", "--admin", "off", "--control", "off",
	}, c.flags...)...)
	return nginx, front{p.Listening("http"), p.Listening("https")}
}

// freeFront finds ports for nginx, which takes no port 0, at an address that no other test uses.
func freeFront(t *testing.T) (f front) {
	for _, addr := range []*string{&f.plain, &f.secure} {
		l, err := net.Listen("tcp", "127.0.80.1:0")
		process.Check(t, err)
		defer l.Close()
		*addr = l.Addr().String()
	}
	return f
}

func podOf(service string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		got, _ := json.Marshal(received{service, r.Method, r.Host, r.RequestURI, r.Header})
		w.Header().Set("Pod-Got", string(got))
		w.Header().Set("Pod-Address", r.Context().Value(http.LocalAddrContextKey).(net.Addr).String())
		for _, line := range r.Header.Values("Pod-Header") {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Add(name, value)
		}
		status, _ := strconv.Atoi(r.Header.Get("Pod-Status"))
		w.WriteHeader(cmp.Or(status, http.StatusOK))
	}
}

// send writes the request itself, so that no client cleans its path.
func (c comparison) send(t *testing.T, to front, request string) (o outcome, key, pod string) {
	fields := strings.Split(request, " | ")
	words := strings.Fields(fields[0])
	path, secure := strings.CutPrefix(words[len(words)-1], "https://")
	method, authority, head, dialer := cmp.Or(cmp.Or(words[:len(words)-1]...), http.MethodGet), host, "", net.Dialer{}
	for _, field := range fields[1:] {
		switch name, value, _ := strings.Cut(field, ": "); name {
		case "From":
			dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(value)}
		case "Host":
			authority = value
		default:
			head += field + "\r\n"
		}
	}
	conn, err := dialer.Dial("tcp", map[bool]string{false: to.plain, true: to.secure}[secure])
	process.Check(t, err)
	defer conn.Close()
	if secure {
		conn = tls.Client(conn, &tls.Config{ServerName: host, InsecureSkipVerify: true})
	}
	_, err = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", method, path, authority, head)
	process.Check(t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
	process.Check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	process.Check(t, err)

	o, pod = outcome{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}, resp.Header.Get("Pod-Address")
	if got := resp.Header.Get("Pod-Got"); got != "" {
		process.Check(t, json.Unmarshal([]byte(got), &o.Pod))
		key = o.Pod.Header.Get(keyHeader)
		c.drop(o.Pod.Header, ignored...)
	} else if o.Body == "" || strings.Contains(o.Body, "<center>nginx") || resp.Header.Get("Limpet-Error") != "" {
		o.Body = "" // each proxy has its own error pages
		c.drop(o.Header, "Content-Type", "Cache-Control")
	}
	c.drop(o.Header, append([]string{"Pod-Got", "Pod-Address"}, ignored...)...)
	return o, key, pod
}

func (c comparison) drop(h http.Header, names ...string) {
	for _, name := range names {
		if !slices.ContainsFunc(c.also, func(other string) bool { return strings.EqualFold(name, other) }) {
			h.Del(name)
		}
	}
}
