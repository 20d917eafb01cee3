package proxied

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"limpet.dev/limpet/test/process"
)

const (
	outsider = " | X-Forwarded-For: 198.51.100.7"
	insider  = " | X-Forwarded-For: 10.0.0.7"
	password = " | Authorization: Basic YWxpOnNlc2FtZQ=="
	unknown  = "client-unknown"
)

// lookUp asks for the sticky name, with a client subnet of that length unless it is negative.
func (g *gateway) lookUp(bits int) {
	g.t.Helper()
	q := new(dns.Msg).SetQuestion("sticky.default.svc.cluster.local.", dns.TypeA).SetEdns0(1232, false)
	if bits >= 0 {
		q.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: uint8(bits), Address: net.IP{10, 0, 0, 7}}}
	}
	reply, _, err := (&dns.Client{Net: "tcp", Timeout: process.Patience}).Exchange(q, g.Listening("dns"))
	if err != nil || len(reply.Answer) != 1 {
		g.t.Fatalf("got %v, %v", reply, err)
	}
}

func TestBehindAProxyThatIsNotTrusted(t *testing.T) {
	g := serve(t)
	for range 10 {
		g.expect(map[string]string{
			"allow" + outsider: unknown, "allow | Forwarded: for=198.51.100.7": unknown, "deny" + outsider: unknown,
			"any" + outsider: "unauthorized", "any" + outsider + password: "pod", "addr" + outsider: "pod", "mixed" + outsider: "pod",
			// Those headers have changed nothing for other clients, nor for routes that need no address.
			"allow": "pod", "deny": "pod", "any": "pod", "addr": "pod", "open" + outsider: "pod",
		})
	}
	g.lookUp(32)
	g.lookUp(-1)
	g.wantDoubts("dns untrusted-proxy 1", "http untrusted-proxy 70")
	g.WaitFor(`door=dns reason=untrusted-proxy address=127.0.0.1 route=default/sticky .*--dns-trusted-proxies`)
	if n := strings.Count(g.Output(), "door=http reason=untrusted-proxy"); n != 1 {
		t.Errorf("%d log lines for 70 requests", n)
	}
	g.wantFindings("allow clientip-hidden", "any clientip-hidden") // for 10.0.0.0/8, which nothing says is direct
}

func TestAKeyFromXForwardedForNeedsNoTrust(t *testing.T) {
	g, pods := serve(t), map[string]bool{}
	for i := range 30 {
		request := fmt.Sprint("header | X-Forwarded-For: 198.51.100.", i)
		pod := g.get(g.Listening("http"), "", request)
		pods[pod] = true
		g.expect(map[string]string{request: pod})
	}
	if len(pods) != 3 {
		t.Errorf("30 values reach %v", pods)
	}
	g.wantDoubts()
}

func TestSettingsThatHideEveryClient(t *testing.T) {
	g := serve(t, "--direct-clients=none", "--dns-direct-clients=none")
	g.wantFindings("sticky clientip-hidden", "sticky clientip-hidden", // its port and its name
		"allow guard-not-enforced", "deny guard-not-enforced", "any clientip-hidden", "addr clientip-hidden", "mixed clientip-hidden")
	g.expect(map[string]string{"allow": "route-closed", "deny": "route-closed", "any": "unauthorized", "any" + password: "pod", "addr": "pod", "open": "pod"})
	g.get(g.stream, "", "a")
	g.lookUp(-1)
	g.wantDoubts("dns not-direct 1", "http not-direct 3", "stream not-direct 1")
}

func TestBehindABalancerThatSendsNoHeader(t *testing.T) {
	g := serve(t, "--direct-clients=public") // as the chart's LoadBalancer has it
	g.expect(map[string]string{"allow": unknown, "deny": unknown, "any": "unauthorized"})
	g.get(g.stream, "", "a")
	g.wantDoubts("http not-direct 3", "stream not-direct 1")
}

func TestBehindATrustedProxy(t *testing.T) {
	g := serve(t, "--direct-clients=none", "--trusted-proxies=127.0.0.0/8")
	g.wantFindings("sticky clientip-hidden", "allow clientip-hidden", "any clientip-hidden") // no PROXY header; a range of proxies
	g.expect(map[string]string{"allow" + insider: "pod", "allow" + outsider: "forbidden", "deny" + insider: "pod", "deny" + outsider: "forbidden", "any" + insider: "pod"})
	g.lookUp(32)
	g.wantDoubts()
	for _, hops := range []string{"", " | X-Forwarded-For: unknown", insider + ", junk", " | X-Forwarded-For: 127.0.0.9", outsider + ", 10.0.0.1"} {
		g.expect(map[string]string{"allow" + hops: unknown, "deny" + hops: unknown, "any" + hops: "unauthorized"})
	}
	for _, bits := range []int{-1, 0, 24} {
		g.lookUp(bits)
	}
	g.wantDoubts("dns no-client-named 3", "http no-client-named 12", "http untrusted-proxy 3")
}

func TestBehindThePROXYProtocol(t *testing.T) {
	g := serve(t, "--direct-clients=none", "--trusted-proxies=127.0.0.1", "--proxy-protocol=http,stream")
	g.wantFindings()
	for header, want := range map[string]string{"PROXY TCP4 10.0.0.7 10.0.0.1 5 80\r\n": "pod", "PROXY UNKNOWN\r\n": unknown} {
		if got := g.get(g.Listening("http"), header, "allow"); !strings.HasPrefix(got, want) {
			t.Errorf("after %q: got %s, want %s", header, got, want)
		}
		g.get(g.stream, header, "a")
	}
	g.wantDoubts("http no-client-named 1", "stream no-client-named 1")
}

func TestClientsThatAreSaidToBeDirect(t *testing.T) {
	g := serve(t, "--direct-clients=127.0.0.1,10.8.0.0/16")
	g.wantFindings()
	g.expect(map[string]string{"allow": "pod", "allow" + outsider: "pod", "deny" + outsider: "pod", "addr": "pod"})
	g.get(g.stream, "", "a")
	g.wantDoubts("http header-ignored 2")
}
