//go:build lab

package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path"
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
	"limpet.dev/limpet/test/tools"
)

// A kubelet stands in for the real one. It runs the suite's own echo server, built
// from its module, as a local process for each Pod that asks for that image, and CoreDNS for the other.
type kubelet struct {
	t       *testing.T
	cluster *cluster.Cluster
	echo    string
	logs    string // a directory with a file for each Pod
	relays  sync.WaitGroup
}

func newKubelet(t *testing.T, c *cluster.Cluster) *kubelet {
	k := &kubelet{t: t, cluster: c, echo: filepath.Join(t.TempDir(), "echo-basic"), logs: t.TempDir()}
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
	if strings.Contains(pod.Spec.Containers[0].Image, "/echo-basic:") {
		k.runEcho(pod, addr, env)
	} else {
		k.runCoreDNS(addr)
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

// mount writes the pod's Secrets and ConfigMaps to files, and returns its variables, which name those.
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
			file := filepath.Join(k.t.TempDir(), "file")
			process.Check(k.t, os.WriteFile(file, data, 0o600))
			env = append(env, e.Name+"="+file)
		} else if e.Value != "" {
			env = append(env, e.Name+"="+e.Value)
		}
	}
	return env, true
}

// runEcho gives the server ports of its own, since it listens on every address, and
// relays the pod's ports to them.
func (k *kubelet) runEcho(pod *corev1.Pod, addr netip.Addr, env []string) {
	plain, h2c, secure := cluster.FreePort(), cluster.FreePort(), cluster.FreePort()
	cmd := process.Command(k.t, k.echo)
	cmd.Env = append(env, "POD_NAME="+pod.Name, "NAMESPACE="+pod.Namespace)
	for name, port := range map[string]uint16{"HTTP": plain, "TCP": plain, "UDP": plain, "H2C": h2c, "HTTPS": secure, "TLS": secure} {
		cmd.Env = append(cmd.Env, fmt.Sprint(name, "_PORT=", port))
	}
	log, err := os.Create(filepath.Join(k.logs, pod.Name))
	process.Check(k.t, err)
	k.t.Cleanup(func() { _ = log.Close() })
	cmd.Stdout = log
	process.StartCmd(k.t, cmd)
	if slices.Contains(env, "UDP_ECHO_SERVER=1") {
		process.Eventually(k.t, pod.Name+" to answer", func() bool { return askLocal(plain, []byte("ready?")) != nil })
		k.relayUDP(netip.AddrPortFrom(addr, 8080), plain)
		return
	}
	process.Eventually(k.t, pod.Name+" to listen", func() bool {
		conn, err := dialLocal(plain)
		return err == nil && conn.Close() == nil
	})
	k.relay(netip.AddrPortFrom(addr, 3000), plain)
	k.relay(netip.AddrPortFrom(addr, 3001), h2c)
	k.relay(netip.AddrPortFrom(addr, 8443), secure)
}

// runCoreDNS serves the one zone that the suite asks about. The suite's own Corefile would also forward to public resolvers.
func (k *kubelet) runCoreDNS(addr netip.Addr) {
	corefile := filepath.Join(k.t.TempDir(), "Corefile")
	process.Check(k.t, os.WriteFile(corefile, fmt.Appendf(nil, "foo.bar.com:53 {\nbind %s\nwhoami\n}\n", addr), 0o600))
	process.Start(k.t, tools.Path(k.t, "coredns"), "-conf", corefile).WaitFor("CoreDNS-")
}

// podLogs answers requests for a Pod's log, which the API server would pass to a kubelet. It gives the whole log.
type podLogs struct {
	dir string
	api http.RoundTripper
}

func (l podLogs) RoundTrip(req *http.Request) (*http.Response, error) {
	pod, ok := strings.CutSuffix(req.URL.Path, "/log")
	if !ok {
		return l.api.RoundTrip(req)
	}
	log, err := os.Open(filepath.Join(l.dir, path.Base(pod)))
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: log, Request: req}, nil
}

// askLocal returns the answer to a datagram, or nil.
func askLocal(port uint16, question []byte) []byte {
	conn, err := net.Dial("udp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, _ = conn.Write(question)
	answer := make([]byte, 4096)
	n, err := conn.Read(answer)
	if err != nil {
		return nil
	}
	return answer[:n]
}

func (k *kubelet) relayUDP(from netip.AddrPort, to uint16) {
	socket, err := net.ListenPacket("udp", from.String())
	process.Check(k.t, err)
	k.t.Cleanup(func() { _ = socket.Close() })
	k.relays.Go(func() {
		for question := make([]byte, 4096); ; {
			n, client, err := socket.ReadFrom(question)
			if err != nil {
				return
			}
			if answer := askLocal(to, question[:n]); answer != nil {
				_, _ = socket.WriteTo(answer, client)
			}
		}
	})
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
