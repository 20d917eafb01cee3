package httpgw_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

func TestGRPC(t *testing.T) {
	l, server, service := listen(t), grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(l) }()
	defer server.Stop()
	r := start(t, l.Addr(), speaking(snapshot.H2C))
	for addr, creds := range map[string]credentials.TransportCredentials{
		r.http: insecure.NewCredentials(), r.https: credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}),
	} {
		conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(creds))
		process.Check(t, err)
		defer conn.Close()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		client := healthpb.NewHealthClient(conn)
		for range 50 { // a status without a message must stay one frame, whatever the timing
			_, err = client.Check(ctx, &healthpb.HealthCheckRequest{})
			process.Check(t, err)
			if _, err = client.Check(ctx, &healthpb.HealthCheckRequest{Service: "none"}); status.Code(err) != codes.NotFound {
				t.Fatalf("got %v, want NotFound", err)
			}
		}
		watch, err := client.Watch(ctx, &healthpb.HealthCheckRequest{Service: addr})
		process.Check(t, err)
		for _, next := range []healthpb.HealthCheckResponse_ServingStatus{
			healthpb.HealthCheckResponse_SERVICE_UNKNOWN, healthpb.HealthCheckResponse_SERVING,
		} {
			if got, err := watch.Recv(); got.GetStatus() != next {
				t.Fatalf("got %v (%v), want %v", got, err, next)
			}
			service.SetServingStatus(addr, healthpb.HealthCheckResponse_SERVING)
		}
	}
}

func TestWebSocket(t *testing.T) {
	for _, protocol := range []snapshot.BackendProtocol{snapshot.HTTP1, snapshot.HTTP1TLS} {
		r := start(t, servePod(t, protocol, echo.Handler("web-0").ServeHTTP), speaking(protocol))
		for _, front := range []string{"http1", "tls"} {
			route := r.route(front)
			conn, _, err := websocket.Dial(t.Context(), route.url, &websocket.DialOptions{HTTPClient: route.client})
			process.Check(t, err)
			for _, size := range []int{1, 30000} {
				process.Check(t, conn.Write(t.Context(), websocket.MessageBinary, noise(size)))
				if _, got, err := conn.Read(t.Context()); string(got) != "web-0" {
					t.Fatalf("got %q, %v", got, err)
				}
			}
			process.Check(t, conn.Close(websocket.StatusNormalClosure, ""))
		}
	}
}

func certificate(t *testing.T, host, label string) snapshot.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	process.Check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: label}, DNSNames: []string{host}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	process.Check(t, err)
	return snapshot.Certificate{Host: host, Pair: &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}
}

func TestCertificatesReloadAndConnectionsStay(t *testing.T) {
	r := start(t, servePod(t, snapshot.HTTP1, hello))
	var open []*line
	for _, version := range []string{"1", "2"} {
		r.snap.Site.Certificates = []snapshot.Certificate{certificate(t, "a", "a"+version), certificate(t, "b", "b"+version)}
		r.apply()
		for host, highest := range map[string]uint16{"a": tls.VersionTLS12, "b": tls.VersionTLS13} {
			conn, err := tls.Dial("tcp", r.https, &tls.Config{ServerName: host, InsecureSkipVerify: true, MaxVersion: highest})
			process.Check(t, err)
			if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != host+version {
				t.Errorf("got certificate %s, want %s", got, host+version)
			}
			open = append(open, newLine(t, conn))
		}
		for _, client := range open {
			want(t, client.send(getRoot).response(), 200, "hello")
		}
	}
	want(t, dial(t, r.https).send(getRoot).response(), 400, "limpet: this port speaks HTTPS\n")
}

func TestProxyProtocolAndIntercept(t *testing.T) {
	const header = "PROXY TCP4 192.0.2.7 192.0.2.1 5555 443|"
	pod := servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-For"))
	})
	trusting := func(prefix string) *rig {
		return start(t, pod, func(r *rig) {
			r.opts = httpgw.Options{Trusted: clientaddr.Trusted{netip.MustParsePrefix(prefix)}, ProxyHTTP: true, ProxyHTTPS: true}
			r.opts.Intercept = func(conn net.Conn, read []byte, client, _ netip.AddrPort) ([]byte, bool) {
				if len(read) == 0 {
					read = make([]byte, 1)
					_, _ = conn.Read(read)
				}
				if read[0] == '!' {
					_, _ = fmt.Fprint(conn, client)
					_ = conn.Close()
				}
				return read, read[0] == '!'
			}
		})
	}
	r := trusting("127.0.0.0/8")
	want(t, dial(t, r.http).send(header+getRoot).response(), 200, "192.0.2.7")
	dial(t, r.http).send(getRoot).wantClosed()
	secure := tls.Client(dial(t, r.https).send(header).Conn, &tls.Config{InsecureSkipVerify: true})
	want(t, newLine(t, secure).send(getRoot).response(), 200, "192.0.2.7")
	dial(t, r.https).send(header + "!").until("192.0.2.7:5555")

	r = trusting("10.0.0.0/8")
	want(t, dial(t, r.http).send(getRoot).response(), 200, "127.0.0.1")
	want(t, dial(t, r.http).send(header+getRoot).response(), 400, "*")
}

func TestListenersFollowTheSnapshot(t *testing.T) {
	r := start(t, servePod(t, snapshot.HTTP1, hello))
	busy := listen(t)
	addr := busy.Addr().String()
	r.snap.Listeners = []snapshot.Listener{{Addr: netip.MustParseAddrPort(addr)}}
	if found := r.door.Apply(&r.snap); len(found) != 1 || found[0].Code != httpgw.CodeListenFailed {
		t.Fatalf("a port in use gives %v", found)
	}
	process.Check(t, busy.Close())
	process.Eventually(t, "the port", func() bool { return len(r.door.Apply(&r.snap)) == 0 })
	client, bystander := dial(t, addr), dial(t, r.http)
	want(t, client.send(getRoot).response(), 404, "*")
	r.snap.Listeners[0].Site = r.snap.Site
	r.apply()
	want(t, client.send(getRoot).response(), 200, "hello")

	r.snap.Listeners = nil
	r.apply()
	client.wantClosed()
	want(t, bystander.send(getRoot).response(), 200, "hello")
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	for _, front := range []string{"http1", "portable", "tls", "h2"} {
		t.Run(front, func(t *testing.T) {
			t.Parallel()
			arrived, release := make(chan struct{}), make(chan struct{})
			r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					close(arrived)
					<-release
				}
				hello(w, r)
			}), func(r *rig) { r.wrap = front == "portable" }).route(front)
			idle := dial(t, r.http)
			want(t, idle.send(getRoot).response(), 200, "hello")
			done := make(chan error, 1)
			go func() {
				<-arrived
				go func() { done <- r.door.Shutdown(t.Context()) }()
				_, _ = idle.in.ReadByte()
				close(release)
			}()
			want(t, r.get("/slow"), 200, "hello")
			process.Check(t, await(t, "the shutdown", done))
			idle.wantClosed()
		})
	}
}

func TestShutdownCutsTunnelsWhenTimeIsUp(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr())
	client, pod := openTunnel(t, r, l)
	idle := dial(t, r.http).send("OPTIONS * HTTP/1.1|Host: a||")
	idle.head()
	ctx, timeUp := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- r.door.Shutdown(ctx) }()
	idle.wantClosed()
	client.send("still here")
	pod.until("still here")
	timeUp()
	if err := await(t, "the shutdown", done); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	client.wantClosed()
	pod.wantClosed()
}
