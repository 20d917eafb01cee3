package tunnel

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
)

var web = Pod{Namespace: "default", Name: "web"}

func startKubelet(t *testing.T) *kubelet.Kubelet {
	k := kubelet.Start(func(_ context.Context, _, name string) (netip.Addr, error) {
		if name != web.Name {
			return netip.Addr{}, os.ErrNotExist
		}
		return netip.MustParseAddr("127.0.0.1"), nil
	})
	t.Cleanup(k.Close)
	return k
}

func startClient(t *testing.T, config *rest.Config) *Client {
	c := NewClient(func() *rest.Config { return config })
	t.Cleanup(c.Close)
	return c
}

func listen(t *testing.T, serve func(*net.TCPConn)) uint16 {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	process.Check(t, err)
	process.Serve(t, l, serve)
	return uint16(l.Addr().(*net.TCPAddr).Port)
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

func dial(t *testing.T, c *Client, port uint16) *Conn {
	t.Helper()
	conn, err := c.Dial(t.Context(), web, port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

func exchange(t *testing.T, conn *Conn, sent []byte) {
	t.Helper()
	go func() { _, _ = conn.Write(sent) }()
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("the echo of %d bytes differs, with error %v", len(sent), err)
	}
}

func TestDialCarriesBytesAndEndsItsTunnel(t *testing.T) {
	k := startKubelet(t)
	conn, err := Dial(t.Context(), k.Config(), web, listen(t, echo))
	if err != nil {
		t.Fatal(err)
	}
	sent := make([]byte, 3<<20)
	_, _ = rand.Read(sent)
	exchange(t, conn, sent)
	conn.Close()
	process.Eventually(t, "the tunnel to close", func() bool { return k.Tunnels() == 0 && k.Streams() == 0 })
}

func TestDialErrors(t *testing.T) {
	config := startKubelet(t).Config()
	if _, err := Dial(t.Context(), config, Pod{Namespace: "default", Name: "other"}, 80); !apierrors.IsNotFound(err) {
		t.Errorf("an unknown pod: %v", err)
	}
	_, err := Dial(t.Context(), config, Pod{Namespace: "default", Name: "../web"}, 80)
	if err == nil || !strings.Contains(err.Error(), "not a pod's namespace/name") {
		t.Errorf("a name that is a path: %v", err)
	}
}

func TestFailuresAreNotACleanEnd(t *testing.T) {
	k := startKubelet(t)
	c := startClient(t, k.Config())
	var podErr *PodError

	if _, err := io.ReadAll(dial(t, c, 1)); !errors.As(err, &podErr) || !podErr.Refused() {
		t.Errorf("a closed port: %v", err)
	}

	reset := dial(t, c, listen(t, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	}))
	_, _ = reset.Write([]byte("x"))
	if _, err := io.ReadAll(reset); !errors.As(err, &podErr) || podErr.Refused() {
		t.Errorf("a reset after the request arrived: %v", err)
	}

	cut := dial(t, c, listen(t, echo))
	exchange(t, cut, []byte("x"))
	k.Cut()
	if _, err := io.ReadAll(cut); err == nil || !strings.Contains(err.Error(), "tunnel was lost") {
		t.Errorf("a cut tunnel: %v", err)
	}
	exchange(t, dial(t, c, listen(t, echo)), []byte("healed"))
}

func TestTunnelsAreReusedAndForgotten(t *testing.T) {
	k := startKubelet(t)
	c, port := startClient(t, k.Config()), listen(t, echo)
	const connections = 200
	var ends sync.WaitGroup
	for range connections {
		conn := dial(t, c, port)
		exchange(t, conn, []byte("hello"))
		_ = conn.CloseWrite()
		ends.Go(func() {
			if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
				t.Errorf("a parked connection ended with %q, %v", rest, err)
			}
		})
	}
	ends.Wait()
	if k.Opened() > connections/4 {
		t.Errorf("%d connections took %d tunnels", connections, k.Opened())
	}
	c.Forget(web)
	process.Eventually(t, "the tunnels to close", func() bool { return k.Tunnels() == 0 })
}

