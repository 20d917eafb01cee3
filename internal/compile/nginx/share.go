package nginx

import (
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// maxLenders bounds the routes of one Service's port that are tried for each route without affinity.
const maxLenders = 64

// shareAffinity gives a route without affinity that of another Ingress's route to the same
// port of its Service: in ingress-nginx, affinity belongs to the backend.
func shareAffinity(ingresses []*reader) {
	type port struct{ pool, name string }
	type place struct {
		port
		host string
	}
	onHost, anywhere := map[place][]*ir.Path{}, map[port][]*ir.Path{}
	var without []*ir.Path
	hasOnFailure := map[*ir.Path]bool{}
	for _, x := range ingresses {
		if x.Has(native.AnnotationAffinity) {
			continue
		}
		for _, r := range x.routes {
			b := &r.Rule.Backends[0]
			switch to := (port{b.Pool, b.Port}); {
			case r.ServicePort == nil, r.Passthrough:
			case len(b.Policy.Sources) == 0:
				without, hasOnFailure[r] = append(without, r), x.Has(native.AnnotationOnFailure)
			case b.Policy.Template != nil, x.text("affinity") == "cookie":
				onHost[place{to, r.Host}], anywhere[to] = append(onHost[place{to, r.Host}], r), append(anywhere[to], r)
			}
		}
	}
	for _, r := range without {
		b := &r.Rule.Backends[0]
		to := port{b.Pool, b.Port}
		for _, lenders := range [][]*ir.Path{onHost[place{to, r.Host}], anywhere[to]} {
			if i := slices.IndexFunc(lenders[:min(len(lenders), maxLenders)], func(l *ir.Path) bool { return keyReaches(l, r) }); i >= 0 {
				b.Policy = lenders[i].Rule.Backends[0].Policy
				b.Policy.KeepWhileReady = b.Policy.KeepWhileReady && !hasOnFailure[r]
				break
			}
		}
	}
}

// keyReaches is false for a cookie that browsers do not send to the other route. Issued there, it would replace a live one.
func keyReaches(from, to *ir.Path) bool {
	policy := &from.Rule.Backends[0].Policy
	if !policy.Has(snapshot.IssuedCookie) {
		return true
	}
	c := &policy.Cookie
	return (from.Host == to.Host || c.Domain != "" && cookie.InDomain(c.Domain, to.Host)) &&
		strings.HasPrefix(cookiePath(to.Path)+"/", strings.TrimSuffix(c.Path, "/")+"/")
}
