package stream

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	sticky   = snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.ClientIP}}}
)

type pools map[string]*affinity.Pool

func (p pools) Pool(name string) *affinity.Pool {
	if p[name] == nil {
		p[name] = affinity.NewPool(name, affinity.Options{})
	}
	return p[name]
}

// A rig is a door, with one of the engines, and the pool ns/app behind it.
type rig struct {
	*testing.T
	*Door
	pools    pools
	pool     *affinity.Pool
	registry *prometheus.Registry
}

const fastestEngine = false

var engines = map[string]bool{"fastest": fastestEngine, "portable": true}

// eachEngine runs a test with the I/O of this system and with that of the others.
func eachEngine(t *testing.T, opts Options, test func(r *rig)) {
	t.Parallel()
	for name, portable := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, opts, portable))
		})
	}
}

func newRig(t *testing.T, opts Options, portable bool) *rig {
	r := &rig{T: t, pools: pools{}, registry: prometheus.NewRegistry()}
	opts.Pools, opts.Metrics, r.pool = r.pools, r.registry, r.pools.Pool("ns/app")
	if !opts.Bind.IsValid() {
		opts.Bind = loopback
	}
	r.Door = newDoor(opts, portable)
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.Shutdown(ctx)
		for _, m := range r.pool.Members() {
			if n := m.Connections(); n != 0 {
				t.Errorf("%s has %d holds after the shutdown", m.Name(), n)
			}
		}
	})
	return r
}

// streamTo leads a free port to the pods' port named after the protocol.
func streamTo(protocol affinity.Protocol) snapshot.Stream {
	return snapshot.Stream{
		Owner: finding.Ref{Kind: "Service", Namespace: "ns", Name: "app"}, Protocol: protocol,
		Target: snapshot.Target{Pool: "ns/app", Port: protocol.String(), Policy: sticky},
	}
}

func (r *rig) apply(streams ...snapshot.Stream) {
	r.Helper()
	if findings := r.Apply(&snapshot.Snapshot{Streams: streams}); len(findings) > 0 {
		r.Fatal(findings)
	}
}

// serve gives the pool its pods, and opens a TCP and a UDP port to them.
func (r *rig) serve(pods ...affinity.Pod) {
	r.pool.Update(slices.Clone(pods))
	r.apply(streamTo(affinity.TCP), streamTo(affinity.UDP))
}

func (r *rig) addr(protocol affinity.Protocol) netip.AddrPort {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.ports[portKey{protocol: protocol}]; p != nil {
		return p.addr
	}
	return netip.AddrPort{}
}

// pod starts a pod. Over TCP it runs handle; over UDP it answers with its name, a space and the datagram.
func (r *rig) pod(name string, handle func(*net.TCPConn)) affinity.Pod {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	process.Check(r, err)
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback.AsSlice()})
	process.Check(r, err)
	process.Serve(r, tcp, handle)
	r.Cleanup(func() { _ = udp.Close() })
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := udp.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			_, _ = udp.WriteToUDPAddrPort(append([]byte(name+" "), buf[:n]...), from)
		}
	}()
	return affinity.Pod{Name: "ns/" + name, State: affinity.Ready, Endpoints: []affinity.Endpoint{{Addr: loopback, Ports: []affinity.Port{
		{Name: "tcp", Number: uint16(tcp.Addr().(*net.TCPAddr).Port)},
		{Name: "udp", Number: uint16(udp.LocalAddr().(*net.UDPAddr).Port), Protocol: affinity.UDP},
	}}}}
}

// echoes starts app-0 and so on, which answer each line as they do a datagram.
func (r *rig) echoes(n int) (pods []affinity.Pod) {
	for i := range n {
		name := fmt.Sprint("app-", i)
		pods = append(pods, r.pod(name, func(conn *net.TCPConn) {
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintln(conn, name, lines.Text())
			}
		}))
	}
	return pods
}

