package dns

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/test/process"
)

func packed(q *dns.Msg) []byte {
	packet, _ := q.Pack()
	return packet
}

func TestMalformedQueriesAreCountedAndHarmNoOther(t *testing.T) {
	r := newRig(t)
	good := packed(query(stickyName, dns.TypeA))
	withEDNS := packed(from(client(1), query(stickyName, dns.TypeA)))
	twoQuestions := query(stickyName, dns.TypeA)
	twoQuestions.Question = append(twoQuestions.Question, twoQuestions.Question[0])
	conn := r.dial("udp")
	ignored := [][]byte{{}, good[:headerSize-1], packed(new(dns.Msg).SetReply(query(stickyName, dns.TypeA)))}
	for _, packet := range ignored {
		_, _ = conn.Write(packet)
	}
	refused := [][]byte{
		good[:headerSize], good[:20], good[:len(good)-4], good[:len(good)-2], withEDNS[:len(good)], withEDNS[:len(withEDNS)-1],
		append(bytes.Clone(good[:headerSize]), 0xc0, headerSize, 0, 1, 0, 1), // a name that points to itself
		packed(twoQuestions), packed(query(stickyName, dns.TypeA).SetEdns0(512, false).SetEdns0(512, false)),
	}
	for _, packet := range refused {
		_, _ = conn.Write(packet)
		if reply := r.read(conn); reply.Rcode != dns.RcodeFormatError {
			t.Errorf("%x: got %v", packet, reply)
		}
	}
	huge := r.dial("tcp")
	_, _ = huge.Conn.Write([]byte{0xff, 0xff})
	if _, err := huge.Conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after a length past the limit: %v", err)
	}
	process.Eventually(r, "all are counted", func() bool { return testutil.ToFloat64(r.metrics.malformed) == float64(len(ignored)+len(refused)+1) })
	r.podOf(client(0))
}

func TestOtherKindsOfQueryAreDeclined(t *testing.T) {
	r := newRig(t)
	future, chaos := query(stickyName, dns.TypeA).SetEdns0(512, false), query(stickyName, dns.TypeA)
	future.IsEdns0().SetVersion(1)
	chaos.Question[0].Qclass = dns.ClassCHAOS
	for q, want := range map[*dns.Msg]int{
		future: dns.RcodeBadVers, chaos: dns.RcodeRefused,
		new(dns.Msg).SetAxfr("cluster.local."): dns.RcodeRefused, new(dns.Msg).SetUpdate("cluster.local."): dns.RcodeNotImplemented,
	} {
		if reply := r.ask("udp", q); reply.Rcode != want || len(reply.Answer) > 0 {
			t.Errorf("want %s, got %v", dns.RcodeToString[want], reply)
		}
	}
}

func TestIdleConnectionsMakeRoom(t *testing.T) {
	conns := connlimit.NewLRU(2)
	oldest, busy := &closable{}, &closable{}
	e, _ := conns.Add(busy, netip.Addr{})
	conns.Add(oldest, netip.Addr{})
	e.Used()
	if _, evicted := conns.Add(&closable{}, netip.Addr{}); evicted == nil || !oldest.closed || busy.closed {
		t.Error("want the connection that was quiet for longest closed")
	}
}

type closable struct{ closed bool }

func (c *closable) Close() error {
	c.closed = true
	return nil
}

func FuzzQuery(f *testing.F) {
	r := newRig(f)
	for _, name := range []string{stickyName, "_http._tcp.plain.ns.svc.cluster.local.", "1-2-3-4.ns.pod.cluster.local.", "alias.ns.svc.cluster.local.", reverseName("fd96::7"), reverseName("10.1.0.1")} {
		f.Add(packed(query(name, dns.TypeANY)))
		f.Add(packed(from("2001:db8::/56", query(name, dns.TypeA))))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		x := new(exchange)
		if !r.begin(x, packet, loopback, false) {
			return
		}
		var reply dns.Msg
		out := r.pack(x, nil)
		if err := reply.Unpack(out); err != nil || len(out) > x.size || !reply.Response || !bytes.Equal(out[:2], packet[:2]) {
			t.Errorf("got %x: %v", out, err)
		}
	})
}

func BenchmarkStickyQuery(b *testing.B) {
	r, packet, buf := newRig(b), packed(from(client(1), query(stickyName, dns.TypeA))), make([]byte, maxUDP)
	b.ReportAllocs()
	for x := new(exchange); b.Loop(); {
		r.begin(x, packet, loopback, false)
		r.pack(x, buf)
	}
}