func TestAPreparedBurstWaitsForNoTunnel(t *testing.T) {
	const burst = 8
	k := startKubelet(t)
	c, port := startClient(t, k.Config()), listen(t, echo)
	process.Check(t, c.Reach(t.Context(), web))
	c.Prepare(t.Context(), web, burst+1) // and the one that is always kept ready
	for range burst {
		exchange(t, dial(t, c, port), []byte("x"))
	}
	if k.Opened() != burst+1 {
		t.Errorf("%d tunnels were opened, want %d", k.Opened(), burst+1)
	}
}

// startGateway stands before the kubelet, and passes on the requests that admit leaves to it.
func startGateway(t *testing.T, k *kubelet.Kubelet, admit func(http.ResponseWriter, *http.Request) bool) *rest.Config {
	target, err := url.Parse(k.Config().Host)
	process.Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(k.Config())
	process.Check(t, err)
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if admit(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(gateway.Close)
	return &rest.Config{Host: gateway.URL}
}

func TestPreparingGivesWayToAGatewaysLimit(t *testing.T) {
	k := startKubelet(t)
	var asked atomic.Int64
	c := startClient(t, startGateway(t, k, func(w http.ResponseWriter, _ *http.Request) bool {
		over := asked.Add(1) > 3
		if over {
			http.Error(w, "too many sessions", http.StatusTooManyRequests)
		}
		return !over
	}))
	c.Prepare(t.Context(), web, 8)
	process.Eventually(t, "the three tunnels to close", func() bool { return k.Opened() == 3 && k.Tunnels() == 0 })
}

func TestOrderOfProtocols(t *testing.T) {
	const spdy, webSocket = "SPDY/3.1", "websocket"
	for _, tt := range []struct {
		setting string
		status  int // zero: the gateway never answers SPDY
		want    []string
	}{
		{"", http.StatusBadRequest, []string{spdy, webSocket, spdy, webSocket}},
		{"true", http.StatusBadRequest, []string{webSocket, spdy, webSocket, spdy}},
		{"false", http.StatusBadRequest, []string{spdy, spdy}},
		{"", http.StatusUnauthorized, []string{spdy, spdy}},
		{"", 0, []string{spdy, webSocket, spdy}},
	} {
		t.Setenv("KUBECTL_PORT_FORWARD_WEBSOCKETS", tt.setting)
		asked, timeOut := make(chan string, 8), make(chan context.CancelCauseFunc, 2)
		c := startClient(t, startGateway(t, startKubelet(t), func(w http.ResponseWriter, r *http.Request) bool {
			if asked <- r.Header.Get("Upgrade"); tt.status == 0 && r.Header.Get("Upgrade") == spdy {
				(<-timeOut)(errTimeout)
				<-r.Context().Done()
			}
			w.WriteHeader(max(tt.status, http.StatusBadRequest))
			return false
		}))
		for range 2 {
			ctx, cancel := context.WithCancelCause(t.Context())
			timeOut <- cancel
			if err := c.Reach(ctx, web); err == nil {
				t.Fatal("a tunnel passed a gateway that refuses all")
			}
		}
		var got []string
		for len(asked) > 0 {
			got = append(got, <-asked)
		}
		if !slices.Equal(got, tt.want) {
			t.Errorf("setting %q, status %d: asked for %q, want %q", tt.setting, tt.status, got, tt.want)
		}
	}
}

// Neither a reader that stops here nor one that stops in the pod holds up
// another connection, or is taken for a dead tunnel.
func TestSlowReadersHarmNobody(t *testing.T) {
	const size = 48 << 20
	k := startKubelet(t)
	c := startClient(t, k.Config())
	c.pingPeriod = 300 * time.Millisecond
	resume := make(chan struct{})

	download := dial(t, c, listen(t, func(conn *net.TCPConn) { _, _ = conn.Write(make([]byte, size)) }))
	upload := dial(t, c, listen(t, func(conn *net.TCPConn) {
		<-resume
		_, _ = io.CopyN(io.Discard, conn, size)
		_, _ = conn.Write([]byte("k"))
	}))
	var asked atomic.Bool
	reachable := upload.link.reachable
	upload.link.reachable = func(ctx context.Context) bool { defer asked.Store(true); return reachable(ctx) }
	go func() { _, _ = upload.Write(make([]byte, size)) }()
	process.Eventually(t, "the pings to stick behind the upload", asked.Load)

	exchange(t, dial(t, c, listen(t, echo)), []byte("not held up"))
	close(resume)
	if _, err := upload.Read(make([]byte, 1)); err != nil {
		t.Errorf("the upload: %v", err)
	}
	if n, err := io.CopyN(io.Discard, download, size); err != nil {
		t.Errorf("the download ended after %d bytes: %v", n, err)
	}
}

func TestAParkedConnectionGetsTheRestOfItsAnswer(t *testing.T) {
	k := startKubelet(t)
	k.SetLinger(time.Minute)
	c := startClient(t, k.Config())
	parked, rest := make(chan struct{}), bytes.Repeat([]byte("limpet"), 50_000)
	conn := dial(t, c, listen(t, func(conn *net.TCPConn) {
		_, _ = io.CopyN(conn, conn, 1)
		<-parked
		_, _ = conn.Write(rest)
	}))
	exchange(t, conn, []byte("x"))
	_ = conn.CloseWrite()
	next := dial(t, c, listen(t, echo))
	close(parked)

	exchange(t, next, []byte("not held up"))
	next.abort()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(rest, got) {
		t.Errorf("read %d of %d bytes, then %v", len(got), len(rest), err)
	}
}

// startRelay stands before the kubelet. After freeze, the sockets that it has
// then stay open and pass nothing.
func startRelay(t *testing.T, k *kubelet.Kubelet) (config *rest.Config, freeze func()) {
	var era atomic.Int64
	config = k.Config()
	host := strings.TrimPrefix(config.Host, "https://")
	port := listen(t, func(near *net.TCPConn) {
		far, err := net.Dial("tcp", host)
		if err != nil {
			return
		}
		born := era.Load()
		pass := func(to, from net.Conn) {
			defer to.Close()
			for buf := make([]byte, 4096); ; {
				n, err := from.Read(buf)
				if err != nil {
					return
				}
				if era.Load() == born {
					_, _ = to.Write(buf[:n])
				}
			}
		}
		var both sync.WaitGroup
		both.Go(func() { pass(far, near) })
		pass(near, far)
		both.Wait()
	})
	config.Host = "https://" + netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port).String()
	return config, func() { era.Add(1) }
}

func TestPingsFindADeadTunnel(t *testing.T) {
	config, freeze := startRelay(t, startKubelet(t))
	c := startClient(t, config)
	c.pingPeriod = 400 * time.Millisecond
	conn := dial(t, c, listen(t, echo))
	exchange(t, conn, []byte("x"))

	_ = conn.SetReadDeadline(time.Now().Add((silentPeriods + 2) * c.pingPeriod))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a quiet connection on a live tunnel: %v", err)
	}
	freeze()
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, errSilent) {
		t.Errorf("on a dead one: %v", err)
	}
}

func TestDialPassesOverADeadIdleTunnel(t *testing.T) {
	config, freeze := startRelay(t, startKubelet(t))
	c := startClient(t, config)
	if err := c.Reach(t.Context(), web); err != nil {
		t.Fatal(err)
	}
	freeze()
	exchange(t, dial(t, c, listen(t, echo)), []byte("x"))
}

func TestWriteDeadline(t *testing.T) {
	conn := dial(t, startClient(t, startKubelet(t).Config()), listen(t, func(*net.TCPConn) { <-t.Context().Done() }))
	_ = conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = conn.Write(block)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("writing to a pod that does not read: %v", err)
	}
}
