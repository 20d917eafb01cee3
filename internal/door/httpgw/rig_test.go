package httpgw_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits for what must happen.
const patience = 30 * time.Second

// A rig is a door with one rule, for every host, to one pool.
type rig struct {
	t     *testing.T
	door  *httpgw.Door
	pools pools
	opts  httpgw.Options
	snap  snapshot.Snapshot
	rule  *snapshot.Rule
	// wrap, if set, hides from the door that its connections are TCP sockets.
	wrap          bool
	decoderMemory int64
	keys          *cookie.Keys
	http, https   string
}

type pools map[string]*affinity.Pool

func (p pools) Pool(name string) *affinity.Pool { return p[name] }

func ruleFor(pool string) *snapshot.Rule {
	return &snapshot.Rule{
		Match:    snapshot.Match{Path: "/"},
		Backends: []snapshot.Backend{{Target: snapshot.Target{Pool: pool, DrainTimeout: time.Hour}, Weight: 1}},
	}
}

func speaking(protocol snapshot.BackendProtocol) func(*rig) {
	return func(r *rig) { r.rule.Backends[0].Protocol = protocol }
}

func start(t *testing.T, pod net.Addr, edits ...func(*rig)) *rig {
	t.Helper()
	r := &rig{t: t, rule: ruleFor("web"), pools: pools{"web": affinity.NewPool("web", affinity.Options{})}}
	r.snap.Site.Hosts = []snapshot.Host{{Rules: []*snapshot.Rule{r.rule}}}
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", pod)})
	for _, edit := range edits {
		edit(r)
	}
	r.opts.Rules = rules.New(rules.Options{Pools: r.pools, Trusted: r.opts.Trusted, Metrics: r.opts.Metrics, DecoderMemory: r.decoderMemory, Cookies: r.keys})
	r.door = httpgw.New(r.opts)
	r.apply()
	r.http, r.https = r.serve(false), r.serve(true)
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.door.Shutdown(now)
	})
	return r
}

func (r *rig) apply() {
	r.t.Helper()
	next := r.snap
	if findings := r.door.Apply(&next); len(findings) > 0 {
		r.t.Fatal(findings)
	}
}

func (r *rig) serve(tls bool) string {
	l := listen(r.t)
	if r.wrap {
		l = opaqueListener{l}
	}
	go func() { _ = r.door.Serve(l, tls) }()
	return l.Addr().String()
}

type opaqueListener struct{ net.Listener }

func (l opaqueListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return struct{ *net.TCPConn }{conn.(*net.TCPConn)}, nil
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func podAt(name string, addr net.Addr) affinity.Pod {
	at := clientaddr.AddrOf(addr)
	return affinity.Pod{Name: "default/" + name, State: affinity.Ready,
		Endpoints: []affinity.Endpoint{{Addr: at.Addr(), Ports: []affinity.Port{{Number: at.Port()}}}}}
}

// servePod starts a pod that speaks only that protocol.
func servePod(t *testing.T, protocol snapshot.BackendProtocol, h http.HandlerFunc) net.Addr {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(protocol == snapshot.HTTP1 || protocol == snapshot.HTTP1TLS)
	s.Config.Protocols.SetUnencryptedHTTP2(protocol == snapshot.H2C)
	s.Config.Protocols.SetHTTP2(protocol == snapshot.H2TLS)
	if s.EnableHTTP2 = protocol == snapshot.H2TLS; s.EnableHTTP2 || protocol == snapshot.HTTP1TLS {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s.Listener.Addr()
}

// A route is one way through the door.
type route struct {
	*rig
	client *http.Client
	url    string
}

func (r *rig) route(front string) route {
	tr := &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, Protocols: new(http.Protocols),
		DisableCompression: true, ExpectContinueTimeout: patience,
	}
	tr.Protocols.SetHTTP1(front != "h2" && front != "h2c")
	tr.Protocols.SetHTTP2(front == "h2")
	tr.Protocols.SetUnencryptedHTTP2(front == "h2c")
	r.t.Cleanup(tr.CloseIdleConnections)
	url := "http://" + r.http
	if front == "h2" || front == "tls" {
		url = "https://" + r.https
	}
	return route{r, &http.Client{Transport: tr, Timeout: patience}, url}
}

// everyRoute runs a test for each protocol of clients with each of pods.
func everyRoute(t *testing.T, test func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route)) {
	for _, front := range []string{"http1", "portable", "tls", "h2c", "h2"} {
		for back, protocol := range map[string]snapshot.BackendProtocol{
			"http1": snapshot.HTTP1, "tls": snapshot.HTTP1TLS, "h2c": snapshot.H2C, "h2": snapshot.H2TLS,
		} {
			t.Run(front+"-"+back, func(t *testing.T) {
				test(t, func(h http.HandlerFunc, edits ...func(*rig)) route {
					edits = append(edits, speaking(protocol), func(r *rig) { r.wrap = front == "portable" })
					return start(t, servePod(t, protocol, h), edits...).route(front)
				})
			})
		}
	}
}

