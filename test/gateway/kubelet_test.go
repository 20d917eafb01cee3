//go:build lab

package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	relays  sync.WaitGroup
}

func newKubelet(t *testing.T, c *cluster.Cluster) *kubelet {
	k := &kubelet{t: t, cluster: c, echo: filepath.Join(t.TempDir(), "echo-basic")}
	process.Run(t, goTool(t), "build", "-o", k.echo, "sigs.k8s.io/gateway-api/conformance/echo-basic")
	t.Cleanup(k.relays.Wait) // runs after the processes have been killed
	return k
}

// runPods starts each Pod as soon as what it mounts exists, until done is closed.
func (k *kubelet) runPods(done <-chan struct{}) {
	ctx := k.t.Context()
	for {
		pods, err := k.cluster.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
		process.Check(k.t, err)
		for _, pod := range pods.Items {
			if env, ok := k.mount(ctx, &pod); ok {
				k.start(ctx, &pod, env)
			}
		}
		select {
		case <-done:
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (k *kubelet) start(ctx context.Context, pod *corev1.Pod, env []string) {
	addr, _ := cluster.NextPodIPs()
	// The others, for TCP or DNS, serve only tests of features that Limpet does not claim.
	if c := pod.Spec.Containers[0]; strings.Contains(c.Image, "/echo-basic:") && c.Name != "tcp-backend" {
		k.runEcho(pod, addr, env)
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

// mount writes the pod's Secrets and ConfigMaps to files, and returns the variables that name those.
// It reports false if one does not exist yet.
func (k *kubelet) mount(ctx context.Context, pod *corev1.Pod) (env []string, ok bool) {
	core, files := k.cluster.Client.CoreV1(), map[string][]byte{}
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		v := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })]
		if v.Secret != nil {
			secret, err := core.Secrets(pod.Namespace).Get(ctx, v.Secret.SecretName, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil, false
			}
			process.Check(k.t, err)
			for _, item := range v.Secret.Items {
				files[m.MountPath+"/"+item.Path] = secret.Data[item.Key]
			}
			continue
		}
		configMap, err := core.ConfigMaps(pod.Namespace).Get(ctx, v.ConfigMap.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, false
		}
		process.Check(k.t, err)
		for _, item := range v.ConfigMap.Items {
			files[m.MountPath+"/"+item.Path] = []byte(configMap.Data[item.Key])
		}
	}
	for _, e := range pod.Spec.Containers[0].Env {
		if data, ok := files[e.Value]; ok {
			path := filepath.Join(k.t.TempDir(), "file")
			process.Check(k.t, os.WriteFile(path, data, 0o600))
			env = append(env, e.Name+"="+path)
		}
	}
	return env, true
}

// runEcho gives the server ports of its own, since it listens on every address, and
// relays the pod's ports to them.
func (k *kubelet) runEcho(pod *corev1.Pod, addr netip.Addr, env []string) {
	http, h2c, https := cluster.FreePort(), cluster.FreePort(), cluster.FreePort()
	cmd := process.Command(k.t, k.echo)
	cmd.Env = []string{"POD_NAME=" + pod.Name, "NAMESPACE=" + pod.Namespace, fmt.Sprint("HTTP_PORT=", http), fmt.Sprint("H2C_PORT=", h2c)}
	cmd.Env = append(append(cmd.Env, fmt.Sprint("HTTPS_PORT=", https)), env...)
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
	k.relay(netip.AddrPortFrom(addr, 8443), https)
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
