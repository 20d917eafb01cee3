package nginx

import (
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var retrySupport = dialect.Table{
	{Names: []string{"proxy-next-upstream"}, Level: dialect.Different, Note: "A session is [retried](ingress-nginx.md#retries) on its own pod. Failed dials follow `limpet.dev/on-failure`."},
	{Names: []string{"proxy-next-upstream-tries"}, Level: dialect.Different, Note: "At most 11."},
	{Names: []string{"proxy-next-upstream-timeout"}, Level: dialect.Supported},
}

// nextUpstream is the three settings, which an Ingress can each override.
type nextUpstream struct {
	causes retryCauses
	tries  int64
	within time.Duration
}

type retryCauses struct {
	codes                            []int
	errors, timeouts, anyMethod, off bool
}

func (x *reader) nextUpstream(otherwise nextUpstream) nextUpstream {
	return nextUpstream{
		causes: setting(x, "proxy-next-upstream", otherwise.causes, parseRetryCauses),
		tries:  setting(x, "proxy-next-upstream-tries", otherwise.tries, dialect.WholeNumber(0, maxLimit)),
		within: setting(x, "proxy-next-upstream-timeout", otherwise.within, func(text string) (time.Duration, *dialect.Problem) {
			if text == "0" {
				return 0, nil
			}
			return dialect.ParseTimeout(text)
		}),
	}
}

func (x *reader) retries() {
	n := x.nextUpstream(x.config.next)
	anyMethod := n.causes.anyMethod || x.config.retryAnyMethod
	// Retries keep a copy of each body, which nginx's default causes alone are not worth.
	if n.causes.off || n.tries == 1 || n.causes.codes == nil && !anyMethod {
		return
	}
	retry := &snapshot.Retry{
		Attempts: snapshot.MaxRetries, Within: n.within, Codes: n.causes.codes, Errors: n.causes.errors, Timeouts: n.causes.timeouts,
		AnyMethodOnCodes: anyMethod, AnyMethodOnFailure: anyMethod,
	}
	if n.tries > 0 {
		retry.Attempts = int(min(n.tries-1, snapshot.MaxRetries))
	}
	for _, r := range x.routes {
		r.Rule.Retry = retry
	}
}

func parseRetryCauses(text string) (c retryCauses, _ *dialect.Problem) {
	status := func(code int) func() { return func() { c.codes = append(c.codes, code) } }
	flag := func(b *bool) func() { return func() { *b = true } }
	parse := dialect.OneOf(map[string]func(){
		"error": flag(&c.errors), "invalid_header": flag(&c.errors), "timeout": flag(&c.timeouts), "non_idempotent": flag(&c.anyMethod), "off": flag(&c.off),
		"http_403": status(403), "http_404": status(404), "http_429": status(429),
		"http_500": status(500), "http_502": status(502), "http_503": status(503), "http_504": status(504),
	})
	for word := range strings.FieldsSeq(text) {
		add, p := parse(word)
		if p != nil {
			return retryCauses{}, p
		}
		add()
	}
	return c, nil
}
