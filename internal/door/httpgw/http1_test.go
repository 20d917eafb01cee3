package httpgw_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestBadRequestsReachNoPod(t *testing.T) {
	const post = "POST / HTTP/1.1|Host: a|"
	const chunked = post + "Transfer-Encoding: chunked||"
	pod := listen(t)
	r := start(t, pod.Addr())
	for name, c := range map[string]struct {
		request string
		status  int
	}{
		"both lengths":         {post + "Content-Length: 5|Transfer-Encoding: chunked||0||", 400},
		"conflicting lengths":  {post + "Content-Length: 0|Content-Length: 5||hello", 400},
		"list of lengths":      {post + "Content-Length: 5, 5||hello", 400},
		"signed length":        {post + "Content-Length: +5||hello", 400},
		"empty length":         {post + "Content-Length:||", 400},
		"huge length":          {post + "Content-Length: 18446744073709551621||hello", 400},
		"other coding":         {post + "Transfer-Encoding: gzip, chunked||0||", 400},
		"chunked twice":        {post + "Transfer-Encoding: chunked|Transfer-Encoding: chunked||0||", 400},
		"Kelvin sign":          {post + "Transfer-Encoding: chun\u212aed||0||", 400},
		"chunks in HTTP/1.0":   {"POST / HTTP/1.0|Transfer-Encoding: chunked||0||", 400},
		"space before colon":   {post + "Content-Length : 5||hello", 400},
		"folded":               {post + "X: a| b||", 400},
		"folded first":         {"GET / HTTP/1.1| Host: a||", 400},
		"bare LF":              {"GET / HTTP/1.1\nHost: a\n\n", 400},
		"bare CR":              {post + "X: a\rContent-Length: 5||", 400},
		"NUL":                  {post + "X: a\x00||", 400},
		"no name":              {post + ": a||", 400},
		"no host":              {"GET / HTTP/1.1||", 400},
		"two hosts":            {post + "Host: b||", 400},
		"user in host":         {"GET http://a@b/ HTTP/1.1|Host: a||", 400},
		"space in target":      {"GET /a b HTTP/1.1|Host: a||", 400},
		"relative target":      {"GET a HTTP/1.1|Host: a||", 400},
		"fragment":             {"GET /a#/../b HTTP/1.1|Host: a||", 400},
		"chunk size not hex":   {chunked + "zz|hello|0||", 400},
		"chunk size with 0x":   {chunked + "0x5|hello|0||", 400},
		"chunk size overflows": {chunked + "10000000000000005|hello|0||", 400},
		"chunk too long":       {chunked + "3|hello|0||", 400},
		"chunk line with LF":   {chunked + "5;\nx|hello|0||", 400},
		"bad second chunk":     {chunked + "5|hello|-1||", 400},
		"bad chunk far in":     {chunked + strings.Repeat("5|hello|", 2000) + "zz||", 400},
		"folded trailer":       {chunked + "0|X: a| b||", 400},
		"TLS":                  {"\x16\x03\x01", 400},
		"CONNECT":              {"CONNECT a:80 HTTP/1.1|Host: a||", 405},
		"expectation":          {post + "Expect: more||", 417},
		"large head":           {post + "X: " + strings.Repeat("x", 64<<10) + "||", 431},
		"many fields":          {post + strings.Repeat("X: x|", 256) + "|", 431},
		"version":              {"GET / HTTP/3.0|Host: a||", 505},
	} {
		t.Run(name, func(t *testing.T) {
			client := dial(t, r.http).send(c.request + getRoot)
			resp := client.response()
			if want(t, resp, c.status, "*"); !resp.Close {
				t.Error("the answer does not say Connection: close")
			}
			client.wantClosed()
		})
	}
	dial(t, r.http).send("GET /first HTTP/1.1|Host: a||")
	if head := accept(t, pod).head(); !strings.HasPrefix(head, "GET /first ") {
		t.Errorf("the pod got %q", head)
	}
}

func TestLateBadChunkAbortsThePod(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http).send("POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||5;x=y|hello|")
	pod := accept(t, l)
	pod.until("||5|hello|")
	client.send("zz|0||" + getRoot)
	want(t, client.response(), 400, "*")
	client.wantClosed()
	pod.wantClosed()
}

