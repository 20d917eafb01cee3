package rules

import (
	"crypto/tls"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/observe"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/door/httpgw/sticky"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/limits/ratelimit"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A Router is one site, ready to serve. It never changes.
type Router struct {
	rules        *Rules
	clients      request.Clients
	proxied      clientaddr.Trusted // the peers that the site expects a PROXY header from
	hosts        route.Names[*host]
	certificates route.Names[[]*tls.Certificate]
	listed       []snapshot.Certificate // what certificates was made from
	// latest is the site's newest router, whose certificates count for the hosts that outlive this one.
	latest *atomic.Pointer[Router]
	// listeners numbers the site's ServerNames from 1. It is nil if no request can be misdirected.
	listeners *route.Names[int]
	meters    map[string]*observe.Meter       // by pool
	zones     map[finding.Ref]*ratelimit.Zone // by owner
	// specs are what hosts was made from. It is nil if two have one name, so that Next prepares them all.
	specs []snapshot.Host
	users map[string]int // for each of meters
	rare  []*host        // those with a rule that has a limit or is broken
	// Broken are the owners of the rules that answer 503 because preparing them panicked.
	Broken []finding.Ref
}

type host struct {
	spec  snapshot.Host
	paths route.Paths[rule]
	uses  uses
	// keyPaths are the patterns whose {key} stays out of the log, whichever rule serves.
	keyPaths []string
	// certificateRequest is nil unless a rule wants the client's certificate.
	certificateRequest *certificateRequest
}

type rule struct {
	*snapshot.Rule
	owner    string
	match    route.Match
	stages   []stage
	marks    []responseStage
	backends []*backend
	mirrors  []*mirror
	host     *hostScript
	weight   uint64
	// bodyFields are those that its backends read from a request's JSON body.
	bodyFields []scan.Path
	// authRule leads to the service of Filters.Guard.External, if any does.
	authRule *rule
	zone     *ratelimit.Zone // nil without Filters.Limit
	// faultLogged is when a failure was last logged, in Unix nanoseconds.
	faultLogged atomic.Int64
	slowScripts atomic.Bool // see leaveLoop
	broken      bool        // it stands in for a rule whose preparation panicked
}

type backend struct {
	*snapshot.Backend
	rule           *rule
	stages         []stage
	responseStages []responseStage
	sources        []source // none if no key is read
	learns         bool     // from responses
	pool           *affinity.Pool
	issuer         *sticky.Issuer // nil unless the policy hands out Limpet's cookie or header
	meter          *observe.Meter
}

// Compile prepares a site, which must not change afterwards.
func (r *Rules) Compile(site *snapshot.Site) *Router {
	return (&Router{rules: r, latest: new(atomic.Pointer[Router])}).Next(site)
}

// Next prepares the site that takes the place of the router's. It shares the hosts that have the same rules in both.
func (r *Router) Next(site *snapshot.Site) *Router {
	next := &Router{
		rules: r.rules, clients: r.rules.clients, proxied: site.Front.ProxyProtocol, listeners: numberListeners(site.ServerNames),
		specs: site.Hosts, zones: map[finding.Ref]*ratelimit.Zone{},
		certificates: r.certificates, listed: site.Certificates, latest: r.latest,
	}
	next.clients.Trusted, next.clients.SecureByPort = slices.Concat(next.clients.Trusted, site.Front.Trusted), next.proxied != nil
	if !slices.Equal(site.Certificates, r.listed) {
		next.certificates = route.Names[[]*tls.Certificate]{}
		for _, cert := range site.Certificates {
			pairs, _ := next.certificates.Get(cert.Host, cert.AnyDepth)
			next.certificates.Set(cert.Host, cert.AnyDepth, append(pairs, cert.Pair))
		}
	}

	latest := r.latest
	c := compiler{Rules: r.rules, compiled: map[*snapshot.Rule]*rule{}, mirrorShares: map[string]*fairshare.Share{}}
	c.issuers = &sticky.Site{Keys: c.opts.Cookies, AppCookies: &c.appCookies, HasTLS: func(host string) bool { return latest.Load().hasTLS(host) }}
	if r.specs == nil {
		r = new(Router)
	}
	gone, come := r.changes(site.Hosts)
	next.hosts = r.hosts.Clone()
	for _, h := range gone {
		next.hosts.Delete(h.spec.Name, h.spec.AnyDepth)
	}
	var made []*host
	for _, spec := range come {
		if _, taken := next.hosts.Get(spec.Name, spec.AnyDepth); taken {
			next.specs = nil
			continue
		}
		made = append(made, c.host(spec))
		next.hosts.Set(spec.Name, spec.AnyDepth, made[len(made)-1])
	}
	next.account(r, gone, made)
	latest.Store(next)
	return next
}

// ExpectsProxyHeader reports whether the site has the peer begin with a PROXY header.
func (r *Router) ExpectsProxyHeader(peer netip.Addr) bool { return r.proxied.Contains(peer) }

// A compiler shares what several hosts and rules have in common.
type compiler struct {
	*Rules
	compiled map[*snapshot.Rule]*rule
	issuers  *sticky.Site
	// mirrorShares are by pool, so that one slow mirror leaves room for the others.
	mirrorShares map[string]*fairshare.Share
}

func (c *compiler) host(spec *snapshot.Host) *host {
	h := &host{spec: *spec, certificateRequest: newCertificateRequest(spec.Rules)}
	for rank, r := range spec.Rules {
		compiled := c.ruleOrClosed(r)
		h.paths.Add(rank, &compiled.match, compiled)
		for i := range r.Backends {
			for part := range partsOf(&r.Backends[i].Policy) {
				if part.Kind == snapshot.Path {
					h.keyPaths = append(h.keyPaths, part.Name)
				}
			}
		}
	}
	h.uses = c.usesOf(spec)
	slices.Sort(h.keyPaths)
	h.keyPaths = slices.Compact(h.keyPaths)
	return h
}

func (c *compiler) ruleOrClosed(spec *snapshot.Rule) (r *rule) {
	defer panics.Apply.Recover(func() {
		r = c.rule(&snapshot.Rule{Owner: spec.Owner, Match: spec.Match, Status: http.StatusServiceUnavailable, Cause: "a bug in Limpet"})
		c.compiled[spec], r.broken = r, true
	})
	return c.rule(spec)
}

func (c *compiler) rule(spec *snapshot.Rule) *rule {
	if r := c.compiled[spec]; r != nil {
		return r
	}
	r := &rule{Rule: spec, owner: spec.Owner.String(), match: route.NewMatch(&spec.Match)}
	for i := range spec.Backends {
		r.backends = append(r.backends, c.backend(r, i))
		r.weight += uint64(max(spec.Backends[i].Weight, 0))
	}
	c.compiled[spec], r.mirrors = r, c.mirrorsOf(spec)
	if g := spec.Filters.Guard; g != nil && g.External != nil && g.External.Rule != nil {
		r.authRule = c.rule(g.External.Rule)
	}
	r.host = c.hostScriptOf(spec)
	if spec.Filters.Limit != nil {
		r.zone = c.zones.Of(spec.Owner)
	}
	r.stages, r.marks = needed(ruleStages, r), needed(markStages, r)
	for _, b := range r.backends {
		b.stages, b.responseStages = needed(backendStages, b), needed(responseStages, b)
	}
	return r
}

func (c *compiler) backend(r *rule, index int) *backend {
	spec := &r.Backends[index]
	b := &backend{Backend: spec, rule: r, meter: c.meters.None}
	if spec.Status != 0 {
		return b
	}
	b.pool, b.meter = c.opts.Pools.Pool(spec.Pool), c.meters.Of(spec.Pool)
	if spec.Pod != nil {
		return b
	}
	for _, s := range spec.Policy.Sources {
		b.sources, b.learns = append(b.sources, r.compileSource(s)), b.learns || s.Learns()
	}
	if spec.Policy.Has(snapshot.IssuedCookie) || spec.Policy.Has(snapshot.IssuedHeader) {
		b.issuer = c.issuers.Issuer(r.Rule, index, b.pool)
	}
	return b
}
