// Package kube gives the port-forward door a cluster: targets named as kubectl
// names them, their pods, and tunnels to those. It asks for no more than
// kubectl port-forward does, and watches pods only if it may.
package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/forward"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/upstream/tunnel"
)

// requestTimeout bounds one read of the API server.
const requestTimeout = 15 * time.Second

// Options say which cluster, and where in it.
type Options struct {
	// Load reads the kubeconfig. It is called again when credentials are refused.
	Load func() (*rest.Config, error)
	// Context is the kubeconfig's name for the cluster.
	Context       string
	Namespace     string
	ClusterDomain string
	// AnyRunning lets pods serve that run but are not ready, as a pod that is
	// named always may: the members of a new replica set wait for a client.
	AnyRunning bool
}

// A Cluster resolves targets, and is their [forward.Dialer].
type Cluster struct {
	opts    Options
	tunnels *tunnel.Client

	mu      sync.Mutex
	config  *rest.Config
	core    *kubeapi.Client
	loaded  time.Time
	dialled map[*affinity.Member]bool
}

// Connect reads the configuration. The caller must close the cluster.
func Connect(opts Options) (*Cluster, error) {
	c := &Cluster{opts: opts, dialled: map[*affinity.Member]bool{}}
	if err := c.load(); err != nil {
		return nil, err
	}
	c.tunnels = tunnel.NewClient(func() *rest.Config {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.config
	})
	return c, nil
}

// Close closes every tunnel.
func (c *Cluster) Close() { c.tunnels.Close() }

func (c *Cluster) load() error {
	c.loaded = time.Now()
	config, err := c.opts.Load()
	if err != nil {
		return err
	}
	if c.config != nil && config.Host != c.config.Host {
		return errors.New("the kubeconfig now names another server")
	}
	config.QPS = -1 // each source paces itself
	core, err := kubeapi.New(config)
	if err == nil {
		c.config, c.core = config, core
	}
	return err
}

func (c *Cluster) client() *kubeapi.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.core
}

// renew reads the kubeconfig again if err blames the credentials: a new login
// puts its token or certificate there. A credential plugin renews by itself.
func (c *Cluster) renew(err error) {
	if err == nil || !apierrors.IsUnauthorized(err) && !strings.Contains(err.Error(), "tls: ") {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.loaded) > 500*time.Millisecond {
		_ = c.load() // the old configuration stays, and its errors are being reported
	}
}

// Dial connects to a pod's port.
func (c *Cluster) Dial(ctx context.Context, m *affinity.Member, port uint16) (forward.Conn, error) {
	defer c.forgetAtEnd(m)
	conn, err := c.tunnels.Dial(ctx, tunnelPod(m), port)
	if err != nil {
		return nil, c.tunnelError(err)
	}
	return conn, nil
}

// Reach opens a new tunnel to a pod.
func (c *Cluster) Reach(ctx context.Context, m *affinity.Member) error {
	defer c.forgetAtEnd(m)
	return c.tunnelError(c.tunnels.Reach(ctx, tunnelPod(m)))
}

// Prepare opens tunnels to a pod until n are ready.
func (c *Cluster) Prepare(ctx context.Context, m *affinity.Member, n int) {
	defer c.forgetAtEnd(m)
	c.tunnels.Prepare(ctx, tunnelPod(m), n)
}

func (c *Cluster) tunnelError(err error) error {
	c.renew(err)
	switch {
	case apierrors.IsForbidden(err):
		return forward.DeniedError(denied(err))
	case apierrors.IsUnauthorized(err):
		return errors.New(loggedOut)
	}
	return err
}

// forgetAtEnd sees to it that a pod's idle tunnels end with its member.
func (c *Cluster) forgetAtEnd(m *affinity.Member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialled[m] {
		return
	}
	c.dialled[m] = true
	context.AfterFunc(m.Context(), func() {
		c.mu.Lock()
		delete(c.dialled, m)
		c.mu.Unlock()
		c.tunnels.Forget(tunnelPod(m))
	})
}

// tunnelPod keeps tunnels by member, not by UID: a pod whose sandbox is made
// anew keeps its UID, but has a new address and so is a new member.
func tunnelPod(m *affinity.Member) tunnel.Pod {
	namespace, name, _ := strings.Cut(m.Name(), "/")
	return tunnel.Pod{Namespace: namespace, Name: name, Life: fmt.Sprintf("%p", m)}
}
