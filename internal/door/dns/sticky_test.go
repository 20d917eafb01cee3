package dns

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

// podOf returns the number of the one pod that the client is given.
func (r *rig) podOf(subnet string) int {
	r.Helper()
	reply := r.ask("udp", from(subnet, query(stickyName, dns.TypeA)))
	if len(reply.Answer) != 1 || reply.Answer[0].Header().Ttl != 0 {
		r.Fatalf("want one address with TTL 0, got %v", reply)
	}
	return int(reply.Answer[0].(*dns.A).A.To4()[3])
}

func TestEachClientKeepsOnePodAndClientsSpread(t *testing.T) {
	r := newRig(t)
	first, counts := map[string]int{}, [3]int{}
	for i := range 600 {
		first[client(i)] = r.podOf(client(i))
		counts[first[client(i)]]++
	}
	if min(counts[0], counts[1], counts[2]) < 160 {
		t.Errorf("600 clients are spread as %v", counts)
	}
	r.pools["ns/sticky"].Update(podsOf(1, 6))
	for c, n := range first {
		v6 := summary(r.ask("tcp", from(c, query(stickyName, dns.TypeAAAA))))
		if got := r.podOf(c); got != n || v6 != pod(1, n).Endpoints[1].Addr.String() {
			t.Fatalf("%s had pod %d, and after a scale-up has %d and %s", c, n, got, v6)
		}
	}
}

func TestADrainingPodKeepsItsClientsAndGetsNoOthers(t *testing.T) {
	r := newRig(t)
	own, pods := r.podOf(client(0)), podsOf(1, 3)
	pods[own].State, pods[own].Terminating = affinity.Draining, true
	r.pools["ns/sticky"].Update(pods)
	for i := range 30 {
		if got := r.podOf(client(i)); (got == own) != (i == 0) {
			t.Errorf("client %d got pod %d while pod %d drains", i, got, own)
		}
	}
}

func TestAPodWithoutTheFamilyIsNoData(t *testing.T) {
	r := newRig(t)
	own, pods := r.podOf(client(0)), podsOf(1, 3)
	pods[own].Endpoints = pods[own].Endpoints[:1]
	r.pools["ns/sticky"].Update(pods)
	reply := r.ask("udp", from(client(0), query(stickyName, dns.TypeAAAA)))
	if summary(reply) != "NOERROR+SOA" || reply.Ns[0].Header().Ttl != 0 || reply.Ns[0].(*dns.SOA).Minttl != 0 || scope(reply) != 32 {
		t.Errorf("want NODATA that no cache keeps, got %v", reply)
	}
}

// scope returns -1 if no subnet is echoed.
func scope(reply *dns.Msg) int {
	if options := reply.IsEdns0().Option; len(options) == 1 {
		return int(options[0].(*dns.EDNS0_SUBNET).SourceScope)
	}
	return -1
}

func TestTheSubnetIsEchoedWithItsScope(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		subnet, name, key string
		scope             int
	}{
		{"192.0.2.7/32", stickyName, "192.0.2.7", 32},
		{"192.0.2.0/24", stickyName, "192.0.2.0", 24},
		{"2001:db8::7/128", stickyName, "2001:db8::7", 128},
		{"0.0.0.0/0", stickyName, "127.0.0.1", 0},
		{"192.0.2.8/32", "alias.ns.svc.cluster.local.", "192.0.2.8", 32},
		{"192.0.2.9/32", "pod-1." + stickyName, "", 0},
	} {
		q := from(c.subnet, query(c.name, dns.TypeA))
		reply := r.ask("udp", q)
		want := fmt.Sprint(strings.TrimSuffix(q.IsEdns0().Option[0].String(), "0"), c.scope)
		if got := reply.IsEdns0().Option; len(got) != 1 || got[0].String() != want {
			t.Errorf("%s: echoed %v, want %s", c.subnet, got, want)
		}
		if key, err := netip.ParseAddr(c.key); err == nil {
			if _, pinned := r.pools["ns/sticky"].Lookup(affinity.AddrKey(key)); !pinned {
				t.Errorf("%s: %s has no pin", c.subnet, key)
			}
		}
	}
}

func TestAnUntrustedPeerCannotNameAClient(t *testing.T) {
	r := newRig(t, func(o *Options) { o.Trusted = nil })
	for i := range 10 {
		if reply := r.ask("udp", from(client(i), query(stickyName, dns.TypeA))); scope(reply) != -1 {
			t.Errorf("the subnet was echoed: %v", reply)
		}
	}
	if pins, ignored := r.pools["ns/sticky"].Stats().Pins, testutil.ToFloat64(r.metrics.untrustedSubnet); pins != 1 || ignored != 10 {
		t.Errorf("%d pins, and %v subnets counted as ignored", pins, ignored)
	}
}

// strand makes the first client's pod unready under a policy that waits, and returns it.
func (r *rig) strand(wait time.Duration) int {
	r.services[0].Policy.OnFailure, r.services[0].Policy.Wait = affinity.WaitOnFailure, wait
	r.apply()
	own, pods := r.podOf(client(0)), podsOf(1, 3)
	pods[own].State = affinity.NotReady
	r.pools["ns/sticky"].Update(pods)
	return own
}

func TestAWaitingClientHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"udp", "tcp"} {
		r := newRig(t)
		own, conn := r.strand(time.Hour), r.dial(network)
		for range 10 { // more than there are readers
			process.Check(r, conn.WriteMsg(from(client(0), query(stickyName, dns.TypeA))))
		}
		process.Eventually(r, "all wait at once", func() bool { return r.pools["ns/sticky"].Stats().Waiting == 10 })
		r.podOf(client(1))
		r.pools["ns/sticky"].Update(podsOf(1, 3))
		for range 10 {
			if got := summary(r.read(conn)); got != fmt.Sprint("10.1.0.", own) && got != "SERVFAIL" {
				t.Errorf("the client that waited for pod %d got %s", own, got)
			}
		}
	}
}

func TestAWaitLongerThanAQueryStillEndsInAMove(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	own := r.strand(maxPickWait + time.Second)
	var got string
	process.Eventually(r, "the session moves", func() bool {
		got = summary(r.ask("udp", from(client(0), query(stickyName, dns.TypeA))))
		return got != "SERVFAIL"
	})
	if r.podOf(client(0)) == own || testutil.ToFloat64(r.metrics.noPod) == 0 {
		t.Errorf("got %s, and no failure before it", got)
	}
}
