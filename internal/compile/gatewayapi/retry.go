package gatewayapi

import (
	"fmt"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/snapshot"
)

const defaultBackoff = 25 * time.Millisecond

// readRetry takes a listed status for the user's word that any request may be sent again.
// After a broken connection or a timeout the pod may have acted, so the method must allow it.
func (u *rule) readRetry(spec *gatewayv1.HTTPRouteRetry) *snapshot.Retry {
	if spec == nil {
		return nil
	}
	field := u.field + ".retry"
	report := func(p *problem) { u.route.degraded.add(u.route.without(p)) }
	r := &snapshot.Retry{Attempts: or(spec.Attempts, 1), Backoff: defaultBackoff, Errors: true, Timeouts: true, AnyMethodOnCodes: true}
	if allowed := min(max(r.Attempts, 0), snapshot.MaxRetries); allowed != r.Attempts {
		report(invalid(field+".attempts", fmt.Sprintf("Limpet makes %d retries, not %d", allowed, r.Attempts), fmt.Sprintf("use a number from 1 to %d", snapshot.MaxRetries)))
		r.Attempts = allowed
	}
	if d, bad := duration(field+".backoff", spec.Backoff); bad != nil {
		report(bad)
	} else if spec.Backoff != nil {
		r.Backoff = d
	}
	for i, code := range spec.Codes {
		if code < 400 || code > 599 {
			report(invalid(index(field+".codes", i), fmt.Sprintf("%d is not the status of an error, and is ignored", code), "use a number from 400 to 599"))
		} else {
			r.Codes = append(r.Codes, int(code))
		}
	}
	return r
}
