package compile

import (
	"cmp"
	"fmt"
	"net/http"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/snapshot"
)

// passthroughs turns the routes of hosts that are routed by SNI into redirects to
// TLS: their pods do not speak plain HTTP.
func (b *builder) passthroughs(routes []*route, gateways gatewayapi.Result) (rest []*route) {
	guards := indexGuards(routes, gateways)
	first := map[string]*route{}
	for _, r := range routes {
		if !r.passthrough {
			rest = append(rest, r)
			continue
		}
		n := r.ingress.notes
		switch owner := first[r.host]; {
		case r.fallback && (r.host == "" || owner != nil):
		case r.host == "":
			b.fail(CodeBadValue, r.at, "TLS passthrough routes by SNI, but the rule has no host", "give the rule a host")
		case owner != nil:
			b.warn(CodeRouteConflict, r.at, fmt.Sprintf("TLS passthrough cannot see paths, and %s already sends %s to one backend", owner.ingress.object, r.host),
				"keep one path for this host")
		default:
			first[r.host] = r
			b.snapshot.Passthroughs = append(b.snapshot.Passthroughs, b.passthrough(r, n, guards))
			r.path, r.fallback = "/", false
			r.rule = &snapshot.Rule{
				Owner: n.object, Match: snapshot.Match{Path: "/", Only: snapshot.HTTP},
				Filters: snapshot.Filters{Redirect: &snapshot.Redirect{Status: http.StatusPermanentRedirect, Scheme: "https"}},
			}
			rest = append(rest, r)
		}
	}
	return rest
}

func (b *builder) passthrough(r *route, n notes, guards guardIndex) snapshot.Passthrough {
	p := snapshot.Passthrough{Owner: n.object, Host: r.host, Closed: r.rule.Cause}
	if r.guarded {
		p.Closed = "its access rules cannot be enforced without ending TLS"
		b.fail(CodeBackendRefused, r.at, "the host is closed: "+p.Closed, "remove TLS passthrough, or check access in the pod")
	} else if g, found := guards.evadedBy(r); found {
		p.Closed = fmt.Sprintf("TLS passthrough would lead around a guarded or closed route of %s for %s", g.rule.Owner, describeHost(g.host))
		b.fail(CodeGuardClosed, r.at, "the host is closed: "+p.Closed, "remove TLS passthrough, or check access in the pod and remove that route")
	}
	if len(r.rule.Backends) == 0 {
		p.Closed = cmp.Or(p.Closed, "it has no backend")
		return p
	}
	p.Target, p.Closed = r.rule.Backends[0].Target, cmp.Or(p.Closed, r.rule.Backends[0].Cause)
	if r.service != nil {
		p.ProxyProtocol = r.service.proxyProtocol
	}
	if version, ok := annotation(&b.reporter, n, AnnotationProxyProtocol, parseProxyProtocol); ok {
		p.ProxyProtocol = version
	}
	return p
}
