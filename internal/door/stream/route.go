package stream

import (
	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A route is where a port or a host name leads.
type route struct {
	snapshot.Target
	*account
	pool *affinity.Pool
	// proxyVersion is that of the PROXY header for pods, or zero.
	proxyVersion uint8
	// closed says why a passthrough's host takes nothing, if it does not.
	closed string
}

func (d *Door) newRoute(t snapshot.Target, protocol affinity.Protocol, proxyVersion uint8) *route {
	return &route{Target: t, account: d.ledger.account(t.Pool, protocol), pool: d.opts.Pools.Pool(t.Pool), proxyVersion: proxyVersion}
}

// sameWay reports whether a UDP flow that r opened is one that o would open.
func (r *route) sameWay(o *route) bool {
	return r.pool == o.pool && r.Port == o.Port && r.proxyVersion == o.proxyVersion &&
		r.Policy.Has(snapshot.ClientIP) == o.Policy.Has(snapshot.ClientIP)
}
