//go:build lab

// Package forward tests limpet forward beside kubectl port-forward, through a
// real API server and Kubernetes' own streaming server.
package forward

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

type lab struct {
	*cluster.Cluster
	t       *testing.T
	kubelet *kubelet.Kubelet
}

func TestForward(t *testing.T) {
	c := cluster.Start(t)
	k := kubelet.Start(kubelet.PodIP(c.Client))
	t.Cleanup(k.Close)
	if err := k.Register(t.Context(), c.Client, cluster.NodeName); err != nil {
		t.Fatal(err)
	}
	process.Limpet(t)
	run := func(t *testing.T, name string, parallel bool, test func(lab)) {
		t.Run(name, func(t *testing.T) {
			if parallel {
				t.Parallel()
			}
			test(lab{c.For(t), t, k})
		})
	}
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(lab){
			"kubectl's arguments": testArguments, "bad input": testBadInput, "plugin": testPlugin, "terminal": testTerminal,
			"spread": testSpread, "key": testKey, "each pod": testEachPod, "valkey": testValkey,
			"deleted pod": testDeletedPod, "least rights": testLeastRights, "credentials": testCredentials,
			"no ready pod": testNoReadyPod, "new selector": testNewSelector, "rough clients": testRoughClients,
			"transports": testTransports,
		} {
			run(t, name, true, test)
		}
	})
	// These count or break what all share.
	run(t, "leaks", false, testLeaks)
	run(t, "outages", false, testOutages)
}

// app adds a Service with port 80, named web, and its pods.
func (l lab) app(name string, pods int) []*cluster.Pod {
	l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s},
  spec: {selector: {app: %[1]s}, ports: [{name: web, port: 80, targetPort: http}]}}`, name))
	return l.AddPods(name, 0, pods)
}

type forwarder struct{ *process.Process }

// limpet starts limpet forward. A --kubeconfig among the arguments outranks the administrator's.
func (l lab) limpet(args ...string) forwarder {
	return forwarder{process.Start(l.t, process.Limpet(l.t), append([]string{"forward", "--kubeconfig", l.Kubeconfig}, args...)...)}
}

func (l lab) kubectl(args ...string) forwarder {
	return forwarder{process.Start(l.t, "kubectl", append([]string{"port-forward", "--kubeconfig", l.Kubeconfig, "--cache-dir", l.t.TempDir()}, args...)...)}
}

func (f forwarder) addr() string { return f.WaitFor(`Forwarding from (127\S+) -> \d+\n`)[1] }

func (f forwarder) pod() string { return f.WaitFor(`using default/([\w-]+),`)[1] }

func (l lab) dial(addr string) net.Conn {
	l.t.Helper()
	conn, err := net.Dial("tcp", addr)
	l.check(err)
	l.t.Cleanup(func() { conn.Close() })
	l.check(conn.SetDeadline(time.Now().Add(process.Patience)))
	return conn
}

// askOn returns the name of the echo pod at the end of a connection, and leaves that open.
func askOn(conn net.Conn) (string, error) {
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: pod\r\n\r\n"); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReaderSize(conn, 512), nil)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return response.Header.Get(echo.Header), err
}

func tryAsk(addr string) (string, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(process.Patience))
	return askOn(conn)
}

func (l lab) ask(addr string) string {
	l.t.Helper()
	pod, err := tryAsk(addr)
	l.check(err)
	return pod
}

// askLater makes a request that is expected to wait. The result is a pod's name or an error's text.
func askLater(addr string) <-chan string {
	answer := make(chan string, 1)
	go func() {
		pod, err := tryAsk(addr)
		if err != nil {
			pod = err.Error()
		}
		answer <- pod
	}()
	return answer
}

func (l lab) expect(what, got, want string) {
	l.t.Helper()
	if got != want {
		l.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (l lab) check(err error) {
	l.t.Helper()
	process.Check(l.t, err)
}

func (l lab) read(path string) string {
	l.t.Helper()
	data, err := os.ReadFile(path)
	l.check(err)
	return string(data)
}

func named(pods []*cluster.Pod, name string) *cluster.Pod {
	for _, pod := range pods {
		if pod.Name == name {
			return pod
		}
	}
	return nil
}

func port() string { return fmt.Sprint(cluster.FreePort()) }

func linesWith(text, prefix string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			b.WriteString(line)
		}
	}
	return b.String()
}
