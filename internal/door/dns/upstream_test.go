package dns

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"limpet.dev/limpet/test/process"
)

// upstream starts a server on UDP that answers as told.
func upstream(t *testing.T, answer func(q *dns.Msg) *dns.Msg) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for buf := make([]byte, maxQuery); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			var q dns.Msg
			_ = q.Unpack(buf[:n])
			if reply := answer(&q); reply != nil {
				packet, _ := reply.Pack()
				_, _ = conn.WriteTo(packet, from)
			}
		}
	}()
	return conn.LocalAddr().String()
}

func silent(*dns.Msg) *dns.Msg { return nil }

func forwardingTo(upstreams ...string) func(*Options) {
	return func(o *Options) { o.Upstreams = upstreams }
}

func TestOtherNamesGoUpstream(t *testing.T) {
	t.Parallel()
	world := upstream(t, func(q *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(q)
		if len(q.IsEdns0().Option) > 0 || strings.HasSuffix(q.Question[0].Name, "cluster.local.") {
			t.Errorf("this went upstream: %v", q)
		}
		if q.Question[0].Name != "www.example.com." {
			return reply.SetRcode(q, dns.RcodeNameError)
		}
		reply.Answer = []dns.RR{addressRecord("www.example.com.", loopback, 60)}
		return reply.SetEdns0(512, false)
	})
	refuser := upstream(t, func(q *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(q, dns.RcodeRefused) })
	confused := upstream(t, func(q *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(q)
		reply.Question[0].Name = "other."
		return reply
	})
	r := newRig(t, forwardingTo(upstream(t, silent), confused, refuser, world))
	for name, want := range map[string]string{
		"www.example.com.": "127.0.0.1", "none.example.com.": "NXDOMAIN", reverseName("192.0.2.1"): "NXDOMAIN",
		"outside.ns.svc.cluster.local.": "127.0.0.1, www.example.com.", "none.ns.svc.cluster.local.": "NXDOMAIN+SOA",
	} {
		for _, network := range []string{"udp", "tcp"} {
			if reply := r.ask(network, from(client(1), query(name, dns.TypeA))); summary(reply) != want || !reply.RecursionAvailable || len(reply.Extra) != 1 {
				t.Errorf("%s over %s: want %s, got %v", name, network, want, reply)
			}
		}
	}
}

func TestALargeUpstreamAnswerComesOverTCP(t *testing.T) {
	far := newRig(t, func(o *Options) { o.ClusterDomain = "far.example" })
	far.pools["ns/plain"].Update(podsOf(2, 300))
	r := newRig(t, forwardingTo(far.addr.String()))
	q := query("plain.ns.svc.far.example.", dns.TypeA)
	if whole, cut := r.ask("tcp", q), r.ask("udp", q); len(whole.Answer) != 300 || whole.Truncated || !cut.Truncated {
		t.Errorf("%d answers over TCP, %d over UDP", len(whole.Answer), len(cut.Answer))
	}
}

func TestForwardingIsBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, forwardingTo(upstream(t, silent)))
	flood := r.dial("udp")
	process.Eventually(r, "queries are shed", func() bool {
		for range 50 {
			process.Check(r, flood.WriteMsg(query("slow.example.", dns.TypeA)))
		}
		r.podOf(client(0))
		return testutil.ToFloat64(r.metrics.overloaded) > 0
	})
	if got := summary(r.read(flood)); got != "SERVFAIL" {
		t.Errorf("got %s", got)
	}
	process.Eventually(r, "every place is free again", func() bool { return len(r.upstreams.slots) == 0 })
}

func TestShutdownFinishesAnswers(t *testing.T) {
	asked, proceed := make(chan struct{}), make(chan struct{})
	r := newRig(t, forwardingTo(upstream(t, func(q *dns.Msg) *dns.Msg {
		close(asked)
		<-proceed
		return new(dns.Msg).SetRcode(q, dns.RcodeNameError)
	})))
	conn, done := r.dial("udp"), make(chan error)
	process.Check(r, conn.WriteMsg(query("example.", dns.TypeA)))
	<-asked
	go func() { done <- r.Shutdown(context.Background()) }()
	process.Eventually(r, "the shutdown begins", r.stopping.Load)
	close(proceed)
	r.read(conn)
	process.Check(r, <-done)
}

func TestTheDoorIsNotItsOwnUpstream(t *testing.T) {
	r := newRig(t)
	process.Check(r, r.Shutdown(t.Context()))
	d, err := New(Options{Upstreams: []string{r.addr.String()}})
	process.Check(r, err)
	if _, err := d.Listen(r.addr.String()); err == nil || !strings.Contains(err.Error(), "the DNS door itself") {
		t.Errorf("got %v", err)
	}
}

func TestPipelinedQueriesAreAnsweredAfterAHalfClose(t *testing.T) {
	r := newRig(t, forwardingTo(upstream(t, func(q *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(q, dns.RcodeNameError) })))
	conn := r.dial("tcp")
	const queries = 4 * maxPipelined
	for i := range queries {
		q := query([]string{stickyName, "example."}[i%2], dns.TypeA)
		q.Id = uint16(i)
		process.Check(r, conn.WriteMsg(q))
	}
	process.Check(r, conn.Conn.(*net.TCPConn).CloseWrite())
	answered := map[uint16]bool{}
	for range queries {
		answered[r.read(conn).Id] = true
	}
	if _, err := conn.ReadMsg(); len(answered) != queries || !errors.Is(err, io.EOF) {
		t.Errorf("%d of %d queries were answered, and then: %v", len(answered), queries, err)
	}
}
