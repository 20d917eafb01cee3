package resolve

import (
	"cmp"
	"fmt"
	"net/http"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// passthroughs turns the routes of hosts that are routed by SNI into redirects to
// TLS: their pods do not speak plain HTTP.
func passthroughs(m *ir.Model, ofGateways []host) (all []snapshot.Passthrough, rest []*ir.Path) {
	routes := m.Paths()
	guards := indexGuards(m, routes, ofGateways)
	first := map[string]*ir.Path{}
	for _, r := range routes {
		if !r.Passthrough {
			rest = append(rest, r)
			continue
		}
		n := r.Ingress.Annotations
		switch owner := first[r.Host]; {
		case r.Fallback && (r.Host == "" || owner != nil):
		case r.Host == "":
			m.Fail(dialect.CodeBadValue, r.At, "TLS passthrough routes by SNI, but the rule has no host", "give the rule a host")
		case owner != nil:
			m.Warn(dialect.CodeRouteConflict, r.At, fmt.Sprintf("TLS passthrough cannot see paths, and %s already sends %s to one backend", owner.Ingress.Object, r.Host),
				"keep one path for this host")
		default:
			first[r.Host] = r
			all = append(all, passthrough(m, r, n, guards))
			r.Path, r.Fallback = "/", false
			r.Rule = &snapshot.Rule{
				Owner: n.Object, Match: snapshot.Match{Path: "/", Only: snapshot.HTTP},
				Filters: snapshot.Filters{Redirect: &snapshot.Redirect{Status: http.StatusPermanentRedirect, Scheme: "https"}},
			}
			rest = append(rest, r)
		}
	}
	for _, p := range m.Passthroughs {
		if g, found := guards.evadedByRoute(p); found {
			p.Closed = closeForGuard(m, dialect.At(p.Owner, "spec.hostnames"), g)
		}
		all = append(all, p)
	}
	return all, rest
}

// closeForGuard reports a passthrough that is closed, and returns why.
func closeForGuard(m *ir.Model, at dialect.Field, g guardedRule) string {
	why := fmt.Sprintf("TLS passthrough would lead around a guarded or closed route of %s for %s", g.rule.Owner, dialect.DescribeHost(g.host))
	m.Fail(dialect.CodeGuardClosed, at, "the host is closed: "+why, "remove TLS passthrough, or check access in the pod and remove that route")
	return why
}

func passthrough(m *ir.Model, r *ir.Path, n dialect.Annotations, guards guardIndex) snapshot.Passthrough {
	p := snapshot.Passthrough{Owner: n.Object, Host: r.Host, Closed: r.Rule.Cause}
	if r.Guarded {
		p.Closed = "its access rules cannot be enforced without ending TLS"
		m.Fail(dialect.CodeBackendRefused, r.At, "the host is closed: "+p.Closed, "remove TLS passthrough, or check access in the pod")
	} else if g, found := guards.evadedBy(r); found {
		p.Closed = closeForGuard(m, r.At, g)
	}
	if len(r.Rule.Backends) == 0 {
		p.Closed = cmp.Or(p.Closed, "it has no backend")
		return p
	}
	p.Target, p.Closed = r.Rule.Backends[0].Target, cmp.Or(p.Closed, r.Rule.Backends[0].Cause)
	p.ProxyProtocol = r.ProxyProtocol
	return p
}
