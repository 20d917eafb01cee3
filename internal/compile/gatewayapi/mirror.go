package gatewayapi

import (
	"fmt"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/snapshot"
)

// readMirror returns none for a mirror that cannot be used: the rule is served without it.
func (u *rule) readMirror(field string, filter *gatewayv1.HTTPRequestMirrorFilter) []snapshot.Mirror {
	r, spec := u.route, settings(u, field, filter)
	if filter == nil {
		return nil
	}
	m := snapshot.Mirror{Numerator: or(spec.Percent, 100), Denominator: 100}
	if f := spec.Fraction; f != nil {
		m.Numerator, m.Denominator = f.Numerator, or(f.Denominator, 100)
	}
	switch {
	case spec.Percent != nil && spec.Fraction != nil:
		r.degraded.add(r.without(invalid(field, "the mirror has both percent and fraction, and gets nothing", "remove one of them")))
	case m.Numerator < 0 || m.Denominator < max(m.Numerator, 1):
		r.degraded.add(r.without(invalid(field, fmt.Sprintf("%d of %d is not a share of the requests, and the mirror gets nothing", m.Numerator, m.Denominator), "ask for 0 to 100 percent")))
	default:
		if m.Backend, _ = r.httpBackend(field+".backendRef", spec.BackendRef); m.Status == 0 {
			return []snapshot.Mirror{m}
		}
	}
	return nil
}
