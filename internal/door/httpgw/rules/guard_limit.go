package rules

import (
	"limpet.dev/limpet/internal/limits/ratelimit"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

var (
	tooFast     = &refusal{503, "rate-limited", "this client sends requests faster than the route allows"}
	tooManyOpen = &refusal{503, "connections-limited", "this client has as many open requests as the route allows"}
)

// A clientLimit comes before the guard's checks, so it also bounds guesses at a password.
type clientLimit struct {
	*snapshot.Limit
	zone *ratelimit.Zone
}

func newClientLimit(r *rule) stage { return when(r.zone != nil, clientLimit{r.Filters.Limit, r.zone}) }

func (l clientLimit) run(x *Exchange) Step {
	// An address that may be a proxy's is counted all the same, but exempts nobody.
	if x.req.UseClient() && clientaddr.Trusted(l.Exempt).Contains(x.req.Client) {
		return next
	}
	var verdict ratelimit.Verdict
	switch x.counted, verdict = l.zone.Admit(x.req.Client, l.Limit, x.req.Start); verdict {
	case ratelimit.TooFast:
		return x.refuseWith(l.RateStatus, tooFast, nil)
	case ratelimit.TooMany:
		return x.refuseWith(l.OpenStatus, tooManyOpen, nil)
	default:
		return next
	}
}

// uncount gives the client its place back, only once though a panic may end an exchange twice.
func uncount(counted **ratelimit.Client) {
	(*counted).Done()
	*counted = nil
}
