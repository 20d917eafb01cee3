package stream

import (
	"net/netip"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A route is where a port or a host name leads.
type route struct {
	snapshot.Target
	*meter
	pool *affinity.Pool
	// proxyVersion is that of the PROXY header for pods, or zero.
	proxyVersion uint8
	// closed says why it takes nothing, if it does not.
	closed string
	// A route with backends or hosts only chooses another. Its weight is the sum of its backends'.
	backends []*route
	weight   uint64
	hosts    *hostTable
}

func (d *Door) newRoute(t snapshot.Target, protocol affinity.Protocol, proxyVersion uint8) *route {
	return &route{Target: t, meter: d.meters.of(t.Pool, protocol), pool: d.opts.Pools.Pool(t.Pool), proxyVersion: proxyVersion}
}

func (d *Door) closedRoute(pool string, protocol affinity.Protocol, why string) *route {
	return &route{meter: d.meters.of(pool, protocol), closed: why}
}

func (d *Door) portRoute(s *snapshot.Stream) *route {
	switch {
	case len(s.Shares) > 0:
		return d.newSplit(s.Shares, s.Protocol)
	case len(s.Hosts) > 0:
		return &route{meter: d.meters.of("", s.Protocol), hosts: d.newHostTable(s.Hosts, nil)}
	}
	return d.newRoute(s.Target, s.Protocol, s.ProxyProtocol)
}

// admits takes a place for a client. That counts as opened only where it leads to a pool.
func (r *route) admits() bool {
	if r.pool == nil {
		return r.reserve()
	}
	return r.enter()
}

// requestFor returns what the pool is asked about a client, which may have sent an MQTT client id.
func (r *route) requestFor(client netip.Addr, id []byte) affinity.Request {
	if len(id) > 0 && readsMQTT(&r.Policy) {
		return r.Policy.ForValue(id)
	}
	return r.Policy.ForClient(client)
}

// sameWay reports whether each UDP flow that r has opened is one that o could have.
func (r *route) sameWay(o *route) bool {
	switch {
	case r.backends != nil:
		return !slices.ContainsFunc(r.backends, func(b *route) bool { return !b.sameWay(o) })
	case o.backends != nil:
		return slices.ContainsFunc(o.backends, r.sameWay)
	}
	return r.pool == o.pool && r.Port == o.Port && r.proxyVersion == o.proxyVersion &&
		r.Policy.Has(snapshot.ClientIP) == o.Policy.Has(snapshot.ClientIP)
}
