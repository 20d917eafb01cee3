package dns

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A zone is the Services of one snapshot. Their pods are read from the pools.
type zone struct {
	services   map[string]*service // by name.namespace
	namespaces map[string]bool
	byAddr     map[netip.Addr]*service
	headless   []*podRecords
}

type service struct {
	*snapshot.Service
	*podRecords
	sticky bool
}

// podRecords follow one Service's pool, from snapshot to snapshot.
type podRecords struct {
	fqdn    string
	pool    *affinity.Pool // nil for an ExternalName
	all     bool           // pods are listed in every state
	waiting *fairshare.Share
	latest  atomic.Pointer[listing]
}

// A listing is the addresses that DNS shows for a pool at one moment.
type listing struct {
	stale     <-chan struct{}
	endpoints []endpoint
	v4, v6    []netip.Addr
	byHost    map[string][]netip.Addr
	byAddr    map[netip.Addr]string // to its host
}

type endpoint struct {
	affinity.Endpoint
	host string
}

func (d *Door) newZone(services []snapshot.Service) *zone {
	old := d.zone.Load()
	z := &zone{services: make(map[string]*service, len(services)), namespaces: map[string]bool{}, byAddr: map[netip.Addr]*service{}}
	for i := range services {
		s := &service{Service: &services[i]}
		name := strings.ToLower(s.Name + "." + s.Namespace)
		var pool *affinity.Pool
		if s.ExternalName == "" {
			pool = d.opts.Pools.Pool(s.Pool)
		}
		if was := old.services[name]; was != nil && was.pool == pool && was.all == s.PublishNotReady {
			s.podRecords = was.podRecords
		} else {
			s.podRecords = &podRecords{fqdn: name + ".svc." + d.domain, pool: pool, all: s.PublishNotReady, waiting: d.waiting.Share()}
		}
		z.services[name], z.namespaces[strings.ToLower(s.Namespace)] = s, true
		for _, addr := range s.ClusterIPs {
			z.byAddr[addr] = s
		}
		if s.Headless && pool != nil {
			s.sticky = s.Policy.Has(snapshot.ClientIP)
			z.headless = append(z.headless, s.podRecords)
		}
	}
	return z
}

// list returns the pool's listing, which is made on the first query after a change.
func (r *podRecords) list() *listing {
	changed := r.pool.Changed()
	if l := r.latest.Load(); l != nil && l.stale == changed {
		return l
	}
	l := &listing{stale: changed, byHost: map[string][]netip.Addr{}, byAddr: map[netip.Addr]string{}}
	for _, m := range r.pool.Members() {
		// To Kubernetes, a pod that is only marked to drain is ready.
		if pod := m.Pod(); r.all || pod.State == affinity.Ready || pod.State == affinity.Draining && !pod.Terminating {
			for _, e := range pod.Endpoints {
				l.add(endpoint{e, strings.ToLower(pod.Hostname)})
			}
		}
	}
	r.latest.Store(l)
	return l
}

func (l *listing) add(e endpoint) {
	if e.host == "" {
		e.host = dashed(e.Addr)
	}
	l.endpoints = append(l.endpoints, e)
	if !slices.Contains(l.byHost[e.host], e.Addr) {
		l.byHost[e.host] = append(l.byHost[e.host], e.Addr)
	}
	if _, twice := l.byAddr[e.Addr]; twice {
		return
	}
	if l.byAddr[e.Addr] = e.host; e.Addr.Is4() {
		l.v4 = append(l.v4, e.Addr)
	} else {
		l.v6 = append(l.v6, e.Addr)
	}
}

// host returns the addresses behind a pod's label.
func (l *listing) host(label string) []netip.Addr {
	if addrs, ok := l.byHost[label]; ok {
		return addrs
	}
	if addr := undashed(label); l.byAddr[addr] != "" {
		return []netip.Addr{addr}
	}
	return nil
}

// dashed returns the label of an endpoint that has no hostname.
func dashed(addr netip.Addr) string {
	if addr.Is4() {
		return strings.ReplaceAll(addr.String(), ".", "-")
	}
	label := strings.ReplaceAll(addr.String(), ":", "-")
	if label[0] == '-' { // a host name neither starts nor ends with a dash
		label = "0" + label
	}
	if label[len(label)-1] == '-' {
		label += "0"
	}
	return label
}

// undashed returns the address that a label stands for, or an invalid one.
func undashed(label string) netip.Addr {
	if strings.ContainsAny(label, ".:%") {
		return netip.Addr{}
	}
	addr, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		addr, _ = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return addr
}
