package stream

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

var (
	behindProxy = Options{ProxyProtocol: true, Trusted: clientaddr.Trusted{netip.PrefixFrom(loopback, 32)}}
	frontend    = netip.MustParseAddrPort("192.0.2.1:443")
)

func remote(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}), 5000)
}

func TestHeadersAreWhatAnotherImplementationReads(t *testing.T) {
	v6 := netip.MustParseAddrPort("[2001:db8::1]:7")
	for _, pair := range [][2]netip.AddrPort{{remote(1), frontend}, {v6, v6}, {remote(1), v6}} {
		for _, c := range []struct {
			version  uint8
			protocol affinity.Protocol
		}{{1, tcp}, {2, tcp}, {2, udp}} {
			b := proxyHeader(c.version, c.protocol, pair[0], pair[1])
			h, err := proxyproto.Read(bufio.NewReader(bytes.NewReader(b)))
			if err != nil || h.Version != c.version || h.SourceAddr.Network() != c.protocol.String() ||
				clientaddr.AddrOf(h.SourceAddr) != pair[0] || clientaddr.AddrOf(h.DestinationAddr) != pair[1] {
				t.Errorf("%q reads as %+v: %v", b, h, err)
			}
		}
	}
}

func TestTrustedPeersNameTheClient(t *testing.T) {
	eachEngine(t, behindProxy, func(r *rig) {
		r.serve(r.echoes(3)...)
		flow := r.connect(udp, 0) // the proxy uses one socket for one client after another
		for i := range 12 {
			want := strings.TrimPrefix(r.pool.Place(affinity.AddrKey(remote(i).Addr())).Name(), "ns/")
			for conn, header := range map[net.Conn][]byte{
				r.connect(tcp, 0): proxyHeader(1, tcp, remote(i), frontend),
				r.connect(tcp, 0): proxyHeader(2, tcp, remote(i), frontend),
				flow:              proxyHeader(2, udp, remote(i), frontend),
			} {
				_, _ = conn.Write(append(header, "first\n"...))
				if got, err := bufio.NewReader(conn).ReadString('\n'); got != want+" first\n" || r.ask(conn) != want {
					r.Fatalf("after %q: got %q, %v; want %s", header, got, err, want)
				}
			}
		}
	})
}

func TestJunkForAHeaderIsRefusedAndCounted(t *testing.T) {
	eachEngine(t, behindProxy, func(r *rig) {
		r.serve(r.echoes(1)...)
		junk := []string{"GET / HTTP/1.1\r\n", "PROXY TCP4 a b c d\r\n", "PROXY " + strings.Repeat("x", 200), clientaddr.V2Start + "\x21\x11\xff\xff"}
		for _, text := range junk {
			r.wantRefused(0, text)
			_, _ = io.WriteString(r.connect(udp, 0), text)
		}
		r.wantFailures(tcp, badProxyHeader, float64(len(junk)))
		r.wantFailures(udp, badProxyHeader, float64(len(junk)))
		r.wantOpen(tcp, 0)
		r.wantOpen(udp, 0)
	})
}

func TestAnUntrustedPeersHeaderIsJustData(t *testing.T) {
	eachEngine(t, behindProxy, func(r *rig) {
		r.serve(r.echoes(1)...)
		conn := r.connect(tcp, 1)
		_, _ = conn.Write(proxyHeader(1, tcp, remote(1), frontend))
		if got, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(got, "app-0 PROXY TCP4 ") {
			r.Errorf("got %q, %v", got, err)
		}
		if _, pinned := r.pool.Lookup(affinity.AddrKey(remote(1).Addr())); pinned {
			r.Error("the named client was pinned")
		}
	})
}

func TestPodsAreToldTheClient(t *testing.T) {
	eachEngine(t, behindProxy, func(r *rig) {
		r.pool.Update([]affinity.Pod{r.pod("app", func(conn *net.TCPConn) {
			if h, err := clientaddr.ReadProxy(conn); err == nil { // before the client says anything
				fmt.Fprint(conn, h.Client, h.Local)
			}
		})})
		for version := uint8(1); version <= 2; version++ {
			overTCP, overUDP := streamTo(tcp), streamTo(udp)
			overTCP.ProxyProtocol, overUDP.ProxyProtocol = version, version
			r.apply(overTCP, overUDP)
			direct, proxied := r.connect(tcp, 1), r.connect(tcp, 0)
			_, _ = proxied.Write(proxyHeader(2, tcp, remote(1), frontend))
			for conn, want := range map[net.Conn]string{direct: fmt.Sprint(direct.LocalAddr(), direct.RemoteAddr()), proxied: fmt.Sprint(remote(1), frontend)} {
				if got, err := io.ReadAll(conn); string(got) != want {
					r.Errorf("version %d: the pod was told %q, want %q: %v", version, got, want, err)
				}
			}
			flow, buf := r.connect(udp, 1), make([]byte, 100)
			want := "app " + string(proxyHeader(version, udp, clientaddr.AddrOf(flow.LocalAddr()), r.addr(udp))) + "data"
			for range 2 {
				_, _ = io.WriteString(flow, "data")
				if n, err := flow.Read(buf); string(buf[:n]) != want {
					r.Errorf("version %d: got %q, want %q: %v", version, buf[:n], want, err)
				}
			}
		}
	})
}
