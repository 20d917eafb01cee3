package httpgw_test

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestLearnedAndNamedValuesMeetInAnyOrder(t *testing.T) {
	for _, sources := range []string{"header:X-Room,learn-header:X-Room,path:/rooms/{key}", "learn-header:X-Room,path:/rooms/{key}"} {
		var rooms atomic.Int32
		r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPost {
				w.Header().Set("X-Room", fmt.Sprint(rooms.Add(1)))
			}
		}, withAffinity(sources)).route("http1")
		for range 12 {
			made := r.send(http.MethodPost, "/", nil)
			room, pod := made.Header.Get("X-Room"), podOf(t, made)
			if a, b := podOf(t, r.get("/rooms/"+room)), podOf(t, r.send(http.MethodGet, "/", nil, "X-Room: "+room)); a != pod || b != pod {
				t.Fatalf("%s: %s made the room, and %s and %s got its requests", sources, pod, a, b)
			}
		}
		r.awaitSessions(12)
	}
}

func TestAChainOfIDsStaysOnItsPodAndCountsOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			id := req.FormValue("id")
			body := fmt.Appendf(nil, `{"output":"%s","id":%q}`, strings.Repeat("x", 100_000), id)
			switch form := req.FormValue("form"); form {
			case "json":
				w.Header().Set("Content-Length", fmt.Sprint(len(body)))
			case "events":
				w.Header().Set("Content-Type", "text/event-stream")
				body = fmt.Appendf(nil, ": hello\n\nevent: made\ndata: {\"response\":%s}\n\n", body)
			case "lines":
				w.Header().Set("Content-Type", "application/x-ndjson")
				body = fmt.Appendf(nil, "{}\n%s\n", body)
			default:
				w.Header().Set("Content-Type", "application/json")
				w.Header().Set("Content-Encoding", form)
				body = compressed(form, body)
			}
			w.Header().Set("Digest", digestOf(body))
			_, _ = w.Write(body)
		}, withAffinity("json:previous,learn-json:id"))
		for chain := range 3 {
			var previous, pod string
			for _, form := range []string{"json", "events", "lines", "gzip", "deflate", "br", "zstd", "json"} {
				id := fmt.Sprint(previous, form, chain)
				resp := r.send(http.MethodPost, "/?form="+form+"&id="+id, strings.NewReader(fmt.Sprintf(`{"previous":%q}`, previous)))
				if want(t, resp, http.StatusOK, "*"); previous == "" {
					pod = resp.Header.Get("Pod")
				}
				if previous = id; resp.Header.Get("Pod") != pod {
					t.Fatalf("%s went to %s, want %s", id, resp.Header.Get("Pod"), pod)
				}
				r.wantPin(id, pod)
			}
		}
		r.awaitSessions(3)
	})
}

// wantSilence is no timed assertion: a slow machine can only make it pass.
func (l *line) wantSilence() {
	l.t.Helper()
	process.Check(l.t, l.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if got, err := l.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		l.t.Fatalf("got %q (%v), want nothing yet", got, err)
	}
	process.Check(l.t, l.SetReadDeadline(time.Now().Add(patience)))
}

