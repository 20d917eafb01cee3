package dns

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"limpet.dev/limpet/test/process"
)

func reverseName(addr string) string {
	name, _ := dns.ReverseAddr(addr)
	return name
}

func TestAnswersFollowTheSpecification(t *testing.T) {
	const noData, noName = "NOERROR+SOA", "NXDOMAIN+SOA"
	r := newRig(t)
	for _, c := range []struct{ name, qtype, want string }{
		{"dns-version.cluster.local.", "TXT", `"1.1.0"`},
		{"dns-version.cluster.local.", "A", noData},
		{"cluster.local.", "NS", "ns.dns.cluster.local."},
		{"cluster.local.", "SOA", "ns.dns.cluster.local. hostmaster.cluster.local. 1 7200 1800 86400 5"},
		{"cluster.local.", "A", noData},
		{"svc.cluster.local.", "A", noData},
		{"other.cluster.local.", "A", noName},
		{"ns", "A", noData},
		{"elsewhere", "A", noName},
		{"none.ns", "A", noName},

		{"web.ns", "A", "10.96.0.7"},
		{"web.ns", "AAAA", "fd96::7"},
		{"web.ns", "ANY", "10.96.0.7, fd96::7"},
		{"web.ns", "MX", noData},
		{"web.ns", "SRV", "0 100 443 web.ns, 0 100 80 web.ns"},
		{"unnamed.ns", "AAAA", noData},
		{"_http._tcp.web.ns", "SRV", "0 100 80 web.ns"},
		{"_quic._udp.web.ns", "SRV", "0 100 443 web.ns"},
		{"_http._udp.web.ns", "SRV", noName},
		{"_http._tcp.web.ns", "A", noData},
		{"_tcp.web.ns", "SRV", noData},
		{"_._tcp.unnamed.ns", "SRV", noName},
		{"_tcp.unnamed.ns", "SRV", noName},
		{"a._http._tcp.web.ns", "SRV", noName},
		{`web\.ns`, "A", noName},

		{"plain.ns", "A", "10.2.0.0, 10.2.0.1, 10.2.0.4"},
		{"plain.ns", "AAAA", "fd00:2::"},
		{"plain.ns", "TXT", noData},
		{"pod-0.plain.ns", "AAAA", "fd00:2::"},
		{"pod-4.plain.ns", "AAAA", noData},
		{"pod-2.plain.ns", "A", noName},
		{"pod-3.plain.ns", "A", noName},
		{"10-2-0-1.plain.ns", "A", "10.2.0.1"},
		{"10-2-0-9.plain.ns", "A", noName},
		{"a.pod-0.plain.ns", "A", noName},
		{"_http._tcp.plain.ns", "SRV", "0 100 8080 10-2-0-1.plain.ns, 0 100 8080 pod-0.plain.ns, 0 100 8080 pod-4.plain.ns"},
		{"peers.ns", "SRV", "0 100 0 fd00-3--0.peers.ns"},
		{"fd00-3--0.peers.ns", "AAAA", "fd00:3::"},
		{"peers.ns", "A", noData},
		{"empty.ns", "A", noName},
		{"empty.ns", "SRV", noName},

		{"pod-1.sticky.ns", "A", "10.1.0.1"},
		{"_game._udp.sticky.ns", "SRV", "0 100 9000 pod-0.sticky.ns, 0 100 9000 pod-1.sticky.ns, 0 100 9000 pod-2.sticky.ns"},
		{"sticky.ns", "HTTPS", noData},

		{"outside.ns", "A", "www.example.com."},
		{"a.outside.ns", "A", noName},
		{"alias.ns", "CNAME", "sticky.ns"},
		{"dangling.ns", "A", "none.ns, " + noName},
		{"loop.ns", "A", "SERVFAIL"},

		{"1-2-3-4.any.pod.cluster.local.", "A", "1.2.3.4"},
		{"fd00--1.any.pod.cluster.local.", "AAAA", "fd00::1"},
		{"1-2-3-4.any.pod.cluster.local.", "AAAA", noData},
		{"1-2-3-256.any.pod.cluster.local.", "A", noName},
		{"any.pod.cluster.local.", "A", noData},

		{reverseName("10.96.0.7"), "PTR", "web.ns"},
		{reverseName("fd96::7"), "PTR", "web.ns"},
		{reverseName("10.96.0.7"), "A", noData},
		{reverseName("10.1.0.2"), "PTR", "pod-2.sticky.ns"},
		{reverseName("fd00:1::2"), "PTR", "pod-2.sticky.ns"},
		{reverseName("10.2.0.1"), "PTR", "10-2-0-1.plain.ns"},
		{reverseName("10.2.0.2"), "PTR", "REFUSED"},

		{"example.com.", "A", "REFUSED"},
		{"notcluster.local.", "A", "REFUSED"},
		{`a\.cluster.local.`, "A", "REFUSED"},
		{".", "NS", "REFUSED"},
	} {
		if !strings.HasSuffix(c.name, ".") {
			c.name += ".svc.cluster.local."
		}
		for network, name := range map[string]string{"udp": c.name, "tcp": strings.ToUpper(c.name)} {
			reply := r.ask(network, query(name, dns.StringToType[c.qtype]))
			if got := summary(reply); got != c.want {
				t.Errorf("%s %s over %s: got %s, want %s", name, c.qtype, network, got, c.want)
			}
			if len(reply.Answer) > 0 && reply.Answer[0].Header().Name != name {
				t.Errorf("%s is answered as %s", name, reply.Answer[0].Header().Name)
			}
			if ours := c.want != "REFUSED" && c.want != "SERVFAIL"; reply.Authoritative != ours {
				t.Errorf("%s: authoritative is %v", name, reply.Authoritative)
			}
		}
	}
}

