//go:build lab && linux

package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/test/netlab"
	"limpet.dev/limpet/test/process"
)

// A node is a lab with an agent on it.
type node struct {
	*netlab.Lab
	t     *testing.T
	flags []string
	agent *process.Process
	admin string
	dir   string
	// registry has the metrics of a door that runs in this process.
	registry *prometheus.Registry
}

// newNode is for an agent that reads files, with no kube-proxy behind it.
func newNode(t *testing.T, flags ...string) *node {
	t.Parallel()
	return newSerialNode(t, flags...)
}

func newSerialNode(t *testing.T, flags ...string) *node {
	dir := t.TempDir()
	return &node{Lab: netlab.New(t), t: t, dir: dir, flags: append(flags, "-f", filepath.Join(dir, "all.yaml"))}
}

func (n *node) limpet(args ...string) *process.Process {
	n.t.Helper()
	return process.StartCmd(n.t, n.Node.Command(n.t, process.Limpet(n.t), append([]string{"agent"}, args...)...))
}

func (n *node) start() {
	n.t.Helper()
	n.agent = n.limpet(append([]string{"--node-name=node-1", "--admin=127.0.0.1:0", "--log-level=debug"}, n.flags...)...)
	n.admin = n.agent.Listening("admin")
	n.agent.WaitFor("msg=applied")
}

func (n *node) stop() {
	n.t.Helper()
	if status := n.agent.Stop(); status != 0 {
		n.t.Errorf("the agent exited with status %d", status)
	}
	if out := n.agent.Output(); strings.Contains(out, "kernel refuse") {
		n.t.Errorf("the kernel refused a transaction:\n%s", out)
	}
	n.agent = nil
}

// write replaces the manifests, and waits for a running agent to apply them.
func (n *node) write(manifests ...fmt.Stringer) {
	n.t.Helper()
	// The last Service of a batch to be logged, which changes every time.
	text := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {namespace: zz, name: mark-%d}\nspec: {ports: [{port: 1}]}\n", n.applied())
	mark := fmt.Sprintf("service=zz/mark-%d ", n.applied())
	for _, m := range manifests {
		text += "---\n" + m.String()
	}
	process.Check(n.t, os.WriteFile(filepath.Join(n.dir, "next"), []byte(text), 0o600))
	process.Check(n.t, os.Rename(filepath.Join(n.dir, "next"), filepath.Join(n.dir, "all.yaml")))
	if n.agent != nil {
		n.agent.WaitFor(mark)
	}
}

func (n *node) applied() int {
	if n.agent == nil {
		return 0
	}
	return strings.Count(n.agent.Output(), "msg=applied")
}

func (n *node) nft(args ...string) string {
	n.t.Helper()
	return process.RunCmd(n.t, n.Node.Command(n.t, "nft", args...))
}

// pins returns the clients in a Service's IPv4 pin map.
func (n *node) pins(service string) []string {
	n.t.Helper()
	return regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`).FindAllString(n.nft("list", "map", "inet", "limpet", "pins4/default/"+service), -1)
}

func (n *node) get(path string) (status int, body string) {
	n.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, network, addr string) (conn net.Conn, err error) {
		err = n.Node.Do(func() error {
			conn, err = net.Dial(network, addr)
			return err
		})
		return conn, err
	}}}
	response, err := client.Get("http://" + n.admin + path)
	process.Check(n.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	process.Check(n.t, err)
	return response.StatusCode, string(text)
}

// metric is -1 for one that is not there yet.
func (n *node) metric(name string) int {
	n.t.Helper()
	_, text := n.get("/metrics")
	match := regexp.MustCompile(`(?m)^limpet_agent_` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(text)
	if match == nil {
		return -1
	}
	value, err := strconv.ParseFloat(match[1], 64)
	process.Check(n.t, err)
	return int(value)
}

func (n *node) waitForMetric(name string, want int) {
	n.t.Helper()
	process.Eventually(n.t, fmt.Sprintf("%s to be %d", name, want), func() bool { return n.metric(name) == want })
}

// A pod is an endpoint in both families.
type pod struct {
	name       string
	address    int
	node       string // node-1
	conditions string
	// ports are where it serves the Service's a, b and c; zero for one that it lacks.
	ports [3]uint16
	stop  func()
}

// run starts a pod, by default on ports 8000 to 8002.
func (n *node) run(p pod) pod {
	n.t.Helper()
	if p.ports == [3]uint16{} {
		p.ports = [3]uint16{8000, 8001, 8002}
	}
	stop4, stop6 := serve(n.t, n.Lab, p.name, v4.Pod(p.address), p.ports[:]...), serve(n.t, n.Lab, p.name, v6.Pod(p.address), p.ports[:]...)
	p.stop = func() { stop4(); stop6() }
	return p
}

// runPods starts web-from to web-(to-1).
func (n *node) runPods(from, to int) (pods []pod) {
	n.t.Helper()
	for i := from; i < to; i++ {
		pods = append(pods, n.run(pod{name: fmt.Sprint("web-", i), address: i}))
	}
	return pods
}

// A service is an annotated, dual-stack Service with its slices.
type service struct {
	name        string // web
	number      int    // picks its addresses and node ports
	annotations string
	spec        string
	status      string
	pods        []pod
}

func (s service) ip4() netip.Addr {
	return netip.AddrFrom4([4]byte{10, 96, byte(1 + s.number>>8), byte(s.number)})
}
func (s service) ip6() netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("fd00:10:96::1:%x", s.number))
}

func (s service) nodePorts(addr netip.Addr) []port {
	first := uint16(30000 + 3*s.number)
	return []port{tcp(addr, first), tcp(addr, first+1), udp(addr, first+2)}
}

func (s service) String() string {
	if s.name == "" {
		s.name = "web"
	}
	first := 30000 + 3*s.number
	text := fmt.Sprintf(`apiVersion: v1
kind: Service
metadata:
  name: %q
  annotations: {limpet.dev/affinity: client-ip, %s}
spec: {type: LoadBalancer, clusterIP: %s, clusterIPs: [%[3]s, "%s"], ports: [{name: a, port: 1000, nodePort: %d},
  {name: b, port: 1001, nodePort: %d}, {name: c, port: 1002, nodePort: %d, protocol: UDP}], %s}
status: {%s}
`, s.name, s.annotations, s.ip4(), s.ip6(), first, first+1, first+2, s.spec, s.status)
	for i, p := range s.pods {
		var ports []string
		for j, spec := range []string{"name: a", "name: b", "name: c, protocol: UDP"} {
			if p.ports[j] != 0 {
				ports = append(ports, fmt.Sprintf("{%s, port: %d}", spec, p.ports[j]))
			}
		}
		if p.node == "" {
			p.node = "node-1"
		}
		for j, f := range []netlab.Family{v4, v6} {
			text += fmt.Sprintf(`---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: slice-%d-%d-%d, labels: {kubernetes.io/service-name: %q}}
addressType: IPv%d
ports: [%s]
endpoints: [{addresses: ["%s"], nodeName: %s, conditions: {%s}, targetRef: {kind: Pod, name: %q}}]
`, s.number, i, j, s.name, 4+2*j, strings.Join(ports, ", "), f.Pod(p.address), p.node, p.conditions, p.name)
		}
	}
	return text
}

type manifest string

func (m manifest) String() string { return string(m) }