func TestThePinIsStoredBeforeTheBytesThatNameItLeave(t *testing.T) {
	var wire bytes.Buffer
	zipper := compressors["gzip"](&wire)
	zipped := func(text string) string {
		_, _ = io.WriteString(zipper, text)
		_ = zipper.Flush()
		return string(wire.Next(wire.Len()))
	}
	hello, named, more := zipped(": hello\n\n"), zipped("data: {\"id\":\"abc\"}\n\n"), zipped("data: {}\n\n")
	const events = "Content-Type: text/event-stream"
	for name, c := range map[string]struct {
		affinity, head string
		// early passes at once, withheld waits for last, and both wait for the store.
		early, withheld, last, later string
	}{
		"events":        {"learn-json:id", events, ": hello\n\ndata: {\"id\":\"a", "", "bc\"}\n\n", "data: {}\n\n"},
		"compressed":    {"learn-json:id", events + "|Content-Encoding: gzip", hello, named[:len(named)-4], named[len(named)-4:], more},
		"text":          {"learn-text:id={key}", events, "data: /messages?id=a", "", "b%63\n\n", "data: x\n\n"},
		"up to the end": {"learn-text:id={key}", "Content-Length: 6", "id=a", "", "bc", ""},
	} {
		t.Run(name, func(t *testing.T) {
			l := listen(t)
			var store *gatedStore
			r := start(t, l.Addr(), withAffinity(c.affinity), func(r *rig) { store = newGatedStore(r) })
			client, pod := dial(t, r.http).send("GET / HTTP/1.0||"), accept(t, l)
			pod.head()
			write := func(text string) {
				_, err := io.WriteString(pod, text)
				process.Check(t, err)
			}
			pod.send("HTTP/1.0 200 OK|" + c.head + "||")
			write(c.early)
			client.head()
			client.wantBytes(c.early)
			write(c.withheld)
			client.wantSilence()
			write(c.last)
			await(t, "the write of the pin", store.writing)
			client.wantSilence()
			store.open <- struct{}{}
			client.wantBytes(c.withheld + c.last)
			r.wantPin("abc", "web-0")
			write(c.later)
			client.wantBytes(c.later)
		})
	}
}

func TestOnlyCheapCompressionIsAskedForWhereAResponseIsSearched(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Offered", req.Header.Get("Accept-Encoding"))
		if req.URL.Path == "/zipped" {
			w.Header().Set("Content-Encoding", "gzip")
			w.(http.Flusher).Flush()
			select {
			case <-release:
			case <-req.Context().Done():
			}
		}
	}, withAffinity("mcp"), func(r *rig) { r.decoderMemory = 2 * 3 * 96 << 10 }).route("http1")
	offered := func(method string) string {
		return r.send(method, "/", nil, "Accept-Encoding: br, gzip;q=0.5, zstd, deflate").Header.Get("Offered")
	}
	if searched, other := offered(http.MethodGet), offered(http.MethodPost); searched != "gzip;q=0.5, deflate" || other != "br, gzip;q=0.5, zstd, deflate" {
		t.Fatalf("the pod was offered %q and %q", searched, other)
	}
	streams := []*http.Response{r.get("/zipped"), r.get("/zipped")}
	if got := offered(http.MethodGet); got != "identity" {
		t.Fatalf("with little memory left, the pod was offered %q", got)
	}
	wantRefusal(t, r.get("/zipped"), http.StatusServiceUnavailable, "buffer-full")
	for _, stream := range streams {
		process.Check(t, stream.Body.Close())
	}
	process.Eventually(t, "the memory is free again", func() bool { return offered(http.MethodGet) != "identity" })
}

// mcpPods answer as servers of both of MCP's transports do.
func mcpPods() http.HandlerFunc {
	var ids atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) {
		switch id := req.Header.Get("Mcp-Session-Id"); req.URL.Path {
		case "/sse":
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = fmt.Fprintf(w, "event: endpoint\ndata: /messages?sessionId=%s\n\ndata: session_id=talk\n\n", cmp.Or(req.FormValue("id"), fmt.Sprint("s", ids.Add(1))))
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		case "/denied":
			w.Header().Set("Mcp-Session-Id", id)
			w.WriteHeader(http.StatusForbidden)
		case "/mcp":
			w.Header().Set("Mcp-Session-Id", cmp.Or(id, fmt.Sprint("h", ids.Add(1))))
		}
	}
}

func endpointOf(t *testing.T, stream *http.Response) (id string) {
	t.Helper()
	_, err := fmt.Fscanf(bufio.NewReader(stream.Body), "event: endpoint\ndata: /messages?sessionId=%s\n", &id)
	process.Check(t, err)
	return id
}

func TestMCPSessionsHoldAndEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(mcpPods(), withAffinity("mcp"))
		var streams []*http.Response
		for range 6 {
			first := r.send(http.MethodPost, "/mcp", nil)
			id, pod := first.Header.Get("Mcp-Session-Id"), podOf(t, first)
			want(t, r.send(http.MethodDelete, "/denied", nil, "Mcp-Session-Id: "+id), http.StatusForbidden, "")
			r.wantPin(id, pod)
			if got := podOf(t, r.send(http.MethodDelete, "/mcp", nil, "Mcp-Session-Id: "+id)); got != pod {
				t.Fatalf("the DELETE went to %s, want %s", got, pod)
			}
			want(t, r.send(http.MethodPost, "/denied", nil, "Mcp-Session-Id: "+id), http.StatusForbidden, "")
			r.wantPin(id, "")

			stream := r.get("/sse")
			id, pod = endpointOf(t, stream), stream.Header.Get("Pod")
			if got := podOf(t, r.send(http.MethodPost, "/messages?sessionId="+id, nil)); got != pod {
				t.Fatalf("the POST went to %s, want %s", got, pod)
			}
			streams = append(streams, stream)
		}
		r.awaitSessions(len(streams))
		for _, stream := range streams {
			process.Check(t, stream.Body.Close())
		}
		r.awaitSessions(0)
	})
}

func TestASessionThatItsPodDoesNotKnowEnds(t *testing.T) {
	for _, c := range []struct {
		name, affinity, method, path, body string
		status                             int
		podDies, ends                      bool
	}{
		{name: "moved", affinity: "mcp", path: "/mcp", status: 404, podDies: true, ends: true},
		{name: "moved with SSE", affinity: "mcp", path: "/messages?sessionId=a", status: 400, podDies: true, ends: true},
		{name: "a moved poll", affinity: "socket.io", path: "/?EIO=4&sid=a", status: 400, podDies: true, ends: true},
		{name: "moved and known", affinity: "mcp", path: "/mcp", status: 200, podDies: true},
		{name: "no preset", affinity: "learn-header:Mcp-Session-Id", status: 404, body: "Session not found", podDies: true},
		{name: "deleted", affinity: "mcp", method: "DELETE", path: "/mcp", status: 404, ends: true},
		{name: "restarted", affinity: "mcp", path: "/mcp", status: 404, body: `{"error":{"code":-32001,"message":"Session not found"}}`, ends: true},
		{name: "a poll after a restart", affinity: "socket.io", path: "/?EIO=4&sid=a", status: 400, body: `{"code":1,"message":"Session ID unknown"}`, ends: true},
		{name: "a wrong path", affinity: "mcp", path: "/wrong", status: 404, body: "Not Found"},
		{name: "a bad poll", affinity: "socket.io", path: "/?EIO=4&sid=a", status: 400, body: `{"code":3,"message":"Bad request"}`},
		{name: "another page's refusal", affinity: "socket.io", path: "/account?sid=a", status: 404, body: "Session not found"},
		{name: "another page's 1", affinity: "socket.io", method: "GET", path: "/unread?sid=a", status: 200, body: "1"},
		{name: "a tool's result", affinity: "mcp", path: "/mcp", status: 200, body: "Session not found"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}, withAffinity(c.affinity)).route("http1")
			pool, fields := r.pools["web"], []string{"Mcp-Session-Id: a"}
			handshake := affinity.Request{Mode: affinity.Keyless, Handshake: true}
			if pool.LearnFrom(t.Context(), handshake, pool.ByLabel("web-0"), affinity.ValueKey([]byte("a"))); c.podDies {
				r.setState("web-0", affinity.NotReady)
			}
			if strings.Contains(c.path, "=a") {
				fields = nil
			}
			want(t, r.send(cmp.Or(c.method, http.MethodPost), c.path, nil, fields...), c.status, c.body)
			if pod := r.pinned("a"); (pod == "") != c.ends {
				t.Errorf("the session is pinned to %q", pod)
			}
		})
	}
}

