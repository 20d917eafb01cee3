//go:build lab && linux

package stream

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/pires/go-proxyproto"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/clients"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func ingress(name, annotations, host, service string, port int) string {
	return fmt.Sprintf(`
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, spec: {rules: [{host: %q,
 http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {number: %d}}}}]}}]}}`, name, annotations, host, service, port)
}

func TestOneClientGetsOnePodOnEveryDoor(t *testing.T) {
	machines := clients.New(t, 12)
	t.Run("pins in memory", func(t *testing.T) { onePodOnEveryDoor(t, machines, "memory") })
	// With a store, a client's first pick leaves the loop that read its packet.
	t.Run("pins in a file", func(t *testing.T) { onePodOnEveryDoor(t, machines, "file:"+filepath.Join(t.TempDir(), "pins")) })
}

func onePodOnEveryDoor(t *testing.T, machines []*clients.Client, pins string) {
	manifests := service("app", `limpet.dev/listen: "1000,1001,5004/udp,30000-30100/udp,31000-31010"`, `clusterIP: None, sessionAffinity: ClientIP,
 ports: [{name: a, port: 1000}, {name: b, port: 1001, targetPort: named}, {name: c, port: 5004, protocol: UDP}]`) + ingress("app", "", "app.test", "app", 1000)
	names := map[string]string{}
	addPods := func(from, to int) {
		for i := from; i < to; i++ {
			name := fmt.Sprint("app-", i)
			addr, _ := cluster.NextPodIPs()
			startPod(t, name, addr, 1000, uint16(2000+i), 5004, 30000, 30100, 31005)
			manifests += slice("app", name, addr, fmt.Sprintf("{name: a, port: 1000}, {name: b, port: %d}, {name: c, port: 5004, protocol: UDP}", 2000+i))
			names[addr.String()] = name
		}
	}
	addPods(0, 3)
	g := serve(t, nil, manifests, "--stream-bind", cluster.NodeIP.String(), "--pins", pins)
	resolve := func(c *clients.Client, name string) string {
		conn, err := c.Dial("udp", g.door("dns"))
		process.Check(t, err)
		defer conn.Close()
		q := new(dns.Msg).SetQuestion(name+".default.svc.cluster.local.", dns.TypeA)
		reply, _, err := (&dns.Client{Timeout: process.Patience}).ExchangeWithConn(q, &dns.Conn{Conn: conn})
		if process.Check(t, err); len(reply.Answer) != 1 {
			return ""
		}
		return names[reply.Answer[0].(*dns.A).A.String()]
	}
	podsOf := func() (pods map[netip.Addr]string, used map[string]bool) {
		pods, used = map[netip.Addr]string{}, map[string]bool{}
		for i, c := range machines {
			if first := []string{"dns", "tcp", "udp"}[i%3]; first != "dns" {
				mustCall(t, c, first, at(map[string]uint16{"tcp": 1000, "udp": 5004}[first]))
			}
			pod := resolve(c, "app")
			pods[c.Addr], used[pod] = pod, true
			for network, addrs := range map[string][]string{"tcp": {at(1000), at(1001), at(31005), g.door("http")}, "udp": {at(5004), at(30000), at(30100)}} {
				for _, addr := range addrs {
					if got := mustCall(t, c, network, addr); got != pod {
						t.Errorf("%s has %q in DNS, and %q at %s/%s", c.Addr, pod, got, addr, network)
					}
				}
			}
		}
		return pods, used
	}
	before, used := podsOf()
	if len(used) != 3 {
		t.Errorf("the clients reach %v", used)
	}
	addPods(3, 6)
	g.write(manifests)
	process.Eventually(t, "the new pods are known", func() bool { return resolve(machines[0], "app-5.app") != "" })
	if after, _ := podsOf(); !maps.Equal(before, after) {
		t.Errorf("before a scale-up: %v\nafter: %v", before, after)
	}
}

// A connected socket takes replies only from the address that it sent to, and
// the kernel would choose that of the client's link.
func TestRepliesLeaveFromTheAddressThatTheClientUsed(t *testing.T) {
	_, pod := cluster.NextPodIPs()
	startPod(t, "app-0", pod, 5004)
	serve(t, nil, service("app", `limpet.dev/listen: "5005:5004/udp"`, `ports: [{port: 5004, protocol: UDP}]`)+slice("app", "app-0", pod, "{port: 5004, protocol: UDP}"))
	c := clients.New(t, 1)[0]
	for _, addr := range []netip.Addr{cluster.NodeIP, cluster.NodeIP6, c.Addr.Prev(), c.Addr6.Prev()} {
		if got := mustCall(t, c, "udp", netip.AddrPortFrom(addr, 5005).String()); got != "app-0" {
			t.Errorf("at %s: %q", addr, got)
		}
	}
}

