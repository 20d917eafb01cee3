package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/app/serve"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
)

const (
	fewPods, allPods = 3, 6
	patience         = 30 * time.Second
)

var loopback = netip.MustParseAddr("127.0.0.1")

// A stage is the pods, and the replicas in front of them. Everything listens on
// 127.0.0.1, the only loopback address that every system has, so clients give
// their addresses as they would behind a trusted proxy.
type stage struct {
	pods     []*echo.Pod
	replicas []*serve.Server
	client   *http.Client
	// ports are the stream door's: two with a table each, then two of one pool.
	ports []uint16

	dir     string
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newStage(ctx context.Context) (_ *stage, err error) {
	s := &stage{client: &http.Client{Timeout: patience, Transport: &http.Transport{}}}
	ctx, s.stop = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.dir, err = os.MkdirTemp("", "limpet-demo-"); err != nil {
		return nil, err
	}
	for i := range allPods {
		pod, err := echo.Start(fmt.Sprintf("web-%d", i), loopback, 0, 0)
		if err != nil {
			return nil, err
		}
		s.pods = append(s.pods, pod)
	}
	if err := errors.Join(s.write(fewPods), os.WriteFile(s.chatFile(), nil, 0o600)); err != nil {
		return nil, err
	}
	secret := cookie.Random()
	for range 2 {
		if err := s.startReplica(ctx, secret); err != nil {
			return nil, err
		}
	}
	// Taken last, so that none of our own sockets can get them first.
	if s.ports, err = freePorts(4); err != nil {
		return nil, err
	}
	return s, s.write(fewPods)
}

func (s *stage) startReplica(ctx context.Context, secret *cookie.Keys) error {
	free := loopback.String() + ":0"
	proxy := clientaddr.Clients{Trusted: clientaddr.Trusted{netip.PrefixFrom(loopback, loopback.BitLen())}}
	config := serve.Config{
		Files:         []string{s.manifestFile(len(s.replicas)), s.chatFile()},
		Listen:        map[string]string{serve.HTTP: free, serve.DNS: free, serve.Control: free, serve.Admin: free},
		StreamBind:    loopback,
		Compile:       compile.Options{Clients: compile.ClientOptions{HTTP: proxy, DNS: proxy, ProxyStreams: true}},
		ProxyProtocol: []string{serve.Stream},
		Cookies:       secret,
		Log:           slog.New(slog.DiscardHandler),
	}
	replica, err := serve.New(config)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	s.running.Go(func() { ended <- replica.Run(ctx) })
	s.replicas = append(s.replicas, replica)
	select {
	case <-replica.Ready():
		return nil
	case err := <-ended:
		return errors.Join(err, ctx.Err())
	}
}

func (s *stage) manifestFile(replica int) string {
	return filepath.Join(s.dir, fmt.Sprintf("replica-%d.yaml", replica))
}

// write gives each replica its manifests. Only the first opens the stream ports.
func (s *stage) write(pods int) error {
	for replica, ports := range [][]uint16{s.ports, nil} {
		if err := os.WriteFile(s.manifestFile(replica), []byte(webManifests(s.pods[:pods], ports)), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// scale changes the manifests, and waits until every replica has seen it.
func (s *stage) scale(ctx context.Context, pods int) error {
	if err := s.write(pods); err != nil {
		return err
	}
	return s.awaitState(ctx, s.pods[allPods-1].Name, pods == allPods)
}

// awaitState waits until every replica has the pod as ready, or none has.
func (s *stage) awaitState(ctx context.Context, pod string, ready bool) error {
	for _, replica := range s.replicas {
		api := control.Replicas{control.At(replica.Addr(serve.Control).String())}
		err := await(ctx, func() error {
			load, err := api.Load(ctx, "default/"+pod)
			if err == nil && (load.State == "ready") != ready {
				return errors.New("a replica has not seen the new manifests")
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// await repeats try until it succeeds, and otherwise returns its last error.
func await(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func freePorts(n int) (ports []uint16, err error) {
	for range n {
		l, err := net.Listen("tcp", loopback.String()+":0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, clientaddr.AddrOf(l.Addr()).Port())
	}
	return ports, nil
}

func clientAddr(client int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 51, 100, byte(client + 1)})
}

func (s *stage) printInvitation(out io.Writer) {
	first := s.replicas[0]
	web, dns := first.Addr(serve.HTTP), first.Addr(serve.DNS)
	fmt.Fprintf(out, `
Serving until Ctrl-C. Try each line a few times:

  curl -H 'Host: plain.example.com' http://%[1]s/
  curl -H 'Host: shop.example.com' -b %[2]s -c %[2]s http://%[1]s/
  curl -H 'Host: meet.example.com' http://%[1]s/rooms/7
  curl -H 'Host: meet.example.com' 'http://%[1]s/?room=7'
  curl -H 'Host: web-1.pods.example.com' http://%[1]s/
  curl --haproxy-protocol http://%[3]s:%[4]d/ http://%[3]s:%[5]d/
  dig +short @%[3]s -p %[6]d sticky.default.svc.cluster.local
  limpet where --control %[7]s web --key 7

Status page: http://%[7]s/
Manifests, which you can edit: %[8]s
`, web, filepath.Join(s.dir, "cookies"), loopback, s.ports[2], s.ports[3], dns.Port(), first.Addr(serve.Control), s.manifestFile(0))
}

func (s *stage) close() {
	s.client.CloseIdleConnections()
	s.stop()
	s.running.Wait()
	for _, pod := range s.pods {
		pod.Close()
	}
	_ = os.RemoveAll(s.dir)
}