func TestARoomsNameGivenAsAProtocolsIDEndsNothing(t *testing.T) {
	sockets, streams := engineIOPods(), mcpPods()
	r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/unknown":
			http.Error(w, "Session not found", http.StatusNotFound)
		case "/sse":
			streams(w, req)
		default:
			sockets(w, req)
		}
	}, withAffinity("mcp,socket.io,query:room")).route("http1")
	pod := podOf(t, r.get("/?room=7"))
	for _, c := range []struct{ method, path, body, field string }{
		{"GET", "/unknown?EIO=4&sid=7", "", ""},
		{"GET", "/?EIO=4&sid=7&say=1", "", ""},
		{"POST", "/?EIO=4&sid=7", "1", ""},
		{"POST", "/unknown?sessionId=7", "", ""},
		{"DELETE", "/unknown", "", "Mcp-Session-Id: 7"},
		{"DELETE", "/", "", "Mcp-Session-Id: 7"},
	} {
		_, err := io.Copy(io.Discard, r.send(c.method, c.path, strings.NewReader(c.body), cmp.Or(c.field, "Accept: */*")).Body)
		if process.Check(t, err); r.pinned("7") != pod {
			t.Errorf("%v ended the room", c)
			pod = podOf(t, r.get("/?room=7"))
		}
	}
	closed := func(pod string) {
		process.Eventually(t, "the connection has ended", func() bool { return r.pools["web"].ByLabel(pod).Connections() == 0 })
	}
	process.Check(t, r.dialWebSocket(within(t), "/?EIO=4&sid=7", websocket.DialOptions{}).CloseNow())
	if closed(pod); r.lifeLeft("7") < 30*time.Minute {
		t.Errorf("a WebSocket left the room %v to live", r.lifeLeft("7"))
	}

	echo := r.get("/sse?id=8") // before the room begins
	endpointOf(t, echo)
	pod = podOf(t, r.get("/?room=8"))
	process.Check(t, echo.Body.Close())
	closed(pod)
	want(t, r.get("/unknown?sessionId=8"), http.StatusNotFound, "*")
	r.wantPin("8", pod)
}

func TestAnotherStreamCanNeitherTakeNorEndASession(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, mcpPods(), withAffinity("mcp")).route("h2c")
	stream := r.get("/sse")
	id := endpointOf(t, stream)
	for range 3 { // one on each pod
		other := r.get("/sse?id=" + id)
		endpointOf(t, other)
		process.Check(t, other.Body.Close())
	}
	process.Eventually(t, "the others have ended", func() bool {
		open := 0
		for _, m := range r.pools["web"].Members() {
			open += m.Connections()
		}
		return open == 1
	})
	podOf(t, r.send(http.MethodPost, "/messages?sessionId=invented", nil))
	r.wantPin("invented", "")
	r.wantPin(id, stream.Header.Get("Pod"))
}

func TestLimitsCountLearnedSessionsAndCookies(t *testing.T) {
	for _, c := range []struct{ affinity, path string }{{"mcp", "/mcp"}, {"mcp", "/sse"}, {"mcp,cookie", "/mcp"}, {"cookie", "/"}} {
		for name, balance := range map[string]affinity.Balance{"most": {MaxSessions: 2}, "least": {Placement: affinity.LeastSessions}} {
			t.Run(c.affinity+c.path+"-"+name, func(t *testing.T) {
				r := startPods(t, snapshot.HTTP1, mcpPods(), withAffinity(c.affinity), func(r *rig) {
					r.rule.Backends[0].Policy.Cookie.Name = "s"
					r.pools["web"].SetBalance(balance)
				}).route("http1")
				sessions := map[string]int{}
				for i := range 6 {
					if !strings.Contains(c.affinity, "cookie") { // this one opens no session, and gives its place back
						podOf(t, r.get("/other"))
						r.awaitSessions(i)
					}
					resp := r.get(c.path)
					if sessions[resp.Header.Get("Pod")]++; c.path == "/sse" {
						endpointOf(t, resp)
					}
				}
				if r.awaitSessions(6); fmt.Sprint(sessions) != "map[web-0:2 web-1:2 web-2:2]" {
					t.Fatalf("the sessions went to %v", sessions)
				}
				if balance.MaxSessions > 0 {
					wantRefusal(t, r.get(c.path), http.StatusServiceUnavailable, "pods-full")
				}
			})
		}
	}
}

