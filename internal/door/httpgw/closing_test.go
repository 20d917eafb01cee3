package httpgw_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

const (
	askWebSocket = "GET / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: websocket|Sec-WebSocket-Version: 13|Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==||"
	isWebSocket  = "HTTP/1.1 101 Switching Protocols|Connection: Upgrade|Upgrade: websocket||"
	// A client's frames here have a mask of zeros.
	noMask       = "\x00\x00\x00\x00"
	clientsClose = "\x88\x82" + noMask + "\x03\xf4"
	podsClose    = "\x88\x02\x03\xf4"
)

// The ways in which Limpet comes to end the connections of a keyed rig.
var endings = map[string]func(*rig){
	"move": func(r *rig) {
		unready := *r.pools["web"].Members()[0].Pod()
		unready.State = affinity.NotReady
		r.pools["web"].Update([]affinity.Pod{unready, podAt("web-1", servePod(r.t, snapshot.HTTP1, hello))})
		dial(r.t, r.http).send(getRoot)
	},
	"removal": func(r *rig) { r.pools["web"].Update(nil) },
	"stop":    func(r *rig) { r.stopWithin(grace.Window{}) },
}

func endable(r *rig) {
	keyed(r)
	r.rule.Backends[0].DrainTimeout = time.Millisecond
}

func (r *rig) stopWithin(window grace.Window) <-chan error {
	done := make(chan error, 1)
	r.door.EndLongConnections(window)
	go func() { done <- r.door.Shutdown(r.t.Context()) }()
	return done
}

func openWebSocket(t *testing.T) (r *rig, client, pod *line) {
	l := listen(t)
	r = start(t, l.Addr(), endable)
	client = dial(t, r.http).send(askWebSocket)
	pod = accept(t, l)
	pod.head()
	pod.send(isWebSocket)
	client.head()
	return r, client, pod
}

func (l *line) take(n int) string {
	l.t.Helper()
	got := make([]byte, n)
	_, err := io.ReadFull(l.in, got)
	process.Check(l.t, err)
	return string(got)
}

func (l *line) wantBytes(want string) {
	l.t.Helper()
	if got := l.take(len(want)); got != want {
		l.t.Fatalf("got %q, want %q", got, want)
	}
}

// wantClose reads a Close frame, and returns its reason.
func (l *line) wantClose(code int) string {
	l.t.Helper()
	l.wantBytes("\x88")
	length, mask := l.take(1)[0], noMask
	if length >= 0x80 {
		mask = l.take(4)
	}
	payload := l.take(int(length & 0x7f))
	if got := int(payload[0]^mask[0])<<8 | int(payload[1]^mask[1]); got != code {
		l.t.Fatalf("closed with %d %q, want %d", got, payload[2:], code)
	}
	return payload[2:]
}

func (r route) dialWebSocket(ctx context.Context, path string, options websocket.DialOptions) *websocket.Conn {
	r.t.Helper()
	options.HTTPClient = r.client
	conn, _, err := websocket.Dial(ctx, r.url+path, &options)
	process.Check(r.t, err)
	conn.SetReadLimit(-1)
	r.t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func TestABusyWebSocketEndsWith1012AndLosesNothingOfTheClients(t *testing.T) {
	for how, end := range endings {
		for _, front := range []string{"http1", "portable", "tls"} {
			t.Run(how+"-"+front, func(t *testing.T) {
				ctx := within(t)
				received, podEnd := 0, make(chan error, 1)
				r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
					conn, err := websocket.Accept(w, r, nil)
					for err == nil {
						var message []byte
						if _, message, err = conn.Read(ctx); err == nil {
							received++
							_ = conn.Write(ctx, websocket.MessageBinary, bytes.Repeat(message, 5000))
						}
					}
					podEnd <- err
				}), endable, func(r *rig) { r.wrap = front == "portable" }).route(front)
				conn := r.dialWebSocket(ctx, "/", websocket.DialOptions{})

				// Eight messages are always under way, and the client sends in the goroutine that answers the Close.
				sent := 0
				for echoed := 0; ; echoed++ {
					for ; sent < echoed+8; sent++ {
						process.Check(t, conn.Write(ctx, websocket.MessageBinary, []byte(strconv.Itoa(sent))))
					}
					_, message, err := conn.Read(ctx)
					if websocket.CloseStatus(err) == websocket.StatusServiceRestart {
						break
					} else if err != nil || string(message) != strings.Repeat(strconv.Itoa(echoed), 5000) {
						t.Fatalf("echo %d is %.20q, %v", echoed, message, err)
					}
					if echoed == 20 {
						end(r.rig)
					}
				}
				if err := await(t, "the pod's end", podEnd); websocket.CloseStatus(err) != websocket.StatusServiceRestart || received != sent {
					t.Errorf("the pod got %d of %d messages, and then %v", received, sent, err)
				}
			})
		}
	}
}