func (r route) request(method, path string, body io.Reader) *http.Request {
	req, err := http.NewRequest(method, r.url+path, body)
	process.Check(r.t, err)
	return req
}

func (r route) do(req *http.Request) *http.Response {
	r.t.Helper()
	resp, err := r.client.Do(req)
	process.Check(r.t, err)
	r.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func (r route) get(path string) *http.Response {
	r.t.Helper()
	return r.do(r.request(http.MethodGet, path, nil))
}

// A line is a raw connection, of a client or of a pod.
type line struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func newLine(t *testing.T, conn net.Conn) *line {
	t.Cleanup(func() { _ = conn.Close() })
	process.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return &line{t, conn, bufio.NewReader(conn)}
}

func dial(t *testing.T, addr string) *line {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	process.Check(t, err)
	return newLine(t, conn)
}

// accept plays the pod.
func accept(t *testing.T, l net.Listener) *line {
	t.Helper()
	process.Check(t, l.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	conn, err := l.Accept()
	process.Check(t, err)
	return newLine(t, conn)
}

// send writes text, with | for CRLF.
func (l *line) send(text string) *line {
	l.t.Helper()
	_, err := io.WriteString(l, strings.ReplaceAll(text, "|", "\r\n"))
	process.Check(l.t, err)
	return l
}

// until reads up to the end of a text, and returns all of it with | for CRLF.
func (l *line) until(end string) string {
	l.t.Helper()
	var got string
	for !strings.HasSuffix(got, end) {
		c, err := l.in.ReadByte()
		if err != nil {
			l.t.Fatalf("%v before %q, after %q", err, end, got)
		}
		got = strings.Replace(got+string(c), "\r\n", "|", 1)
	}
	return got
}

func (l *line) head() string { l.t.Helper(); return l.until("||") }

func (l *line) response() *http.Response {
	l.t.Helper()
	resp, err := http.ReadResponse(l.in, nil)
	process.Check(l.t, err)
	return resp
}

// rest reads until the other side closes, and returns how it did.
func (l *line) rest() (string, error) {
	l.t.Helper()
	rest, err := io.ReadAll(l.in)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.t.Fatalf("the connection stays open after %.200q", rest)
	}
	return strings.ReplaceAll(string(rest), "\r\n", "|"), err
}

func (l *line) wantClosed() {
	l.t.Helper()
	if rest, _ := l.rest(); rest != "" {
		l.t.Fatalf("got %.200q, want a closed connection", rest)
	}
}

const (
	getRoot = "GET / HTTP/1.1|Host: a||"
	okHello = "HTTP/1.1 200 OK|Content-Length: 5||hello"
)

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "hello") }

// want checks a response's status and, unless body is "*", its body.
func want(t *testing.T, resp *http.Response, status int, body string) {
	t.Helper()
	got, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || body != "*" && string(got) != body {
		t.Fatalf("got %d %.200q (%v), want %d %.200q", resp.StatusCode, got, err, status, body)
	}
}

func await[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}
