//go:build lab && linux

package stream

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/clients"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// A gateway is `limpet serve` on a watched file.
type gateway struct {
	*process.Process
	t    *testing.T
	path string
}

// serve runs the command through wrapper, if there is one.
func serve(t *testing.T, wrapper []string, manifests string, flags ...string) *gateway {
	g := &gateway{t: t, path: filepath.Join(t.TempDir(), "manifests.yaml")}
	g.write(manifests)
	command := append(append(wrapper, process.Limpet(t), "serve", "-f", g.path, "--state-dir", t.TempDir(),
		"--http=:0", "--https=:0", "--dns=:0", "--admin=127.0.0.1:0", "--control=off"), flags...)
	g.Process = process.Start(t, command[0], command[1:]...)
	g.WaitFor("msg=ready")
	return g
}

func (g *gateway) write(manifests string) {
	process.Check(g.t, os.WriteFile(g.path+".new", []byte(manifests), 0o644))
	process.Check(g.t, os.Rename(g.path+".new", g.path))
}

func (g *gateway) door(name string) string {
	return at(netip.MustParseAddrPort(g.Listening(name)).Port())
}

func (g *gateway) awaitMetric(line string) {
	g.t.Helper()
	process.Eventually(g.t, line, func() bool {
		response, err := http.Get("http://" + g.Listening("admin") + "/metrics")
		process.Check(g.t, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return strings.Contains(string(text), line)
	})
}

func at(port uint16) string { return netip.AddrPortFrom(cluster.NodeIP, port).String() }

func service(name, annotations, spec string) string {
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {%s}}", name, annotations, spec)
}

// slice lists one pod, so that each can have its own port numbers.
func slice(service, pod string, addr netip.Addr, ports string) string {
	return fmt.Sprintf(`
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s-%[2]s, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: %[3]s, ports: [%[4]s], endpoints: [{addresses: [%[5]q], hostname: %[2]s, targetRef: {kind: Pod, name: %[2]s}}]}`,
		service, pod, map[bool]string{true: "IPv4", false: "IPv6"}[addr.Is4()], ports, addr)
}

func startPod(t *testing.T, name string, addr netip.Addr, ports ...uint16) {
	pod, err := echo.Start(name, addr, ports...)
	process.Check(t, err)
	t.Cleanup(pod.Close)
}

// listen starts a pod that runs handle for each TCP connection to port 9000.
func listen(t *testing.T, handle func(*net.TCPConn)) netip.Addr {
	addr, _ := cluster.NextPodIPs()
	l, err := net.Listen("tcp", addr.String()+":9000")
	process.Check(t, err)
	process.Serve(t, l, handle)
	return addr
}

// ask returns the name of the echo pod at the other end.
func ask(conn net.Conn) (string, error) {
	if _, udp := conn.(*net.UDPConn); udp {
		buf := make([]byte, 100)
		_, _ = conn.Write([]byte("who?"))
		_ = conn.SetReadDeadline(time.Now().Add(20 * time.Second))
		n, err := conn.Read(buf)
		return string(buf[:n]), err
	}
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: app.test\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	return response.Header.Get(echo.Header), nil
}

func call(c *clients.Client, network, addr string) (string, error) {
	conn, err := c.Dial(network, addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return ask(conn)
}

func mustCall(t *testing.T, c *clients.Client, network, addr string) string {
	t.Helper()
	pod, err := call(c, network, addr)
	process.Check(t, err)
	return pod
}