// client returns the i-th client's address.
func (r *rig) client(i int) netip.Addr {
	if i > 0 && runtime.GOOS == "darwin" {
		r.Skip("macOS has one loopback address")
	}
	return netip.AddrFrom4([4]byte{127, 0, byte(i / 200), byte(1 + i%200)})
}

func (r *rig) dial(protocol affinity.Protocol, from netip.Addr, to netip.AddrPort) (net.Conn, error) {
	local := net.Addr(&net.TCPAddr{IP: from.AsSlice()})
	if protocol == affinity.UDP {
		local = &net.UDPAddr{IP: from.AsSlice()}
	}
	conn, err := (&net.Dialer{LocalAddr: local}).Dial(protocol.String(), to.String())
	if err == nil {
		r.Cleanup(func() { _ = conn.Close() })
		err = conn.SetDeadline(time.Now().Add(process.Patience))
	}
	return conn, err
}

func (r *rig) connect(protocol affinity.Protocol, client int) net.Conn {
	r.Helper()
	conn, err := r.dial(protocol, r.client(client), r.addr(protocol))
	process.Check(r, err)
	return conn
}

// ask sends a line and returns the pod that answers it.
func ask(conn net.Conn) (string, error) {
	if _, err := io.WriteString(conn, "hello\n"); err != nil {
		return "", err
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	pod, text, _ := strings.Cut(answer, " ")
	if err == nil && text != "hello\n" {
		err = fmt.Errorf("the answer is %q", answer)
	}
	return pod, err
}

func (r *rig) ask(conn net.Conn) string {
	r.Helper()
	pod, err := ask(conn)
	process.Check(r, err)
	return pod
}

// wantRefused requires that a new TCP connection, which sends first, is reset.
func (r *rig) wantRefused(client int, first string) {
	r.Helper()
	if conn, err := r.dial(affinity.TCP, r.client(client), r.addr(affinity.TCP)); err == nil {
		if _, err := io.WriteString(conn, first); err == nil {
			r.wantCut(conn)
		}
	}
}

func (r *rig) wantCut(conn net.Conn) {
	r.Helper()
	if got, err := io.ReadAll(conn); len(got) > 0 || err == nil || os.IsTimeout(err) {
		r.Fatalf("got %q and %v, want a reset", got, err)
	}
}

func (r *rig) wantFailures(protocol affinity.Protocol, why reason, n float64) {
	r.Helper()
	process.Eventually(r, fmt.Sprint(n, " failures are counted as ", reasonNames[why]), func() bool {
		return r.failures(protocol, why) == n
	})
}

func (r *rig) failures(protocol affinity.Protocol, why reason) float64 {
	return testutil.ToFloat64(r.meters.errors.WithLabelValues("ns/app", protocol.String(), reasonNames[why]))
}

func (r *rig) wantOpen(protocol affinity.Protocol, n float64) {
	r.Helper()
	process.Eventually(r, fmt.Sprint(n, " are open"), func() bool {
		return r.open(protocol) == n
	})
}

func (r *rig) open(protocol affinity.Protocol) float64 {
	return testutil.ToFloat64(r.meters.open.WithLabelValues("ns/app", protocol.String()))
}

func without(pods []affinity.Pod, name string) []affinity.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p affinity.Pod) bool { return p.Name == "ns/"+name })
}

func withState(pods []affinity.Pod, name string, state affinity.State) []affinity.Pod {
	pods = slices.Clone(pods)
	pods[slices.IndexFunc(pods, func(p affinity.Pod) bool { return p.Name == "ns/"+name })].State = state
	return pods
}

// refusingPort returns a TCP port that refuses connections, and that no other test can take.
func (r *rig) refusingPort() uint16 {
	addr, _ := r.pod("holder", func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) }).Endpoints[0].AddrPort("tcp")
	conn, err := r.dial(affinity.TCP, loopback, addr)
	process.Check(r, err)
	return uint16(conn.LocalAddr().(*net.TCPAddr).Port)
}
