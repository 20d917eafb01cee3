// Package cluster runs a real Kubernetes control plane for tests and benchmarks, with
// no container engine. The test plays the kubelet: it sets each Pod's status, and the
// real controllers write the EndpointSlices.
package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"limpet.dev/limpet/test/process"
)

// NodeName is the Node that every cluster starts with.
const NodeName = "node-1"

// A Cluster is etcd, kube-apiserver with RBAC, and kube-controller-manager. Its
// methods fail the test that it belongs to; [Cluster.For] lends it to a subtest.
type Cluster struct {
	// These are an administrator's.
	Config     *rest.Config
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
	Kubeconfig string

	t     process.T
	plane *controlPlane
}

type controlPlane struct {
	t           process.T
	dir         string
	flags       []string
	controllers []string
	ownAccounts bool // each controller has its own
	apiServer   *process.Process
}

// An Option changes how the control plane starts.
type Option func(*controlPlane)

// Controllers replaces the default, endpointslice-controller. With none,
// kube-controller-manager does not run.
func Controllers(names ...string) Option {
	return func(p *controlPlane) { p.controllers = names }
}

// Workloads runs the controllers of Deployments, StatefulSets, Jobs and disruption budgets too, under
// the accounts by which a webhook tells them apart. The API server calls a webhook's pods directly.
func Workloads(p *controlPlane) {
	for _, name := range []string{"deployment", "replicaset", "statefulset", "job", "disruption", "garbage-collector"} {
		p.controllers = append(p.controllers, name+"-controller")
	}
	p.ownAccounts, p.flags = true, append(p.flags, "--enable-aggregator-routing")
}

// Start starts a cluster, which takes seconds of CPU: share one among subtests. The
// program must have called [Main] or [Isolate].
func Start(t process.T, options ...Option) *Cluster {
	t.Helper()
	if !isolated {
		t.Fatalf("a cluster needs a network of its own: add func TestMain(m *testing.M) { cluster.Main(m) }")
	}
	p := &controlPlane{t: t, dir: t.TempDir(), controllers: []string{"endpointslice-controller"}}
	c := &Cluster{t: t, plane: p}
	c.configureAPIServer(c.startEtcd())
	for _, option := range options {
		option(p)
	}
	c.StartAPIServer()
	if len(p.controllers) > 0 {
		process.StartCmd(t, c.command("kube-controller-manager", "--kubeconfig="+c.Kubeconfig,
			"--controllers="+strings.Join(p.controllers, ","), "--leader-elect=false", "--secure-port=0",
			"--kube-api-qps=1000", "--kube-api-burst=1000", fmt.Sprint("--use-service-account-credentials=", p.ownAccounts)))
	}
	c.AddNode(NodeName, NodeIP)
	return c
}

// For returns the same cluster, with failures and cleanups going to t.
func (c *Cluster) For(t process.T) *Cluster {
	lent := *c
	lent.t = t
	return &lent
}

func (c *Cluster) startEtcd() (url string) {
	url = fmt.Sprintf("http://127.0.0.1:%d", FreePort())
	process.StartCmd(c.t, c.command("etcd", "--data-dir="+filepath.Join(c.plane.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+url, "--advertise-client-urls="+url,
		fmt.Sprintf("--listen-peer-urls=http://127.0.0.1:%d", FreePort()),
	)).WaitFor(`(?i)serving .*client`)
	return url
}

func (c *Cluster) configureAPIServer(etcd string) {
	c.t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey(NodeIP.String(), nil, nil)
	c.check("making a certificate", err)
	signer, err := keyutil.MakeEllipticPrivateKeyPEM()
	c.check("making a signing key", err)
	token, port := rand.Text(), FreePort()
	signerFile := c.write("signer.key", signer)
	c.plane.flags = []string{
		"--etcd-servers=" + etcd,
		"--bind-address=" + NodeIP.String(), "--advertise-address=" + NodeIP.String(), fmt.Sprint("--secure-port=", port),
		"--tls-cert-file=" + c.write("server.crt", certificate), "--tls-private-key-file=" + c.write("server.key", key),
		"--token-auth-file=" + c.write("tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + signerFile, "--service-account-signing-key-file=" + signerFile,
		"--disable-admission-plugins=ServiceAccount", // no controller makes the default accounts
		fmt.Sprintf("--service-cluster-ip-range=%v,%v", ServiceRange, ServiceRange6),
		"--enable-priority-and-fairness=false", "--profiling=false",
	}
	c.Config = &rest.Config{
		Host:            "https://" + netip.AddrPortFrom(NodeIP, port).String(),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1,
	}
	c.Client, err = kubernetes.NewForConfig(c.Config)
	c.check("making a client", err)
	c.Dynamic, err = dynamic.NewForConfig(c.Config)
	c.check("making a client", err)
	c.Kubeconfig = c.WriteKubeconfig(c.Config)
}

// StopAPIServer kills kube-apiserver. Its data stays in etcd.
func (c *Cluster) StopAPIServer() { c.plane.apiServer.Kill() }

// StartAPIServer starts kube-apiserver, at the same address, and waits until it is ready.
func (c *Cluster) StartAPIServer() {
	c.t.Helper()
	server := process.StartCmd(c.plane.t, c.command("kube-apiserver", c.plane.flags...))
	c.plane.apiServer = server
	process.Eventually(c.t, "the API server to be ready", func() bool {
		if server.Exited() {
			c.t.Fatalf("kube-apiserver ended")
		}
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		api := c.Client.Discovery().RESTClient()
		return api.Get().AbsPath("/readyz").Do(ctx).Error() == nil &&
			api.Get().AbsPath("/api/v1/namespaces/default/services/kubernetes").Do(ctx).Error() == nil
	})
}

// RestartAPIServer stops and starts kube-apiserver.
func (c *Cluster) RestartAPIServer() {
	c.t.Helper()
	c.StopAPIServer()
	c.StartAPIServer()
}

// command trades memory for CPU: these programs spend much of their start collecting garbage.
func (c *Cluster) command(name string, args ...string) *exec.Cmd {
	c.t.Helper()
	cmd := process.Command(c.t, name, args...)
	cmd.Env = append(cmd.Env, "GOGC=400")
	return cmd
}

func (c *Cluster) write(name string, data []byte) (path string) {
	c.t.Helper()
	path = filepath.Join(c.plane.dir, name)
	c.check("writing "+name, os.WriteFile(path, data, 0o600))
	return path
}

func (c *Cluster) check(doing string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%s: %v", doing, err)
	}
}