func TestHopByHopDoesNotCross(t *testing.T) {
	const hops = "Connection: keep-alive, X-Secret|x-secret: 1|Keep-Alive: timeout=9|Proxy-Connection: x|Proxy-Authorization: x|" +
		"Proxy-Authenticate: x|TE: gzip|Upgrade: x|HTTP2-Settings: x|Connection: Content-Length, Host|Kept: 1|"
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http).send("POST / HTTP/1.1|Host: a|" + hops +
		"Transfer-Encoding: chunked||0|X-Forwarded-For: 1.2.3.4|Content-Length: 9|Host: b|Sum: 1||")
	pod := accept(t, l)
	var kept []string
	for field := range strings.SplitSeq(pod.until("0|Sum: 1||"), "|") {
		if !strings.HasPrefix(field, "X-") || strings.Contains(field, "1.2.3.4") {
			kept = append(kept, field)
		}
	}
	if got := strings.Join(kept, "|"); got != "POST / HTTP/1.1|Host: a|Kept: 1|Transfer-Encoding: chunked||0|Sum: 1||" {
		t.Errorf("the pod got %q", got)
	}
	pod.send("HTTP/1.1 200 Fine|" + hops + "Content-Length: 0||")
	if got := client.head(); got != "HTTP/1.1 200 Fine|Kept: 1|Content-Length: 0||" {
		t.Errorf("the client got %q", got)
	}
}

func TestBadResponsesGet502(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http)
	for _, response := range []string{
		"SSH-2.0-OpenSSH||",
		"HTTP/1.1 20 OK||",
		"HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||ab",
		"HTTP/1.1 200 OK|Content-Length: 5|Transfer-Encoding: chunked||0||",
		"HTTP/1.1 200 OK|X: a| b||",
		"HTTP/1.1 101 Switching Protocols|Connection: upgrade|Upgrade: websocket||",
		"HTTP/1.1 200 OK|X: " + strings.Repeat("x", 64<<10),
		strings.Repeat("HTTP/1.1 100 Continue||", 17),
	} {
		client.send(getRoot)
		pod := accept(t, l)
		pod.head()
		pod.send(response)
		want(t, client.response(), 502, "*")
		pod.wantClosed()
	}
}

func TestPipeliningAndHalfClose(t *testing.T) {
	pod := servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, r.Host+r.URL.Path+string(body))
	})
	for _, portable := range []bool{false, true} {
		client := dial(t, start(t, pod, func(r *rig) { r.wrap = portable }).http)
		const rounds = 50
		client.send(strings.Repeat("GET /1 HTTP/1.1|Host: a||"+
			"POST /2 HTTP/1.1|Host: a|Content-Length: 1|Content-Length: 1||x|"+
			"POST /%zz HTTP/1.1|Host: a|Content-Length: 0||"+
			"POST HTTP://b?q HTTP/1.1|Host: a|Transfer-Encoding: Chunked||1|y|0||", rounds))
		for range rounds {
			want(t, client.response(), 200, "a/1")
			want(t, client.response(), 200, "a/2x")
			want(t, client.response(), 400, "*")
			want(t, client.response(), 200, "b/y")
		}
		process.Check(t, client.send(getRoot).Conn.(*net.TCPConn).CloseWrite())
		want(t, client.response(), 200, "a/")
		client.wantClosed()
	}
}

func TestRequestByteByByte(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http)
	for _, c := range []byte("\r\nPUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n") {
		client.send(string(c))
	}
	pod := accept(t, l)
	pod.until("||1|x|0|A: b||")
	for _, c := range "HTTP/1.0 200 OK\nContent-Length: 5\n\nhello" {
		pod.send(string(c))
	}
	want(t, client.response(), 200, "hello")
}