func TestListenersFollowTheAnnotation(t *testing.T) {
	pod, _ := cluster.NextPodIPs()
	startPod(t, "app-0", pod, 1000)
	app := func(name, listen string) string {
		return service(name, fmt.Sprintf("limpet.dev/listen: %q", listen), `ports: [{port: 1000}]`) + slice(name, "app-0", pod, "{port: 1000}")
	}
	occupant, err := net.Listen("tcp", ":2002")
	process.Check(t, err)
	defer occupant.Close()
	g, c := serve(t, nil, app("app", "2000:1000")), clients.New(t, 1)[0]
	open, err := c.Dial("tcp", at(2000))
	process.Check(t, err)
	defer open.Close()

	g.write(app("app", "2001:1000") + app("busy", "2002:1000") + app("bad", "70000/tpc"))
	g.WaitFor(`default/bad.*limpet.dev/listen`)
	g.WaitFor(`default/busy.*port 2002/tcp cannot be opened`)
	mustCall(t, c, "tcp", at(2001))
	if _, err := call(c, "tcp", at(2000)); err == nil {
		t.Error("the old port is still open")
	}
	_, err = ask(open)
	process.Check(t, err)
	process.Check(t, occupant.Close())
	process.Eventually(t, "the busy port opens", func() bool { _, err := call(c, "tcp", at(2002)); return err == nil })
}

func TestProxyProtocolFromHAProxyToThePod(t *testing.T) {
	pod := listen(t, func(conn *net.TCPConn) { fmt.Fprint(conn, proxyproto.NewConn(conn).RemoteAddr()) })
	g := serve(t, nil, service("app", `limpet.dev/listen: "9001:9000", limpet.dev/proxy-protocol: v2`, `ports: [{port: 9000}]`)+slice("app", "app-0", pod, "{port: 9000}"),
		"--proxy-protocol=stream", "--trusted-proxies=127.0.0.1")
	config := filepath.Join(t.TempDir(), "haproxy.cfg")
	process.Check(t, os.WriteFile(config, []byte(`
global
  maxconn 100
defaults
  timeout connect 1m
  timeout client 1m
  timeout server 1m
listen v1
  bind :9101
  server limpet 127.0.0.1:9001 send-proxy
listen v2
  bind :9102
  server limpet 127.0.0.1:9001 send-proxy-v2 proxy-v2-options crc32c
`), 0o644))
	process.Start(t, "haproxy", "-db", "-f", config).WaitForPort("127.0.0.1:9102")

	junk, err := net.Dial("tcp", "127.0.0.1:9001")
	process.Check(t, err)
	defer junk.Close()
	fmt.Fprint(junk, "PROXY nonsense\r\n")
	g.awaitMetric(`limpet_stream_errors_total{pool="default/app",protocol="tcp",reason="proxy-header"} 1`)

	c := clients.New(t, 1)[0]
	for _, port := range []uint16{9101, 9102, 9001} {
		conn, err := c.Dial("tcp", at(port))
		process.Check(t, err)
		defer conn.Close()
		if got, err := io.ReadAll(conn); string(got) != conn.LocalAddr().String() {
			t.Errorf("through port %d the pod saw %q, not %s: %v", port, got, conn.LocalAddr(), err)
		}
	}
}

func TestPassthroughReachesEveryMember(t *testing.T) {
	manifests := service("db", "", `ports: [{port: 9000}]`) +
		ingress("db", `limpet.dev/tls-passthrough: "true", limpet.dev/pod-host: "{pod}.db.test"`, "*.db.test", "db", 9000)
	var server *httptest.Server
	for _, name := range []string{"db-0", "db-1", "db-2"} {
		addr, _ := cluster.NextPodIPs()
		l, err := net.Listen("tcp", addr.String()+":9000")
		process.Check(t, err)
		server = &httptest.Server{Listener: l, Config: &http.Server{Handler: echo.Handler(name)}}
		server.StartTLS()
		t.Cleanup(server.Close)
		manifests += slice("db", name, addr, "{port: 9000}")
	}
	g, c := serve(t, nil, manifests), clients.New(t, 1)[0]
	for _, name := range []string{"db-0", "db-1", "db-2", "db-3"} {
		conn, err := c.Dial("tcp", g.door("https"))
		process.Check(t, err)
		defer conn.Close()
		secure := tls.Client(conn, &tls.Config{ServerName: name + ".db.test", InsecureSkipVerify: true})
		switch got, err := ask(secure); {
		case name == "db-3":
			if err == nil || !strings.Contains(err.Error(), "unrecognized name") {
				t.Errorf("a pod that does not exist: %q, %v", got, err)
			}
		case got != name || !secure.ConnectionState().PeerCertificates[0].Equal(server.Certificate()):
			t.Errorf("%s: got %q, %v, or a certificate that is not the pod's", name, got, err)
		}
	}
}
