package rules

import (
	"cmp"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// route comes before all stages, since it finds the rule that has them.
func (x *Exchange) route(head *message.Request) Step {
	if !x.req.Begin(head, &x.router.clients) {
		return x.refuse(badHost, nil)
	}
	if text.View(head.Path) == "*" && x.req.Method() == http.MethodOptions {
		return x.reply(http.StatusOK)
	}
	x.site = cmp.Or(x.router.hosts.Find(x.req.Host), &noHost)
	r, err := x.site.paths.Route(&x.req)
	if x.router.listeners != nil && x.isMisdirected(r) {
		return x.refuse(misdirected, nil)
	}
	if err != nil {
		return x.refuse(refusalOf(err), nil)
	}
	x.rule, x.req.Route, x.todo = r, r.owner, r.stages
	return next
}

var noHost host

// closed answers for a rule or a backend that cannot serve.
type closed struct {
	status int
	cause  string
}

func newClosedRule(r *rule) stage       { return when(r.Status != 0, closed{r.Status, r.Cause}) }
func newClosedBackend(b *backend) stage { return when(b.Status != 0, closed{b.Status, b.Cause}) }

func (c closed) run(x *Exchange) Step {
	x.detail = c.cause
	return x.refuseWith(c.status, routeClosed, nil)
}
