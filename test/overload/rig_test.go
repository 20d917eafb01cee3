//go:build lab && linux

package overload

import (
	"bufio"
	"bytes"
	"errors"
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
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

const (
	goMemLimit  = 128 << 20
	memoryCap   = goMemLimit * 10 / 9 // the container's limit for which the chart sets that
	descriptors = 8192
)

var limits = budget.Divide(goMemLimit, descriptors)

// The pools. The first three are flooded, and the pods of the last one hang.
var pools = []string{"shop", "chat", "game", "calm", "stuck"}

// streamPort is the stream door's port for a pool's echo servers. The next one leads to
// [servePlain], and over UDP to [startUDP].
var streamPort = map[string]int{"shop": 9000, "chat": 9010, "game": 9020, "calm": 9030, "stuck": 9040}

// A gateway is `limpet serve` and its pods.
type gateway struct {
	*process.Process
	http, https, dns, admin, file string
	subnets                       int // the last that a flood has used
	pods                          map[string][]netip.Addr
	hang                          sync.RWMutex // while locked, the stuck pool answers nothing
	unused                        sync.Map     // the pods' connections that have brought nothing yet
	peak                          atomic.Int64 // of anonymous resident memory
}

func start(t *testing.T) *gateway {
	// These belong to the lab's namespace. They keep the kernel's share of stalled connections small.
	for _, name := range []string{"tcp_rmem", "tcp_wmem"} {
		process.Check(t, os.WriteFile("/proc/sys/net/ipv4/"+name, []byte("4096 32768 32768"), 0))
	}
	g := &gateway{file: filepath.Join(t.TempDir(), "manifests.yaml"), pods: map[string][]netip.Addr{}}
	g.addPods(t)
	// The timeouts are long so that a flood reaches the limits however slowly the machine sends it.
	g.Process = process.Start(t, "prlimit", fmt.Sprint("--nofile=", descriptors), "env", fmt.Sprint("GOMEMLIMIT=", goMemLimit), "GOMAXPROCS=2",
		process.Limpet(t), "serve", "-f", g.file, "--state-dir", t.TempDir(), "--control=off",
		"--http=127.0.0.1:0", "--https=127.0.0.1:0", "--admin=127.0.0.1:0", "--header-timeout=10m", "--stall-timeout=10m", "--idle-timeout=10m",
		"--dns=127.0.0.1:0", "--dns-trusted-proxies=127.0.0.1", fmt.Sprint("--stream-flow-timeout=", flowTimeout))
	g.http, g.https, g.dns, g.admin = g.Listening("http"), g.Listening("https"), g.Listening("dns"), g.Listening("admin")
	anon := regexp.MustCompile(`RssAnon:\s*(\d+)`)
	repeat(t, "reading the memory in use", 10*time.Millisecond, func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.Pid()))
		m := anon.FindSubmatch(status)
		if m == nil {
			return errors.Join(errors.New("limpet has ended"), err)
		}
		kB, err := strconv.ParseInt(string(m[1]), 10, 64)
		if kB<<10 > g.peak.Load() {
			g.peak.Store(kB << 10)
		}
		return err
	})
	return g
}

// repeat calls step until the test ends, or until it fails the test.
func repeat(t *testing.T, what string, pause time.Duration, step func() error) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(pause) {
			if err := step(); err != nil {
				t.Errorf("%s: %v", what, err)
				return
			}
		}
	})
}

// addPods gives each pool one more pod.
func (g *gateway) addPods(t *testing.T) {
	const ports = "[{name: echo, port: 8080}, {name: plain, port: 8081}, {name: udp, port: 8081, protocol: UDP}]"
	var manifests strings.Builder
	for _, pool := range pools {
		addr, _ := cluster.NextPodIPs()
		pod, err := echo.Start(fmt.Sprint(pool, "-", len(g.pods[pool])), addr, 8080)
		process.Check(t, err)
		t.Cleanup(pod.Close)
		g.startPlain(t, pool, addr)
		startUDP(t, addr)
		g.pods[pool] = append(g.pods[pool], addr)
		var endpoints []string
		for i, addr := range g.pods[pool] {
			endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s], targetRef: {kind: Pod, name: %s-%d}}", addr, pool, i))
		}
		fmt.Fprintf(&manifests, `---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, annotations: {limpet.dev/listen: "%[2]d:8080,%[3]d:8081,%[3]d:8081/udp"}},
 spec: {clusterIP: None, sessionAffinity: ClientIP, ports: %[5]s}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
 addressType: IPv4, ports: %[5]s, endpoints: [%[4]s]}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s, annotations: {limpet.dev/affinity: "header:X-Key, cookie"}},
 spec: {rules: [{host: %[1]s.test, http: {paths: [
  {path: /, pathType: Prefix, backend: {service: {name: %[1]s, port: {name: echo}}}},
  {path: /plain, pathType: Prefix, backend: {service: {name: %[1]s, port: {name: plain}}}}]}}]}}
`, pool, streamPort[pool], streamPort[pool]+1, strings.Join(endpoints, ", "), ports)
	}
	process.Check(t, os.WriteFile(g.file+".new", []byte(manifests.String()), 0o644))
	process.Check(t, os.Rename(g.file+".new", g.file))
}

func (g *gateway) startPlain(t *testing.T, pool string, addr netip.Addr) {
	l, err := net.Listen("tcp", addr.String()+":8081")
	process.Check(t, err)
	process.Serve(t, l, func(conn *net.TCPConn) {
		if pool == "stuck" {
			g.hang.RLock()
			defer g.hang.RUnlock()
		}
		in := bufio.NewReader(conn)
		g.unused.Store(conn, nil)
		_, _ = in.Peek(1)
		g.unused.Delete(conn)
		servePlain(conn, in)
	})
}

// closeUnused is the pods' header timeout. A dial that outlives its request leaves an
// idle connection, which Limpet would keep for a minute.
func (g *gateway) closeUnused() {
	for conn := range g.unused.Range {
		_ = conn.(net.Conn).Close()
	}
}

var filler = make([]byte, 32<<10)

// servePlain is a server cheap enough for floods. /plain/endless is a body with no end.
// Its Keep-Alive header spares the test a minute's wait for idle connections to close.
func servePlain(conn net.Conn, in io.Reader) {
	endless := false
	for lines := bufio.NewScanner(in); lines.Scan(); {
		switch line := lines.Bytes(); {
		case len(line) > 0:
			endless = endless || bytes.HasPrefix(line, []byte("GET /plain/endless"))
		case endless:
			_, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n")
			for err == nil {
				_, err = conn.Write(filler)
			}
			return
		default:
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\nKeep-Alive: timeout=2\r\n\r\n")
		}
	}
}

// askAdmin uses a new connection, as a kubelet does.
func (g *gateway) askAdmin(path string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: process.Patience}
	response, err := client.Get("http://" + g.admin + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// metric sums the series that start with prefix.
func (g *gateway) metric(t *testing.T, prefix string) (sum int) {
	t.Helper()
	text, err := g.askAdmin("/metrics")
	process.Check(t, err)
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			process.Check(t, err)
			sum += int(value)
		}
	}
	return sum
}

func streamAddr(port int) string { return fmt.Sprint("127.0.0.1:", port) }
