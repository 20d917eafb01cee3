package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	// Two servers can be tried before a stub resolver gives up, after five seconds.
	tryTimeout     = 2 * time.Second
	forwardTimeout = 2 * tryTimeout
)

// upstreams are the servers that answer for names outside the cluster.
type upstreams struct {
	addrs     []netip.AddrPort
	preferred atomic.Int64
	slots     chan struct{} // for the queries that are upstream, each with a socket
}

func newUpstreams(values []string, slots int) (*upstreams, error) {
	u := &upstreams{slots: make(chan struct{}, slots)}
	for _, v := range values {
		addr, err := netip.ParseAddrPort(v)
		if ip, ipErr := netip.ParseAddr(v); ipErr == nil {
			addr, err = netip.AddrPortFrom(ip, 53), nil
		}
		if err != nil || addr.Port() == 0 {
			return nil, fmt.Errorf("--dns-upstream: %.60q is not an address such as 10.96.0.10, 10.96.0.10:53 or [fd00::a]:53", v)
		}
		u.addrs = append(u.addrs, addr)
	}
	return u, nil
}

func (u *upstreams) exist() bool { return len(u.addrs) > 0 }

// include reports whether a socket bound to addr is plainly one of the upstreams.
func (u *upstreams) include(addr netip.AddrPort) bool {
	return slices.ContainsFunc(u.addrs, func(a netip.AddrPort) bool {
		return a == addr || a.Port() == addr.Port() && addr.Addr().IsUnspecified() && a.Addr().IsLoopback()
	})
}

func (d *Door) forward(x *exchange) {
	if !d.upstreams.exist() {
		if x.aliases == 0 { // else the alias is the answer, and the client follows it
			x.reply.Rcode = dns.RcodeRefused
		}
		return
	}
	x.source = fromUpstream
	select {
	case d.upstreams.slots <- struct{}{}:
	default:
		d.metrics.overloaded.Inc()
		x.fail()
		return
	}
	x.rest = func() {
		defer func() { <-d.upstreams.slots }()
		got := d.upstreams.ask(d.ctx, x.upstreamQuery())
		if got == nil {
			d.metrics.upstream.Inc()
			x.fail()
			return
		}
		r := &x.reply
		r.Rcode, r.AuthenticatedData = got.Rcode, got.AuthenticatedData && x.aliases == 0
		r.Answer, r.Ns = append(r.Answer, got.Answer...), got.Ns
		r.Extra = slices.DeleteFunc(got.Extra, func(rr dns.RR) bool {
			return rr.Header().Rrtype == dns.TypeOPT || rr.Header().Rrtype == dns.TypeTSIG
		})
	}
}

// upstreamQuery has an ID of its own, and says nothing about the client.
func (x *exchange) upstreamQuery() *dns.Msg {
	q := new(dns.Msg).SetQuestion(x.name, x.qtype)
	q.RecursionDesired = x.reply.RecursionDesired || x.aliases > 0
	q.CheckingDisabled, q.AuthenticatedData = x.reply.CheckingDisabled, x.authenticate
	return q.SetEdns0(maxUDP, x.asked.dnssec)
}

// ask tries each server, from the last that was heard. It returns nil if none answers.
func (u *upstreams) ask(ctx context.Context, q *dns.Msg) (reply *dns.Msg) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	first, n := u.preferred.Load(), int64(len(u.addrs))
	for i := first; i < first+n && ctx.Err() == nil; i++ {
		got, err := askOne(ctx, "udp", u.addrs[i%n], q)
		if got != nil && got.Truncated {
			got, err = askOne(ctx, "tcp", u.addrs[i%n], q)
		}
		if err != nil {
			u.preferred.CompareAndSwap(i%n, (i+1)%n)
			continue
		}
		if reply = got; got.Rcode != dns.RcodeServerFailure && got.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply
}

// askOne uses a new socket, whose random port makes a forged answer hard to place.
func askOne(ctx context.Context, network string, addr netip.AddrPort, q *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: tryTimeout}
	conn, err := client.DialContext(ctx, addr.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	got, _, err := client.ExchangeWithConnContext(ctx, q, conn)
	if err != nil {
		return got, err
	}
	const plainCodes = 0xf // the others are about our EDNS, not the client's
	if want := q.Question[0]; !got.Response || got.Rcode > plainCodes || len(got.Question) != 1 ||
		got.Question[0].Qtype != want.Qtype || !strings.EqualFold(got.Question[0].Name, want.Name) {
		return nil, errors.New("the response is not to the question")
	}
	return got, nil
}
