//go:build linux

package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

const (
	siteHost = "app.example.com"
	podCount = 3
)

// httpPods are the addresses of the backends, which listen on port 8080.
type httpPods []netip.Addr

// startHTTPPods starts backends that check stickiness themselves, so that the load
// generator need not read responses: a request meant for another pod gets 409.
func startHTTPPods(b *rig.B) httpPods {
	pods := newPodIPs(podCount)
	server := process.StartCmd(b, nginxCommand(b, "http {\n"+nginxBasics+"sendfile on;\n"+forEachPod(pods, `
server {
  listen {ip}:8080 backlog=4096;
  add_header `+echo.Header+` {name};
  location = /first { return 200 "{name}\n"; }
  location = /large { if ($http_x_expect != {name}) { return 409; } alias `+b.File("large", strings.Repeat("x", 1<<20))+`; }
  location / { if ($http_x_expect != {name}) { return 409; } return 200 "{name}\n"; }
}`)+"}"))
	server.WaitForPort(pods[podCount-1].String() + ":8080")
	return pods
}

// An httpSite is what each proxy is configured to serve.
type httpSite struct {
	tls, rsa                      bool     // the certificate is ECDSA unless rsa is set
	keyed                         *httpKey // how requests name their sessions; nil for the proxy's cookie
	large, events, upgrades, grpc bool     // the kind of traffic, for peers that need to be told
	sockets                       int      // idle WebSockets to make room for
	threads                       int      // if set, in place of one for the proxy's one core

	store       []string // Limpet's flags for a Valkey that it shares
	replication *haproxyReplica

	pods             httpPods
	addr             string
	certificate, key []byte
}

func (s httpSite) over(pods httpPods) httpSite {
	s.pods = pods
	return s
}

func (s httpSite) url(path string) string {
	return choose(s.tls, "https://", "http://") + s.addr + path
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func newCertificate(b *rig.B, withRSA bool) (certificate, key []byte) {
	var private crypto.Signer
	var err error
	if withRSA {
		private, err = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		private, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	b.Check(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{siteHost, "localhost"}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	b.Check(err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	b.Check(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

type httpProxy struct {
	name  string
	start func(*rig.B, httpSite) *rig.Proxy
}

// An httpFront is a running proxy with live sessions.
type httpFront struct {
	*rig.Proxy
	httpSite
	sessions []httpSession
}

type httpSession struct {
	field string // a header line, which names the session unless the body does
	body  string
	pod   string
}

func (s httpSession) request(path string) string {
	head := fmt.Sprintf("%s %s HTTP/1.1\r\nHost: %s\r\n%s\r\nX-Expect: %s\r\n", s.method(), path, siteHost, s.field, s.pod)
	if s.body != "" {
		head += fmt.Sprintf("Content-Length: %d\r\n", len(s.body))
	}
	return head + "\r\n" + s.body
}

func (s httpSession) method() string { return choose(s.body == "", http.MethodGet, http.MethodPost) }

// listen starts the proxy at an address of its own.
func (p httpProxy) listen(b *rig.B, site httpSite) *httpFront {
	site.addr = freeAddr()
	site.certificate, site.key = newCertificate(b, site.rsa)
	f := &httpFront{Proxy: p.start(b, site), httpSite: site}
	f.WaitForPort(site.addr)
	return f
}

func (s httpSite) clientTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.certificate)
	return &tls.Config{RootCAs: roots, ServerName: siteHost, MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519}}
}

// open starts the proxy and begins sessions through it.
func (p httpProxy) open(b *rig.B, site httpSite, sessions int) *httpFront {
	f := p.listen(b, site)
	f.sessions = make([]httpSession, sessions)

	const workers = 64
	transport := &http.Transport{MaxIdleConnsPerHost: workers, TLSClientConfig: f.clientTLS()}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: time.Minute}
	process.Eventually(b, "the route", func() bool { return f.begin(client, 0) == nil })
	var group errgroup.Group
	for worker := range workers {
		begin := func(i int) error { return f.begin(client, i) }
		if f.keyed != nil {
			c := f.keep(b, worker)
			defer c.Close()
			begin = func(i int) error { return f.beginKeyed(c, i) }
		}
		group.Go(func() (err error) {
			for i := worker; i < sessions && err == nil; i += workers {
				err = begin(i)
			}
			return err
		})
	}
	b.Check(group.Wait())
	if seen := f.onePerPod(); sessions >= cookieSessions && len(seen) != podCount {
		b.Fatalf("%d sessions reached only %d pods", sessions, len(seen))
	}
	return f
}

// beginKeyed is a quicker begin, for the rows with many sessions.
func (f *httpFront) beginKeyed(c *httpConn, i int) error {
	f.sessions[i] = f.keyed.session(sessionName(i))
	pod, err := c.ask([]byte(f.sessions[i].request("/first")))
	f.sessions[i].pod = string(pod)
	return err
}

func (f *httpFront) begin(client *http.Client, i int) error {
	var s httpSession
	if f.keyed != nil {
		s = f.keyed.session(sessionName(i))
	}
	req, err := http.NewRequest(s.method(), f.url("/first"), strings.NewReader(s.body))
	if err != nil {
		return err
	}
	req.Host = siteHost
	if name, value, ok := strings.Cut(s.field, ": "); ok {
		req.Header.Set(name, value)
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	s.pod = resp.Header.Get(echo.Header)
	f.sessions[i] = s
	switch cookies := resp.Cookies(); {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("a session's first request got %s", resp.Status)
	case f.keyed != nil:
	case len(cookies) == 1:
		f.sessions[i].field = "Cookie: " + cookies[0].Name + "=" + cookies[0].Value
	default:
		return fmt.Errorf("a session's first request got %d cookies", len(cookies))
	}
	return nil
}

func (f *httpFront) onePerPod() map[string]httpSession {
	byPod := map[string]httpSession{}
	for _, s := range f.sessions {
		byPod[s.pod] = s
	}
	return byPod
}