func TestHTTP10(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http).send("GET / HTTP/1.0|Connection: Keep-Alive||")
	pod := accept(t, l)
	pod.head()
	pod.send("HTTP/1.1 103 Early Hints||" + okHello)
	if got := client.until("hello"); got != "HTTP/1.1 200 OK|Content-Length: 5|Connection: keep-alive||hello" {
		t.Errorf("got %q", got)
	}
	client.send("GET / HTTP/1.0|Connection: Keep-Alive||")
	pod.head()
	pod.send("HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|0||")
	if got, err := client.rest(); got != "HTTP/1.1 200 OK|Connection: close||hi" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}

	client = dial(t, start(t, l.Addr()).http).send("GET / HTTP/1.0||")
	pod = accept(t, l)
	pod.head()
	pod.send("HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|")
	client.until("hi")
	process.Check(t, pod.Close())
	if _, err := client.rest(); err == nil {
		t.Error("a cut body ends like a whole one")
	}
}

func TestBodyUntilCloseKeepsTheClient(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http)
	for range 2 {
		client.send(getRoot)
		pod := accept(t, l)
		pod.head()
		process.Check(t, pod.send("HTTP/1.0 200 OK||hello").Close())
		want(t, client.response(), 200, "hello")
	}
}

func TestEarlyResponse(t *testing.T) {
	const upload = "POST / HTTP/1.1|Host: a|Content-Length: 4||ab"
	l := listen(t)
	r := start(t, l.Addr())
	t.Run("accepted", func(t *testing.T) {
		client := dial(t, r.http).send(upload)
		pod := accept(t, l)
		pod.until("||ab")
		pod.send(okHello)
		want(t, client.response(), 200, "hello")
		client.send("cd")
		pod.until("cd")
		process.Check(t, pod.Conn.(*net.TCPConn).CloseWrite())
		pod.wantClosed()
	})
	t.Run("refused during a large upload", func(t *testing.T) {
		client := dial(t, r.http).send("POST / HTTP/1.1|Host: a|Content-Length: 100000000||")
		go func() { _, _ = client.Write(make([]byte, 16<<20)) }()
		pod := accept(t, l)
		pod.head()
		process.Check(t, pod.send("HTTP/1.1 401 No|Content-Length: 2||no").Close())
		want(t, client.response(), 401, "no")
	})
	t.Run("refused before Continue", func(t *testing.T) {
		client := dial(t, r.http).send("POST / HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 4||")
		pod := accept(t, l)
		pod.until("Expect: 100-continue||")
		pod.send("HTTP/1.1 401 No|Content-Length: 2||no")
		want(t, client.response(), 401, "no")
		client.wantClosed()
		pod.wantClosed()
	})
}

const (
	askUpgrade = "GET / HTTP/1.1|Host: a|Connection: keep-alive, Upgrade|Upgrade: chat||"
	upgraded   = "HTTP/1.1 101 Switching Protocols|Connection: Upgrade|Upgrade: chat||"
)

func openTunnel(t *testing.T, r *rig, l net.Listener) (client, pod *line) {
	t.Helper()
	client = dial(t, r.http).send(askUpgrade + "early")
	pod = accept(t, l)
	pod.until("Connection: Upgrade|Upgrade: chat||")
	pod.send(upgraded + "welcome")
	client.until("Connection: Upgrade|Upgrade: chat||welcome")
	pod.until("early")
	return client, pod
}

func TestTunnelHalfCloses(t *testing.T) {
	l := listen(t)
	client, pod := openTunnel(t, start(t, l.Addr(), func(r *rig) { r.rule.Filters.MaxBody = 1 }), l)
	process.Check(t, client.send("bye").Conn.(*net.TCPConn).CloseWrite())
	if got, err := pod.rest(); got != "bye" || err != nil {
		t.Errorf("the pod got %q, %v", got, err)
	}
	process.Check(t, pod.send("farewell").Close())
	if got, err := client.rest(); got != "farewell" || err != nil {
		t.Errorf("the client got %q, %v", got, err)
	}
}

func TestDeclinedUpgradeIsNoTunnel(t *testing.T) {
	l := listen(t)
	client := dial(t, start(t, l.Addr()).http).send(askUpgrade + "GET /next HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: h2c||")
	pod := accept(t, l)
	pod.head()
	pod.send(okHello)
	want(t, client.response(), 200, "hello")
	if head := pod.head(); !strings.Contains(head, "X-Forwarded-For") || strings.Contains(head, "h2c") {
		t.Errorf("the pod got %q", head)
	}
}