func TestTheSessionIsHeldUntilThePodHasAnsweredTheClose(t *testing.T) {
	r, client, pod := openWebSocket(t)
	member := r.pools["web"].Members()[0]
	pod.send("\x01\x05he") // the first half of a message's first frame
	client.wantBytes("\x01\x05he")
	done := r.stopWithin(grace.Window{})
	process.Eventually(t, "the stop", func() bool {
		conn, err := net.Dial("tcp", r.http)
		return err != nil || conn.Close() != nil
	})
	pod.send("llo\x80\x01!")
	client.wantBytes("llo\x80\x01!")
	if reason := client.wantClose(1012); !strings.Contains(reason, "stopping") {
		t.Errorf("the reason is %q", reason)
	}
	pod.send("\x81\x04late")
	asked := time.Now()
	client.send("\x81\x84" + noMask + "last" + clientsClose)
	pod.wantBytes("\x81\x84" + noMask + "last" + clientsClose)
	if member.Connections() != 1 && time.Since(asked) < 500*time.Millisecond { // the pod has a second
		t.Error("the session was released before the pod's answer")
	}
	pod.send(podsClose).wantClosed()
	client.wantClosed()
	process.Check(t, await(t, "the shutdown", done))
	if member.Connections() != 0 {
		t.Error("the session is still held")
	}
}

func TestClosingIsBounded(t *testing.T) {
	for name, play := range map[string]func(end func(), client, pod *line){
		"a client that does not answer": func(end func(), client, pod *line) {
			end()
			client.wantClose(1012)
			pod.wantClose(1001)
		},
		"a client that leaves": func(end func(), client, pod *line) {
			end()
			client.wantClose(1012)
			process.Check(client.t, client.Conn.(*net.TCPConn).CloseWrite())
			pod.wantClose(1001)
		},
		"a pod's frame that never ends": func(end func(), client, pod *line) {
			pod.send("\x81\x05he")
			client.wantBytes("\x81\x05he")
			end()
			pod.wantClose(1001)
		},
		"a client's frame that never ends": func(end func(), client, pod *line) {
			client.send("\x81\x85" + noMask + "he")
			pod.wantBytes("\x81\x85" + noMask + "he")
			end()
			client.wantClose(1012)
		},
		"a pod that has closed": func(end func(), client, pod *line) {
			pod.send("\x88\x02\x03\xe8")
			client.wantClose(1000)
			end()
			pod.wantClose(1001)
		},
		"bytes that are not frames": func(end func(), client, pod *line) {
			client.send("GET")
			pod.wantBytes("GET")
			pod.send("GOT")
			client.wantBytes("GOT")
			end()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, client, pod := openWebSocket(t)
			play(func() { endings["removal"](r) }, client, pod)
			client.wantClosed()
			pod.wantClosed()
		})
	}
}