// engineIOPods answer a poll with its parameter say.
func engineIOPods() http.HandlerFunc {
	var ids atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) {
		switch query := req.URL.Query(); {
		case req.Header.Get("Upgrade") != "":
			if conn, err := websocket.Accept(w, req, nil); err == nil {
				_, _, _ = conn.Read(req.Context())
				_ = conn.CloseNow()
			}
		case query.Has("sid"):
			_, _ = io.Copy(io.Discard, req.Body)
			_, _ = io.WriteString(w, query.Get("say"))
		default:
			_, _ = fmt.Fprintf(w, `0{"sid":"e%d","upgrades":["websocket"]}`, ids.Add(1))
		}
	}
}

func (r route) handshake() (sid, pod string) {
	r.t.Helper()
	resp := r.get("/socket.io/?EIO=4")
	body, err := io.ReadAll(resp.Body)
	process.Check(r.t, err)
	return strings.Split(string(body), `"`)[3], resp.Header.Get("Pod")
}

func TestSocketIOSessionsHoldAndEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(engineIOPods(), withAffinity("socket.io"))
		podOf(t, r.get("/not-a-handshake"))
		for i := range 6 {
			sid, pod := r.handshake()
			poll := "/socket.io/?EIO=4&sid=" + sid
			for _, resp := range []*http.Response{
				r.get(poll + `&say=40{"sid":"namespace"}`), r.get(poll + "&say=41"),
				r.send(http.MethodPost, poll, strings.NewReader("41")), r.send(http.MethodPost, poll, strings.NewReader(strings.Repeat("1", 5000))),
			} {
				if got := podOf(t, resp); got != pod {
					t.Fatalf("a poll went to %s, want %s", got, pod)
				}
			}
			if r.awaitSessions(1); i%2 == 0 {
				podOf(t, r.send(http.MethodPost, poll, strings.NewReader("41\x1e1")))
			} else {
				podOf(t, r.get(poll+"&say=1"))
			}
			r.wantPin(sid, "")
		}
	})
}

// lifeLeft returns how long a value's pin has to live.
func (r *rig) lifeLeft(value string) time.Duration {
	pin, _ := r.pools["web"].Lookup(affinity.ValueKey([]byte(value)))
	return time.Until(pin.Expires)
}

// awaitLinger waits for the last connection's end, after which a pin has seconds to live and not minutes.
func (r *rig) awaitLinger(value, pod string) {
	r.t.Helper()
	process.Eventually(r.t, "the connection has ended", func() bool { return r.pools["web"].ByLabel(pod).Connections() == 0 })
	if left := r.lifeLeft(value); left > time.Minute {
		r.t.Fatalf("the pin of %s lives for another %v", value, left)
	}
}

func TestSocketIOOverAWebSocket(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, engineIOPods(), withAffinity("socket.io"), limitedTo(1)).route("http1")
	alone := r.dialWebSocket(within(t), "/socket.io/?EIO=4", websocket.DialOptions{})
	r.awaitSessions(1)
	process.Check(t, alone.CloseNow())
	r.awaitSessions(0)

	sid, pod := r.handshake()
	process.Check(t, r.dialWebSocket(within(t), "/socket.io/?EIO=4&sid="+sid, websocket.DialOptions{}).CloseNow())
	r.awaitLinger(sid, pod)
}

func TestARoomEndsWithItsLastConnectionAndNotBefore(t *testing.T) {
	sockets := engineIOPods()
	r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Upgrade") != "" {
			sockets(w, req)
			return
		}
		w.Header().Set("X-Room", "7")
		w.(http.Flusher).Flush() // so that it comes in chunks
	}, withAffinity("learn-header:X-Room,query:room"), func(r *rig) { r.rule.Backends[0].Policy.EndsWithLastConnection = true }).route("http1")
	pod := podOf(t, r.send(http.MethodPost, "/", nil))
	if left := r.lifeLeft("7"); left < 30*time.Minute {
		t.Fatalf("a room that nobody has joined yet lives for %v", left)
	}
	process.Check(t, r.dialWebSocket(within(t), "/?room=7", websocket.DialOptions{}).CloseNow())
	r.awaitLinger("7", pod)
}
