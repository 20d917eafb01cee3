// Package kubelet is the port-forward endpoint of a node, for tests and
// benchmarks. Kubernetes' own streaming server speaks the protocol; behind it
// stand real sockets, which are handled as containerd handles a pod's.
package kubelet

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
)

// A Finder returns the address at which a pod's ports are dialled.
type Finder func(ctx context.Context, namespace, name string) (netip.Addr, error)

// PodIP finds a pod at the address in its status.
func PodIP(client kubernetes.Interface) Finder {
	return func(ctx context.Context, namespace, name string) (netip.Addr, error) {
		pod, err := client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return netip.Addr{}, err
		}
		return netip.ParseAddr(pod.Status.PodIP)
	}
}

// A Kubelet serves /portForward/{namespace}/{pod} over TLS on loopback.
type Kubelet struct {
	server *httptest.Server
	find   Finder

	opened, streams, linger atomic.Int64

	mu      sync.Mutex
	tunnels map[net.Conn]struct{}
}

type socketKey struct{}

// Start starts a kubelet. The caller must close it.
func Start(find Finder) *Kubelet {
	k := &Kubelet{find: find, tunnels: map[net.Conn]struct{}{}}
	k.SetLinger(time.Second)
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", k.serve)
	mux.HandleFunc("POST /api/v1/namespaces/{namespace}/pods/{pod}/portforward", k.serve)
	k.server = httptest.NewUnstartedServer(mux)
	k.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	k.server.Config.ConnContext = func(ctx context.Context, socket net.Conn) context.Context {
		return context.WithValue(ctx, socketKey{}, socket)
	}
	k.server.StartTLS()
	return k
}

// Register makes this the kubelet of an existing Node.
func (k *Kubelet) Register(ctx context.Context, client kubernetes.Interface, nodeName string) error {
	addr := netip.MustParseAddrPort(k.server.Listener.Addr().String())
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: addr.Addr().String()}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(addr.Port())
		_, err = client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// Config lets a test that has no API server use the kubelet as one that knows only SPDY.
func (k *Kubelet) Config() *rest.Config {
	return &rest.Config{Host: k.server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

// SetLinger replaces the second for which a connection outlives its first direction.
func (k *Kubelet) SetLinger(d time.Duration) { k.linger.Store(int64(d)) }

// Opened returns how many tunnels there have been.
func (k *Kubelet) Opened() int { return int(k.opened.Load()) }

// Streams returns how many connections are being forwarded.
func (k *Kubelet) Streams() int { return int(k.streams.Load()) }

// Tunnels returns how many tunnels are open.
func (k *Kubelet) Tunnels() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.tunnels)
}

// Cut closes every tunnel, as a restart of the kubelet does.
func (k *Kubelet) Cut() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for socket := range k.tunnels {
		_ = socket.Close()
	}
}

// Close stops the kubelet and cuts its tunnels.
func (k *Kubelet) Close() {
	k.server.Close()
	k.Cut()
}

func (k *Kubelet) serve(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("pod")
	addr, err := k.find(r.Context(), r.PathValue("namespace"), name)
	if err != nil {
		http.Error(w, "pod does not exist", http.StatusNotFound)
		return
	}
	socket := r.Context().Value(socketKey{}).(net.Conn)
	k.opened.Add(1)
	k.mu.Lock()
	k.tunnels[socket] = struct{}{}
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.tunnels, socket)
	}()
	portforward.ServePortForward(w, r, sandbox{k, addr}, name, "", &portforward.V4Options{},
		4*time.Hour, 30*time.Second, portforward.SupportedProtocols)
}

// A sandbox is the one life of a pod that a tunnel leads to.
type sandbox struct {
	kubelet *Kubelet
	addr    netip.Addr
}

func (s sandbox) PortForward(ctx context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	s.kubelet.streams.Add(1)
	defer s.kubelet.streams.Add(-1)
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(s.addr, uint16(port)).String())
	if err != nil {
		return fmt.Errorf("failed to connect to localhost:%d inside the pod: %w", port, err)
	}
	defer func() { _, _ = conn.Close(), stream.Close() }()

	ended := make(chan error, 2)
	pump := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pump(stream, conn)
	go pump(conn, stream)
	// containerd passes no half-close on: after one direction has ended, it
	// gives the other a second and closes both.
	first := <-ended
	select {
	case second := <-ended:
		if first == nil {
			return second
		}
	case <-time.After(time.Duration(s.kubelet.linger.Load())):
	}
	return first
}
