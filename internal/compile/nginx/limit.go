package nginx

import (
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var limitSupport = dialect.Table{
	{Names: []string{"limit-rps", "limit-rpm", "limit-connections", "limit-burst-multiplier", "limit-allowlist", "limit-whitelist"}, Level: dialect.Supported, Note: "At each replica. See [rate limits](ingress-nginx.md#rate-limits)."},
	{Names: []string{"limit-rate", "limit-rate-after"}, Level: dialect.Unsupported, Note: "Responses are not slowed."},
}

const (
	maxLimit      = 1_000_000_000
	maxMultiplier = 1_000_000
)

func (x *reader) limit() {
	count := dialect.WholeNumber(0, maxLimit)
	multiplier := setting(x, "limit-burst-multiplier", 5, dialect.WholeNumber(0, maxMultiplier))
	rate := func(name string, period time.Duration) (r snapshot.Rate) {
		if n := guardValue(x, name, 0, count); n > 0 {
			r = snapshot.Rate{Interval: period / time.Duration(n), Burst: n * multiplier}
		}
		return r
	}
	limit := &snapshot.Limit{
		Rates:      [2]snapshot.Rate{rate("limit-rps", time.Second), rate("limit-rpm", time.Minute)},
		Open:       int(guardValue(x, "limit-connections", 0, count)),
		Exempt:     guardValue(x, "limit-allowlist", guardValue(x, "limit-whitelist", nil, parseExempt), parseExempt),
		RateStatus: x.config.rateStatus, OpenStatus: x.config.openStatus,
	}
	if limit.Rates == [2]snapshot.Rate{} && limit.Open == 0 {
		return
	}
	names := []string{"limit-rps", "limit-rpm", "limit-connections"}
	switch at := x.at(names[slices.IndexFunc(names, x.given)]); {
	case len(x.routes) > 0 && x.routes[0].Passthrough:
		x.Warn(dialect.CodeUnusedAnnotation, at, "this has no effect with TLS passthrough, as in ingress-nginx", "limit requests in the pod, or remove this")
	case x.Clients.Hidden():
		x.Fail(dialect.CodeClientHidden, at, "all clients share one limit: "+dialect.HiddenCause, dialect.TrustFix)
	}
	for _, r := range x.routes {
		r.Rule.Filters.Limit = limit
	}
}

// parseExempt takes an empty list, which charts write by default.
func parseExempt(text string) ([]netip.Prefix, *dialect.Problem) {
	if text == "" {
		return nil, nil
	}
	return parseRanges(text)
}
