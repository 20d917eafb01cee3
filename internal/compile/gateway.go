package compile

import (
	"crypto/tls"
	"strings"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// gatewayCore lends package gatewayapi what it shares with Ingresses.
type gatewayCore struct{ *builder }

func (b gatewayCore) Backend(service finding.Ref, port int32, object finding.Ref, path string) (backend snapshot.Backend, failed *finding.Finding) {
	failed = b.reported(func() {
		backend, _ = b.serviceBackend(service.Namespace, service.Name, portRef{number: port}, field{object, path})
	})
	return backend, failed
}

func (b gatewayCore) Certificate(secret, object finding.Ref, path string) (pair *tls.Certificate, failed *finding.Finding) {
	failed = b.reported(func() { pair = b.certificate(secret.Namespace, secret.Name, field{object, path}) })
	return pair, failed
}

func (gatewayCore) Timeouts() snapshot.Timeouts { return defaultTimeouts }

func (b gatewayCore) Rank(c ownership.Claim) int { return b.held.Of(c) }

func (b gatewayCore) Settle(c ownership.Claim, granted bool) { b.result.Claims.Add(c, granted) }

func (b gatewayCore) Shared(host string) bool { return b.shared(host) }

func (b gatewayCore) Foreign(host, namespace string) bool {
	_, found := b.owners.rival(claim{host: host, anyDepth: true}, func(other claim) bool {
		return other.at.object.Namespace != namespace && other.via().Namespace != namespace
	})
	return found
}

func gatewayClaims(plan *gatewayapi.Plan) (claims []claim) {
	for _, c := range plan.Claims() {
		claims = append(claims, claim{host: c.Host, anyDepth: strings.HasPrefix(c.Host, "*"), by: c.Object, at: field{c.Ref, c.Field}, route: c})
	}
	return claims
}

// gateway adds the Gateway API's hosts to those of the Ingresses.
func (b *builder) gateway(built gatewayapi.Result) {
	b.findings = append(b.findings, built.Findings...)
	b.result.Gateway, b.snapshot.Listeners = built.Statuses, built.Listeners

	site := &b.snapshot.Site
	ofIngresses := map[string]int{}
	for i, host := range site.Hosts {
		ofIngresses[host.Name] = i
	}
	for _, host := range built.Site.Hosts {
		i, both := ofIngresses[host.Name]
		if both {
			// What names the host itself, in either dialect, outranks what it falls through to.
			routes, ownRoutes := host.Rules, built.OwnRules[host.Name]
			ingresses, ownPaths := site.Hosts[i].Rules, b.ownPaths[host.Name]
			site.Hosts[i].Rules = append(interleave(routes[:ownRoutes], ingresses[:ownPaths]), interleave(routes[ownRoutes:], ingresses[ownPaths:])...)
		}
		// An Ingress's wildcard stands for one label, and leaves deeper names to the routes.
		if !both || host.AnyDepth {
			site.Hosts = append(site.Hosts, host)
		}
	}
}

// interleave keeps the order of each list, and lets the longer path go first, or
// else the route.
func interleave(routes, ingresses []*snapshot.Rule) (all []*snapshot.Rule) {
	length := func(r *snapshot.Rule) int {
		if r.Match.Regex != nil {
			return len(r.Match.Regex.String()) - len(regexStart+regexEnd)
		}
		return len(r.Match.Path)
	}
	for len(routes) > 0 && len(ingresses) > 0 {
		next := &ingresses
		if routes[0].Match.PathKind != snapshot.PathPrefix || length(routes[0]) >= length(ingresses[0]) {
			next = &routes
		}
		all, *next = append(all, (*next)[0]), (*next)[1:]
	}
	return append(append(all, routes...), ingresses...)
}