func TestAPodThatNeverPausesIsStoppedBetweenMessages(t *testing.T) {
	t.Parallel()
	ctx := within(t)
	r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		for message := noise(70_000); err == nil; {
			err = conn.Write(ctx, websocket.MessageBinary, message)
		}
		_ = conn.CloseNow()
	}), endable).route("http1")
	conn := r.dialWebSocket(ctx, "/", websocket.DialOptions{})
	endings["removal"](r.rig)
	var err error
	for err == nil {
		_, _, err = conn.Read(ctx)
	}
	if websocket.CloseStatus(err) != websocket.StatusServiceRestart {
		t.Error(err)
	}
}

func TestOtherUpgradesEndOneDirectionAtATime(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), endable)
	client, pod := openTunnel(t, r, l)
	endings["removal"](r)
	if got, err := client.rest(); got != "" || err != nil {
		t.Fatalf("the client got %q, %v", got, err)
	}
	process.Check(t, client.send("last words").Close())
	if got, err := pod.rest(); got != "last words" || err != nil {
		t.Errorf("the pod got %q, %v", got, err)
	}
}

func streamForever(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", r.URL.Query().Get("type"))
	_, _ = fmt.Fprint(w, "data: 1\n\n")
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func TestOnlyASubscriptionEndsAsIfWhole(t *testing.T) {
	everyRoute(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		for how, end := range endings {
			r := open(streamForever, endable)
			subscription := r.get("/?type=text/event-stream")
			answer, download := r.do(r.request(http.MethodPost, "/?type=text/event-stream", nil)), r.get("/?type=text/plain")
			_, err := io.ReadFull(subscription.Body, make([]byte, len("data: 1\n\n")))
			process.Check(t, err)
			end(r.rig)
			want(t, subscription, 200, "")
			if how == "stop" {
				continue // the others have all of the grace period
			}
			for _, resp := range []*http.Response{answer, download} {
				if _, err := io.ReadAll(resp.Body); err == nil {
					t.Errorf("%s: %s %s was cut, and seems whole", how, resp.Request.Method, resp.Request.URL)
				}
			}
		}
	})
}

func TestAStopEndsGRPCStreams(t *testing.T) {
	t.Parallel()
	r := start(t, servePod(t, snapshot.H2C, streamForever), speaking(snapshot.H2C)).route("h2c")
	req := r.request(http.MethodPost, "/?type=application/grpc", nil)
	req.Header.Set("Content-Type", "application/grpc+proto")
	resp := r.do(req)
	done := r.stopWithin(grace.Window{})
	if _, err := io.ReadAll(resp.Body); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the stream ended with %v", err)
	}
	process.Check(t, await(t, "the shutdown", done))
}

func TestAStopSpreadsItsClosesOverTheWindow(t *testing.T) {
	t.Parallel()
	ctx := within(t)
	r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_, _, _ = conn.Read(ctx)
		}
	})).route("http1")
	ends := make([]time.Time, 100)
	var clients sync.WaitGroup
	for i := range ends {
		conn := r.dialWebSocket(ctx, "/", websocket.DialOptions{})
		clients.Go(func() {
			if _, _, err := conn.Read(ctx); websocket.CloseStatus(err) != websocket.StatusServiceRestart {
				t.Error(err)
			}
			ends[i] = time.Now()
		})
	}
	window := grace.Window{From: time.Now().Add(time.Second), To: time.Now().Add(3 * time.Second)}
	process.Check(t, await(t, "the shutdown", r.stopWithin(window)))
	clients.Wait()
	// A busy machine can only make a close later, so these ask for none that is early.
	inSecondHalf := 0
	for _, at := range ends {
		if at.Before(window.From.Add(-500 * time.Millisecond)) {
			t.Fatalf("one closed %v before the window", window.From.Sub(at))
		} else if at.After(window.From.Add(time.Second)) {
			inSecondHalf++
		}
	}
	if inSecondHalf < 15 {
		t.Errorf("%d of 100 closed in the second half of the window", inSecondHalf)
	}
}