func TestAnswersFollowPodsAndServices(t *testing.T) {
	r := newRig(t)
	ask := func(name string, qtype uint16) string { return summary(r.ask("udp", query(name, qtype))) }
	ask(reverseName("10.2.0.0"), dns.TypePTR)
	r.pools["ns/plain"].Update(append(podsOf(7, 1), pod(1, 2)))
	if got := ask("plain.ns.svc.cluster.local.", dns.TypeA); got != "10.1.0.2, 10.7.0.0" {
		t.Errorf("got %s", got)
	}
	if got := ask(reverseName("10.2.0.0"), dns.TypePTR); got != "REFUSED" {
		t.Errorf("an address that has gone is %s", got)
	}
	process.Eventually(r, "a pod of two Services has both names", func() bool {
		return ask(reverseName("10.1.0.2"), dns.TypePTR) == "pod-2.plain.ns, pod-2.sticky.ns"
	})
	r.services = r.services[1:]
	r.apply()
	if name, ptr := ask(stickyName, dns.TypeA), ask(reverseName("10.1.0.2"), dns.TypePTR); name != "NXDOMAIN+SOA" || ptr != "pod-2.plain.ns" {
		t.Errorf("a Service that has gone is %s, and its pod %s", name, ptr)
	}
}

func TestClusterDomain(t *testing.T) {
	r := newRig(t, func(o *Options) { o.ClusterDomain = "Corp.Example" })
	for name, want := range map[string]string{"web.ns.svc.corp.example.": "10.96.0.7", "web.ns.svc.cluster.local.": "REFUSED"} {
		if got := summary(r.ask("udp", query(name, dns.TypeA))); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for _, domain := range []string{".", "a..b", "a b", "*.a", strings.Repeat("a", 64), strings.Repeat("a.", 70)} {
		if _, err := New(Options{ClusterDomain: domain}); err == nil || !strings.HasPrefix(err.Error(), "--cluster-domain: ") {
			t.Errorf("%q: %v", domain, err)
		}
	}
	for _, upstream := range []string{"", "dns.example", "10.0.0.1:0", "10.0.0.1:99999"} {
		if _, err := New(Options{Upstreams: []string{upstream}}); err == nil || !strings.HasPrefix(err.Error(), "--dns-upstream: ") {
			t.Errorf("%q: %v", upstream, err)
		}
	}
}

func TestLargeAnswersAreTruncatedOverUDP(t *testing.T) {
	const name = "plain.ns.svc.cluster.local."
	r := newRig(t)
	for _, c := range []struct {
		pods      int
		network   string
		q         *dns.Msg
		limit     int
		truncated bool
	}{
		{25, "udp", query(name, dns.TypeA), 512, false},
		{50, "udp", query(name, dns.TypeA), 512, true},
		{50, "udp", query(name, dns.TypeA).SetEdns0(100, false), 512, true},
		{50, "udp", query(name, dns.TypeA).SetEdns0(4096, false), maxUDP, false},
		{1000, "udp", query(name, dns.TypeA).SetEdns0(4096, false), maxUDP, true},
		{1000, "tcp", query(name, dns.TypeAAAA), dns.MaxMsgSize, false},
		{7, "udp", query("_http._tcp."+name, dns.TypeSRV), 512, false}, // but for the additional records
		{1000, "tcp", query("_http._tcp."+name, dns.TypeSRV), dns.MaxMsgSize, false},
	} {
		r.pools["ns/plain"].Update(podsOf(2, c.pods))
		conn := r.dial(c.network)
		process.Check(r, conn.WriteMsg(c.q))
		packet, err := conn.ReadMsgHeader(nil)
		process.Check(r, err)
		var reply dns.Msg
		process.Check(r, reply.Unpack(packet))
		if len(packet) > c.limit || reply.Truncated != c.truncated || (len(reply.Answer) < c.pods) != c.truncated || (reply.IsEdns0() == nil) != (c.q.IsEdns0() == nil) {
			t.Errorf("%d pods over %s: %d answers in %d bytes, truncated %v", c.pods, c.network, len(reply.Answer), len(packet), reply.Truncated)
		}
	}
}
