// Package dns is the DNS door: it answers for a cluster's Services, and gives
// each client of a headless Service with affinity the address of one pod.
package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/datagram"
)

// DefaultClusterDomain is the zone that Kubernetes uses unless told otherwise.
const DefaultClusterDomain = "cluster.local"

// Options are a door's fixed settings. Only Pools is required.
type Options struct {
	Pools         snapshot.Pools
	ClusterDomain string
	// Upstreams, each an address with or without a port, answer for other names.
	Upstreams []string
	// Trusted peers may name their client in an EDNS client subnet.
	Trusted clientaddr.Trusted
	Direct  clientaddr.Direct
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Door serves DNS over UDP and TCP.
type Door struct {
	opts      Options
	domain    string // lower case, with the final dot
	zone      atomic.Pointer[zone]
	reverse   reverseIndex
	upstreams *upstreams
	waiting   *fairshare.Limit // of queries that wait for a pod or the pin store
	metrics   *metrics
	doubts    *clientaddr.Reporter

	udp   []*datagram.Socket
	tcp   *net.TCPListener
	conns *connlimit.LRU

	mu       sync.Mutex // orders Serve and Shutdown
	stopping atomic.Bool
	answers  fairshare.Gate // those that are being waited for
	ctx      context.Context
	cancel   context.CancelFunc
	work     sync.WaitGroup
}

// New returns a door that knows no Service yet.
func New(opts Options) (*Door, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	domain, err := parseDomain(cmp.Or(opts.ClusterDomain, DefaultClusterDomain))
	if err != nil {
		return nil, err
	}
	b := budget.Process()
	upstreams, err := newUpstreams(opts.Upstreams, b.DNSForwarded)
	if err != nil {
		return nil, err
	}
	d := &Door{
		opts: opts, domain: domain, upstreams: upstreams,
		waiting: fairshare.New(b.DNSWaiting), conns: connlimit.NewLRU(b.DNSConnections), metrics: newMetrics(opts.Metrics),
		doubts: clientaddr.NewReporter("dns", opts.Log, opts.Metrics),
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.zone.Store(&zone{})
	return d, nil
}

func parseDomain(s string) (string, error) {
	// This leaves room for a Service and a namespace of the greatest length.
	const longest = 120
	domain := dns.CanonicalName(s)
	_, ok := dns.IsDomainName(domain)
	if !ok || domain == "." || len(domain) > longest || strings.Trim(domain, "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
		return "", fmt.Errorf("--cluster-domain: %.60q is not a domain of at most %d characters, such as %s", s, longest, DefaultClusterDomain)
	}
	return domain, nil
}

// Apply makes the door answer for the snapshot's Services.
func (d *Door) Apply(s *snapshot.Snapshot) { d.zone.Store(d.newZone(s.Services)) }

// Listen binds addr for UDP and TCP, and returns it with its port. Call it once.
func (d *Door) Listen(addr string) (netip.AddrPort, error) {
	want, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	for tries := 0; ; tries++ {
		tcp, err := net.ListenTCP("tcp", want)
		if err != nil {
			return netip.AddrPort{}, err
		}
		bound := clientaddr.AddrOf(tcp.Addr())
		if d.upstreams.include(bound) {
			return netip.AddrPort{}, errors.Join(fmt.Errorf("--dns-upstream names the DNS door itself, at %s; name another server", bound), tcp.Close())
		}
		if d.udp, err = datagram.Listen(bound); err == nil {
			d.tcp = tcp
			return bound, nil
		}
		_ = tcp.Close()
		if want.Port != 0 || tries == 20 { // a free TCP port may be taken for UDP
			return netip.AddrPort{}, err
		}
	}
}

// Serve answers queries until [Door.Shutdown].
func (d *Door) Serve() error {
	if d.tcp == nil {
		return errors.New("dns: Serve was called before Listen")
	}
	d.mu.Lock()
	if !d.stopping.Load() {
		for _, s := range d.udp {
			for range min(runtime.GOMAXPROCS(0), maxReaders) {
				d.work.Go(func() { d.serveUDP(s) })
			}
		}
		d.work.Go(d.serveTCP)
	}
	d.mu.Unlock()
	<-d.ctx.Done()
	return nil
}

// Shutdown closes the door. Answers that are being waited for get until ctx ends.
func (d *Door) Shutdown(ctx context.Context) error {
	d.mu.Lock()
	d.stopping.Store(true)
	d.mu.Unlock()
	if d.tcp != nil {
		_ = d.tcp.Close()
	}
	err := d.answers.Drain(ctx)
	d.cancel()
	for _, s := range d.udp {
		_ = s.Close()
	}
	d.work.Wait()
	return err
}
