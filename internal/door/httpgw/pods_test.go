package httpgw_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// warm leaves the door with an idle connection to the pod, on the client's worker.
func warm(t *testing.T, r *rig, l net.Listener) (client, pod *line) {
	t.Helper()
	client = dial(t, r.http).send(getRoot)
	pod = accept(t, l)
	pod.head()
	pod.send(okHello)
	want(t, client.response(), 200, "hello")
	return client, pod
}

func keyed(r *rig) {
	r.rule.Backends[0].Policy = snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.ClientIP}}, Timeout: time.Hour}
}

func TestOnlyIdempotentRequestsAreReplayed(t *testing.T) {
	for request, replayed := range map[string]bool{
		getRoot:                                       true,
		"DELETE / HTTP/1.1|Host: a||":                 true,
		"POST / HTTP/1.1|Host: a||":                   false,
		"PATCH / HTTP/1.1|Host: a||":                  false,
		"PUT / HTTP/1.1|Host: a|Content-Length: 1||x": false, // its body is gone
	} {
		l := listen(t)
		client := dial(t, start(t, l.Addr()).http).send(request)
		for attempt := 0; attempt == 0 || attempt == 1 && replayed; attempt++ {
			pod := accept(t, l)
			pod.head()
			process.Check(t, pod.Close())
		}
		want(t, client.response(), 502, "*") // another attempt would wait for this test
	}
}

func TestRequestThatCrossesAnIdleCloseIsReplayed(t *testing.T) {
	l := listen(t)
	client, pod := warm(t, start(t, l.Addr()), l)
	client.send(getRoot)
	pod.head()
	process.Check(t, pod.Close())
	pod = accept(t, l)
	pod.head()
	pod.send(okHello)
	want(t, client.response(), 200, "hello")
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	for name, cause := range map[string]func(r *rig, pod *line){
		"the pod closes":          func(_ *rig, pod *line) { _ = pod.Conn.(*net.TCPConn).CloseWrite() },
		"the pod speaks unasked":  func(_ *rig, pod *line) { pod.send(okHello) },
		"the pod leaves the pool": func(r *rig, _ *line) { r.pools["web"].Update(nil) },
		"a stranger has its address": func(r *rig, pod *line) {
			r.pools["web"].Update([]affinity.Pod{podAt("other", pod.LocalAddr())})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := listen(t)
			r := start(t, l.Addr())
			_, pod := warm(t, r, l)
			cause(r, pod)
			pod.wantClosed()
		})
	}
}

func TestNewTargetPortIsFollowed(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr())
	client, old := warm(t, r, l)
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", servePod(t, snapshot.HTTP1, hello))})
	want(t, client.send(getRoot).response(), 200, "hello")
	old.wantClosed()
}

func TestFailedDialGoesToAnotherPodWithItsBody(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})
		// Nothing listens on the same port of another loopback address.
		pool := r.pools["web"]
		alive := *pool.Members()[0].Pod()
		addr, _ := alive.Addr("")
		dead := podAt("dead", &net.TCPAddr{IP: net.IPv6loopback, Port: int(addr.Port())})
		pool.Update([]affinity.Pod{alive, dead})
		for range 6 {
			want(t, r.do(r.request(http.MethodPost, "/", strings.NewReader("once"))), 200, "once")
		}
	})
}

func TestOpenExchangesDrain(t *testing.T) {
	t.Run("within the timeout", func(t *testing.T) {
		l := listen(t)
		r := start(t, l.Addr())
		client := dial(t, r.http).send(getRoot)
		pod := accept(t, l)
		pod.head()
		r.pools["web"].Update(nil)
		want(t, dial(t, r.http).send(getRoot).response(), 503, "*")
		pod.send(okHello)
		want(t, client.response(), 200, "hello")
		pod.wantClosed()
	})
	t.Run("past it", func(t *testing.T) {
		l := listen(t)
		r := start(t, l.Addr(), func(r *rig) { r.rule.Backends[0].DrainTimeout = 10 * time.Millisecond })
		client, pod := openTunnel(t, r, l)
		r.pools["web"].Update(nil)
		client.wantClosed()
		pod.wantClosed()
	})
}

func TestMoveClosesTheSessionsTunnel(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), keyed)
	client, pod := openTunnel(t, r, l)
	unready := podAt("web-0", l.Addr())
	unready.State = affinity.NotReady
	r.pools["web"].Update([]affinity.Pod{unready, podAt("web-1", servePod(t, snapshot.HTTP1, hello))})
	want(t, dial(t, r.http).send(getRoot).response(), 200, "hello")
	client.wantClosed()
	pod.wantClosed()
}

func TestSlowRequestHoldsItsSession(t *testing.T) {
	t.Parallel()
	l := listen(t)
	r := start(t, l.Addr(), keyed)
	member := r.pools["web"].Members()[0]
	dial(t, r.http).send(getRoot)
	pod := accept(t, l)
	process.Eventually(t, "a hold", func() bool { return member.Connections() == 1 })
	pod.send(okHello)
	process.Eventually(t, "its release", func() bool { return member.Connections() == 0 })
}

func TestLearnedPinPrecedesTheResponse(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Session", "s1")
			hello(w, r)
		}, func(r *rig) {
			r.rule.Backends[0].Policy.Sources = []snapshot.Source{{Kind: snapshot.LearnHeader, Name: "X-Session"}}
		})
		resp := r.get("/")
		if pins := r.pools["web"].Members()[0].Pins(); pins != 1 || resp.Header.Get("X-Session") != "s1" {
			t.Errorf("%d pins, and the header %v", pins, resp.Header)
		}
		want(t, resp, 200, "hello")
	})
}

func TestTimeouts(t *testing.T) {
	t.Parallel()
	const short = 50 * time.Millisecond
	t.Run("send", func(t *testing.T) {
		r := start(t, listen(t).Addr(), func(r *rig) { r.rule.Timeouts.Send = short })
		client := dial(t, r.http).send("POST / HTTP/1.1|Host: a|Content-Length: 100000000||")
		go func() { _, _ = client.Write(make([]byte, 64<<20)) }()
		want(t, client.response(), 504, "*")
	})
	t.Run("connect covers the handshake", func(t *testing.T) {
		r := start(t, listen(t).Addr(), speaking(snapshot.HTTP1TLS), func(r *rig) { r.rule.Timeouts.Connect = short })
		want(t, dial(t, r.http).send(getRoot).response(), 504, "*")
	})
	t.Run("total ends at an upgrade", func(t *testing.T) {
		l := listen(t)
		r := start(t, l.Addr(), func(r *rig) { r.rule.Timeouts.Total = time.Second })
		client, pod := openTunnel(t, r, l)
		want(t, dial(t, r.http).send(getRoot).response(), 504, "*")
		client.send("alive")
		pod.until("alive")
	})
	t.Run("total cuts a response that trickles", func(t *testing.T) {
		r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
			for ; r.Context().Err() == nil; time.Sleep(time.Millisecond) {
				hello(w, r)
				w.(http.Flusher).Flush()
			}
		}), func(r *rig) { r.rule.Timeouts.Total = 4 * short })
		resp := dial(t, r.http).send(getRoot).response()
		if _, err := io.ReadAll(resp.Body); resp.StatusCode != http.StatusGatewayTimeout && (err == nil || strings.Contains(err.Error(), "timeout")) {
			t.Errorf("status %d, and the body ends with %v", resp.StatusCode, err)
		}
	})
}
