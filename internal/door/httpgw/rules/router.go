package rules

import (
	"crypto/tls"
	"net/http"
	"slices"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A Router is one site, ready to serve. It never changes.
type Router struct {
	rules        *Rules
	hosts        names[*host]
	certificates names[[]*tls.Certificate]
	meters       map[string]*meter // by pool
	// Broken are the owners of the rules that answer 503 because preparing them panicked.
	Broken []finding.Ref
}

type host struct {
	paths pathTree
	// keyPaths are the patterns whose {key} stays out of the log, whichever rule serves.
	keyPaths []string
}

type rule struct {
	*snapshot.Rule
	owner    string
	path     string // Match.Path, decoded as a request's is
	backends []backend
	weight   uint64
	// decoy is a hash to try for unknown users, who would otherwise be refused sooner.
	decoy string
	// authRule leads to the service of Filters.Guard.External, if any does.
	authRule *rule
	// faultLogged is when a failure was last logged, in Unix nanoseconds.
	faultLogged atomic.Int64
}

type backend struct {
	*snapshot.Backend
	pool   *affinity.Pool
	issuer *issuer // nil unless the policy hands out Limpet's cookie or header
	learns bool
	meter  *meter
}

// Compile prepares a site, which must not change afterwards.
func (r *Rules) Compile(site *snapshot.Site) *Router {
	router := &Router{rules: r, meters: map[string]*meter{}}
	c := compiler{Rules: r, compiled: map[*snapshot.Rule]*rule{}, issuers: newIssuers(), metered: router.meters}
	for i := range site.Hosts {
		h := &site.Hosts[i]
		if _, taken := router.hosts.get(h.Name, h.AnyDepth); !taken {
			router.hosts.set(h.Name, h.AnyDepth, c.host(h))
		}
	}
	router.Broken = c.broken
	for _, cert := range site.Certificates {
		pairs, _ := router.certificates.get(cert.Host, cert.AnyDepth)
		router.certificates.set(cert.Host, cert.AnyDepth, append(pairs, cert.Pair))
	}
	return router
}

// A compiler shares what several hosts and rules have in common.
type compiler struct {
	*Rules
	compiled map[*snapshot.Rule]*rule
	issuers
	metered map[string]*meter
	broken  []finding.Ref
}

func (c *compiler) host(spec *snapshot.Host) *host {
	h := &host{}
	for rank, r := range spec.Rules {
		h.paths.add(rank, c.ruleOrClosed(r))
		for i := range r.Backends {
			for _, source := range r.Backends[i].Policy.Sources {
				if source.Kind == snapshot.Path {
					h.keyPaths = append(h.keyPaths, source.Name)
				}
			}
		}
	}
	slices.Sort(h.keyPaths)
	h.keyPaths = slices.Compact(h.keyPaths)
	return h
}

func (c *compiler) ruleOrClosed(spec *snapshot.Rule) (r *rule) {
	defer panics.Apply.Recover(func() {
		r = c.rule(&snapshot.Rule{Owner: spec.Owner, Match: spec.Match, Status: http.StatusServiceUnavailable, Cause: "a bug in Limpet"})
		c.compiled[spec], c.broken = r, append(c.broken, spec.Owner)
	})
	return c.rule(spec)
}

func (c *compiler) rule(spec *snapshot.Rule) *rule {
	if r := c.compiled[spec]; r != nil {
		return r
	}
	r := &rule{Rule: spec, owner: spec.Owner.String(), path: string(appendDecoded(nil, spec.Match.Path, keepSlashes))}
	for i := range spec.Backends {
		r.backends = append(r.backends, c.backend(spec, i))
		r.weight += uint64(max(spec.Backends[i].Weight, 0))
	}
	c.compiled[spec] = r
	if g := spec.Filters.Guard; g != nil && g.Basic != nil {
		for _, r.decoy = range g.Basic.Users {
			break
		}
	}
	if g := spec.Filters.Guard; g != nil && g.External != nil && g.External.Rule != nil {
		r.authRule = c.rule(g.External.Rule)
	}
	return r
}

func (c *compiler) backend(r *snapshot.Rule, index int) backend {
	spec := &r.Backends[index]
	b := backend{Backend: spec, meter: c.meters.none}
	if spec.Status != 0 {
		return b
	}
	b.pool, b.meter = c.opts.Pools.Pool(spec.Pool), c.meters.of(spec.Pool)
	c.metered[spec.Pool] = b.meter
	if spec.Pod != nil {
		return b
	}
	policy := &spec.Policy
	b.learns = policy.Has(snapshot.LearnHeader) || policy.Has(snapshot.LearnCookie)
	if policy.Has(snapshot.IssuedCookie) || policy.Has(snapshot.IssuedHeader) {
		b.issuer = c.issuer(r, index)
	}
	return b
}
