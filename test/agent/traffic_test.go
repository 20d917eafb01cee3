//go:build lab && linux

package agent

import (
	"bufio"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/netlab"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

var v4, v6 = netlab.IPv4, netlab.IPv6

// An answer says who was reached, and whom that pod saw calling.
type answer struct {
	pod  string
	port uint16
	peer netip.Addr
}

// serve answers on a pod's address until stop, which closes no open connection:
// a pod that dies says no goodbye.
func serve(t *testing.T, lab *netlab.Lab, name string, addr netip.Addr, ports ...uint16) (stop func()) {
	t.Helper()
	var sockets []interface{ Close() error }
	stop = func() {
		for _, s := range sockets {
			s.Close()
		}
	}
	t.Cleanup(stop)
	for _, port := range ports {
		line := func(peer net.Addr) []byte {
			return fmt.Appendf(nil, "%s %d %s\n", name, port, netip.MustParseAddrPort(peer.String()).Addr())
		}
		process.Check(t, lab.Pods.Do(func() error {
			at := netip.AddrPortFrom(addr, port).String()
			listener, err := net.Listen("tcp", at)
			if err != nil {
				return err
			}
			packets, err := net.ListenPacket("udp", at)
			if err != nil {
				return err
			}
			sockets = append(sockets, listener, packets)
			process.Serve(t, listener, func(conn *net.TCPConn) {
				for question := bufio.NewScanner(conn); question.Scan(); {
					_, _ = conn.Write(line(conn.RemoteAddr()))
				}
			})
			go answerUDP(packets, line)
			return nil
		}))
	}
	return stop
}

func answerUDP(packets net.PacketConn, line func(net.Addr) []byte) {
	for buf := make([]byte, 16); ; {
		_, peer, err := packets.ReadFrom(buf)
		if err != nil {
			return
		}
		_, _ = packets.WriteTo(line(peer), peer)
	}
}

// A port is one that clients call.
type port struct {
	network string
	at      netip.AddrPort
}

func tcp(addr netip.Addr, n uint16) port { return port{"tcp", netip.AddrPortFrom(addr, n)} }
func udp(addr netip.Addr, n uint16) port { return port{"udp", netip.AddrPortFrom(addr, n)} }

// threePorts are those of every Service here.
func threePorts(addr netip.Addr) []port {
	return []port{tcp(addr, 1000), tcp(addr, 1001), udp(addr, 1002)}
}

// Patience is for what must be answered; silence is for what must not, or may not yet.
const patience, silence = 20 * time.Second, 300 * time.Millisecond

type caller struct {
	in   netlab.Namespace
	from netip.Addr
}

var udpPorts = struct {
	sync.Mutex
	last int
}{last: 1024}

func (c caller) dial(p port, wait time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: wait, LocalAddr: &net.TCPAddr{IP: c.from.AsSlice()}, KeepAlive: -1}
	if p.network == "udp" {
		// A port that came up twice would continue the earlier flow.
		udpPorts.Lock()
		udpPorts.last = 1024 + (udpPorts.last-1023)%60000
		dialer.LocalAddr = &net.UDPAddr{IP: c.from.AsSlice(), Port: udpPorts.last}
		udpPorts.Unlock()
	}
	err = c.in.Do(func() error {
		conn, err = dialer.Dial(p.network, p.at.String())
		return err
	})
	return conn, err
}

// open returns a connection that lasts for the test.
func (c caller) open(t *testing.T, p port) net.Conn {
	t.Helper()
	conn, err := c.dial(p, patience)
	process.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func ask(conn net.Conn, wait time.Duration) (a answer, err error) {
	_ = conn.SetDeadline(time.Now().Add(wait))
	if _, err := conn.Write([]byte("\n")); err != nil {
		return a, err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return a, err
	}
	var peer string
	if _, err := fmt.Fscan(strings.NewReader(line), &a.pod, &a.port, &peer); err != nil {
		return a, err
	}
	a.peer, err = netip.ParseAddr(peer)
	return a, err
}

func (c caller) try(p port, wait time.Duration) (answer, error) {
	conn, err := c.dial(p, wait)
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	return ask(conn, wait)
}

func (c caller) call(t *testing.T, p port) answer {
	t.Helper()
	a, err := c.try(p, patience)
	if err != nil {
		t.Fatalf("%s calling %s/%s: %v", c.from, p.at, p.network, err)
	}
	return a
}

func (c caller) isRefused(t *testing.T, p port) {
	t.Helper()
	if a, err := c.try(p, silence); err == nil {
		t.Errorf("%s calling %s/%s reached %s, want nobody", c.from, p.at, p.network, a.pod)
	}
}

// clients returns n callers in the clients' namespace.
func clients(lab *netlab.Lab, f netlab.Family, first, n int) (all []caller) {
	for i := range n {
		all = append(all, caller{lab.Clients, f.Client(first + i)})
	}
	return all
}

// A census is each client's pod, or split if its ports reach several.
type census map[caller]string

const split = "(split)"

func survey(t *testing.T, callers []caller, ports ...port) census {
	t.Helper()
	c := census{}
	for _, from := range callers {
		for _, p := range ports {
			if pod := from.call(t, p).pod; c[from] == "" {
				c[from] = pod
			} else if c[from] != pod {
				c[from] = split
			}
		}
	}
	return c
}

func (c census) counts() map[string]int {
	counts := map[string]int{}
	for _, pod := range c {
		counts[pod]++
	}
	return counts
}

func (c census) on(pod string) (callers []caller) {
	for from, at := range c {
		if at == pod {
			callers = append(callers, from)
		}
	}
	slices.SortFunc(callers, func(a, b caller) int { return a.from.Compare(b.from) })
	return callers
}

// spreadOver wants each of the pods to have at least half its share, and no other any.
func (c census) spreadOver(t *testing.T, pods ...string) {
	t.Helper()
	c.onlyAt(t, pods...)
	for _, pod := range pods {
		if 2*len(c.on(pod))*len(pods) < len(c) {
			t.Errorf("%s has too few clients: %v", pod, c.counts())
		}
	}
}

func (c census) onlyAt(t *testing.T, pods ...string) {
	t.Helper()
	total := 0
	for _, pod := range pods {
		total += len(c.on(pod))
	}
	if total != len(c) || total == 0 {
		t.Errorf("clients are at %v, want them only at %v", c.counts(), pods)
	}
}

// stays wants every client of c to be where it was before.
func (c census) stays(t *testing.T, when string, before census) {
	t.Helper()
	moved := 0
	for from, pod := range c {
		if pod != before[from] {
			moved++
		}
	}
	if moved > 0 || len(c) == 0 {
		t.Errorf("%s, %d of %d clients moved: from %v to %v", when, moved, len(c), before.counts(), c.counts())
	}
}
