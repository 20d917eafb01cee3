//go:build lab

package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A kubelet stands in for the real one. It runs the suite's own echo server, built
// from its module, as a local process for each Pod that asks for that image.
type kubelet struct {
	t       *testing.T
	cluster *cluster.Cluster
	echo    string
	started map[types.UID]bool
	relays  sync.WaitGroup
}

func newKubelet(t *testing.T, c *cluster.Cluster) *kubelet {
	k := &kubelet{t: t, cluster: c, echo: filepath.Join(t.TempDir(), "echo-basic"), started: map[types.UID]bool{}}
	process.Run(t, goTool(t), "build", "-o", k.echo, "sigs.k8s.io/gateway-api/conformance/echo-basic")
	t.Cleanup(k.relays.Wait) // runs after the processes have been killed
	return k
}

// runPods starts the Pods of every Deployment, and returns when all are ready.
func (k *kubelet) runPods() {
	ctx := k.t.Context()
	process.Eventually(k.t, "every Deployment to be ready", func() bool {
		pods, err := k.cluster.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		process.Check(k.t, err)
		for _, pod := range pods.Items {
			if !k.started[pod.UID] && pod.Spec.NodeName == "" {
				k.started[pod.UID] = true
				k.start(ctx, &pod)
			}
		}
		deployments, err := k.cluster.Client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
		process.Check(k.t, err)
		for _, d := range deployments.Items {
			if d.Status.ReadyReplicas != *d.Spec.Replicas {
				return false
			}
		}
		return true
	})
}

func (k *kubelet) start(ctx context.Context, pod *corev1.Pod) {
	addr, _ := cluster.NextPodIPs()
	// The others, with TLS or DNS, serve only tests of features that Limpet does not claim.
	if c := pod.Spec.Containers[0]; strings.Contains(c.Image, "/echo-basic:") && len(c.VolumeMounts) == 0 {
		k.runEcho(pod, addr)
	}
	pods := k.cluster.Client.CoreV1().Pods(pod.Namespace)
	process.Check(k.t, pods.Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Target:     corev1.ObjectReference{Kind: "Node", Name: cluster.NodeName},
	}, metav1.CreateOptions{}))
	status := fmt.Sprintf(`{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`, addr)
	_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	process.Check(k.t, err)
}

// runEcho gives the server ports of its own, since it listens on every address, and
// relays the pod's ports to them.
func (k *kubelet) runEcho(pod *corev1.Pod, addr netip.Addr) {
	http, h2c := cluster.FreePort(), cluster.FreePort()
	cmd := process.Command(k.t, k.echo)
	cmd.Env = []string{"POD_NAME=" + pod.Name, "NAMESPACE=" + pod.Namespace, fmt.Sprint("HTTP_PORT=", http), fmt.Sprint("H2C_PORT=", h2c)}
	if slices.ContainsFunc(pod.Spec.Containers[0].Env, func(e corev1.EnvVar) bool { return e.Name == "GRPC_ECHO_SERVER" }) {
		cmd.Env = append(cmd.Env, "GRPC_ECHO_SERVER=1")
	}
	cmd.Stdout = io.Discard // a line per request
	process.StartCmd(k.t, cmd)
	process.Eventually(k.t, pod.Name+" to listen", func() bool {
		conn, err := dialLocal(http)
		return err == nil && conn.Close() == nil
	})
	k.relay(netip.AddrPortFrom(addr, 3000), http)
	k.relay(netip.AddrPortFrom(addr, 3001), h2c)
}

func dialLocal(port uint16) (net.Conn, error) { return net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)) }

func (k *kubelet) relay(from netip.AddrPort, to uint16) {
	l, err := net.Listen("tcp", from.String())
	process.Check(k.t, err)
	k.t.Cleanup(func() { _ = l.Close() })
	pipe := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src)
		_ = dst.Close()
	}
	k.relays.Go(func() {
		for {
			front, err := l.Accept()
			if err != nil {
				return
			}
			back, err := dialLocal(to)
			if err != nil {
				_ = front.Close()
				continue
			}
			k.relays.Go(func() { pipe(front, back) })
			k.relays.Go(func() { pipe(back, front) })
		}
	})
}
