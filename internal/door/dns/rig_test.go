package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const stickyName = "sticky.ns.svc.cluster.local."

var loopback = netip.MustParseAddr("127.0.0.1")

type pools map[string]*affinity.Pool

func (p pools) Pool(name string) *affinity.Pool {
	if p[name] == nil {
		p[name] = affinity.NewPool(name, affinity.Options{})
	}
	return p[name]
}

// pod returns pod-i, at 10.net.0.i and fd00:net::i.
func pod(net, i int) affinity.Pod {
	ports := []affinity.Port{{Name: "http", Number: 8080}, {Name: "game", Number: 9000, Protocol: affinity.UDP}}
	return affinity.Pod{Name: fmt.Sprint("ns/pod-", i), Hostname: fmt.Sprint("pod-", i), State: affinity.Ready, Endpoints: []affinity.Endpoint{
		{Addr: netip.AddrFrom4([4]byte{10, byte(net), byte(i >> 8), byte(i)}), Ports: ports},
		{Addr: netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", net, i)), Ports: ports},
	}}
}

func podsOf(net, n int) (pods []affinity.Pod) {
	for i := range n {
		pods = append(pods, pod(net, i))
	}
	return pods
}

// A rig is a serving door, which trusts the loopback address, and a small cluster.
type rig struct {
	testing.TB
	*Door
	addr     netip.AddrPort
	pools    pools
	services []snapshot.Service
}

func newRig(t testing.TB, change ...func(*Options)) *rig {
	r := &rig{TB: t, pools: pools{}}
	r.pools.Pool("ns/sticky").Update(podsOf(1, 3))
	plain := podsOf(2, 5)
	plain[1].Hostname, plain[1].Endpoints = "", plain[1].Endpoints[:1]
	plain[2].State = affinity.NotReady
	plain[3].State, plain[3].Terminating = affinity.Draining, true
	plain[4].State, plain[4].Endpoints = affinity.Draining, plain[4].Endpoints[:1]
	r.pools.Pool("ns/plain").Update(plain)
	r.pools.Pool("ns/peers").Update([]affinity.Pod{{Name: "ns/peer", Endpoints: []affinity.Endpoint{{Addr: netip.MustParseAddr("fd00:3::")}}}})
	clientIP := snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.ClientIP}}}
	r.services = []snapshot.Service{
		{Name: "sticky", Headless: true, Policy: clientIP},
		{Name: "plain", Headless: true},
		{Name: "peers", Headless: true, PublishNotReady: true},
		{Name: "empty", Headless: true, Policy: clientIP},
		{
			Name: "web", Policy: clientIP, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.7"), netip.MustParseAddr("fd96::7")},
			Ports: []snapshot.ServicePort{{Name: "http", Port: 80}, {Name: "quic", Port: 443, Protocol: affinity.UDP}},
		},
		{Name: "unnamed", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.8")}, Ports: []snapshot.ServicePort{{Port: 80}}},
		{Name: "outside", ExternalName: "www.example.com"},
		{Name: "alias", ExternalName: stickyName},
		{Name: "dangling", ExternalName: "none.ns.svc.cluster.local"},
		{Name: "loop", ExternalName: "loop.ns.svc.cluster.local"},
	}
	for i := range r.services {
		r.services[i].Namespace, r.services[i].Pool = "ns", "ns/"+r.services[i].Name
	}
	opts := Options{Pools: r.pools, Trusted: clientaddr.Trusted{netip.PrefixFrom(loopback, 32)}}
	for _, f := range change {
		f(&opts)
	}
	var err error
	r.Door, err = New(opts)
	process.Check(r, err)
	r.apply()
	r.addr, err = r.Listen("127.0.0.1:0")
	process.Check(r, err)
	served := make(chan error)
	go func() { served <- r.Serve() }()
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.Shutdown(ctx)
		process.Check(r, <-served)
	})
	return r
}

func (r *rig) apply() { r.Apply(&snapshot.Snapshot{Services: slices.Clone(r.services)}) }

func (r *rig) dial(network string) *dns.Conn {
	conn, err := net.Dial(network, r.addr.String())
	process.Check(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	process.Check(r, conn.SetDeadline(time.Now().Add(process.Patience)))
	return &dns.Conn{Conn: conn, UDPSize: dns.MaxMsgSize}
}

func (r *rig) read(conn *dns.Conn) *dns.Msg {
	r.Helper()
	reply, err := conn.ReadMsg()
	process.Check(r, err)
	return reply
}

func (r *rig) ask(network string, q *dns.Msg) *dns.Msg {
	r.Helper()
	conn := r.dial(network)
	defer conn.Close()
	process.Check(r, conn.WriteMsg(q))
	reply := r.read(conn)
	if reply.Id != q.Id || !slices.Equal(reply.Question, q.Question) && len(reply.Question) > 0 {
		r.Fatalf("%v is no response to %v", reply, q)
	}
	return reply
}

func query(name string, qtype uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, qtype) }

// from adds a client subnet.
func from(subnet string, q *dns.Msg) *dns.Msg {
	prefix, _ := clientaddr.ParseRange(subnet)
	option := &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 2, SourceNetmask: uint8(prefix.Bits()), Address: prefix.Addr().AsSlice()}
	if prefix.Addr().Is4() {
		option.Family = 1
	}
	q.SetEdns0(4096, false).IsEdns0().Option = []dns.EDNS0{option}
	return q
}

func client(i int) string { return fmt.Sprintf("192.168.%d.%d", i/256, i%256) }

// summary is a response's code or sorted answers, and "+SOA" if it may be cached as negative.
func summary(m *dns.Msg) string {
	var parts []string
	for _, rr := range m.Answer {
		parts = append(parts, strings.TrimSuffix(strings.TrimPrefix(rr.String(), rr.Header().String()), ".svc.cluster.local."))
	}
	slices.Sort(parts)
	if m.Rcode != dns.RcodeSuccess || len(parts) == 0 {
		parts = append(parts, dns.RcodeToString[m.Rcode])
	}
	if len(m.Ns) == 1 && m.Ns[0].Header().Rrtype == dns.TypeSOA {
		parts[len(parts)-1] += "+SOA"
	}
	return strings.Join(parts, ", ")
}
