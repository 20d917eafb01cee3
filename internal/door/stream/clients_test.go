package stream

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

// behindAProxyAlone trusts client 0, and takes only client 1 for direct.
func behindAProxyAlone(t *testing.T) Options {
	opts := behindProxy
	var err error
	opts.Direct, err = clientaddr.ParseDirect([]string{"127.0.0.2"})
	process.Check(t, err)
	return opts
}

func (r *rig) wantDoubts(want string) {
	r.Helper()
	process.Eventually(r, "the doubts to be "+want, func() bool {
		families, err := r.registry.Gather()
		process.Check(r, err)
		var got []string
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if n := m.GetCounter().GetValue(); n > 0 && family.GetName() == "limpet_client_address_doubts_total" {
					got = append(got, fmt.Sprint(m.GetLabel()[1].GetValue(), " ", n))
				}
			}
		}
		return strings.Join(got, ", ") == want
	})
}

func TestAFlowFromWhatMayBeAProxyIsCounted(t *testing.T) {
	eachEngine(t, behindAProxyAlone(t), func(r *rig) {
		r.serve(r.echoes(1)...)
		proxied := func(client netip.AddrPort) {
			flow := r.connect(udp, 0)
			_, err := flow.Write(append(proxyHeader(2, udp, client, frontend), "first\n"...))
			process.Check(r, err)
			_, err = flow.Read(make([]byte, 100))
			process.Check(r, err)
		}
		r.ask(r.connect(udp, 1))
		proxied(remote(1))
		r.wantDoubts("")

		flow := r.connect(udp, 2)
		r.ask(flow)
		r.ask(flow)
		proxied(netip.AddrPortFrom(loopback, 1))
		r.wantDoubts("no-client-named 1, not-direct 1")
	})
}

func TestAPassthroughFromWhatMayBeAProxyIsCounted(t *testing.T) {
	eachEngine(t, behindAProxyAlone(t), func(r *rig) {
		r.pool.Update([]affinity.Pod{r.pod("db-0", func(conn *net.TCPConn) {
			_, _ = conn.Write([]byte("no TLS here"))
			_, _ = io.Copy(io.Discard, conn)
		})})
		byAddress, byName := streamTo(tcp).Target, streamTo(tcp).Target
		byName.Pod = &snapshot.PodSelector{From: snapshot.PodFromHost, Suffix: ".db.test"}
		r.Apply(&snapshot.Snapshot{Passthroughs: []snapshot.Passthrough{{Host: "db.test", Target: byAddress}, {Host: "*.db.test", Target: byName}}})
		https, err := net.Listen("tcp", "127.0.0.1:0")
		process.Check(r, err)
		defer https.Close()
		// named is the client of a PROXY header, if one came.
		call := func(host string, from int, named netip.AddrPort) {
			conn, err := r.dial(tcp, r.client(from), clientaddr.AddrOf(https.Addr()))
			process.Check(r, err)
			accepted, err := https.Accept()
			process.Check(r, err)
			ended := make(chan error, 1)
			go func() { ended <- tls.Client(conn, &tls.Config{ServerName: host}).Handshake() }()
			if _, taken := r.Intercept(accepted, nil, cmp.Or(named, clientaddr.AddrOf(accepted.RemoteAddr())), frontend); !taken {
				r.Fatalf("%s is not passed through", host)
			}
			if _, fromPod := errors.AsType[tls.RecordHeaderError](<-ended); !fromPod {
				r.Fatalf("%s did not reach the pod", host)
			}
		}
		call("db.test", 1, netip.AddrPort{})
		call("db.test", 0, remote(1))
		call("db-0.db.test", 2, netip.AddrPort{})
		r.wantDoubts("")

		call("db.test", 2, netip.AddrPort{})
		call("db.test", 0, netip.AddrPort{})
		r.wantDoubts("no-client-named 1, not-direct 1")
	})
}
