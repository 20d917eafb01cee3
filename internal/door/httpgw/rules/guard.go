package rules

import (
	"context"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A guard is up to three checks, the cheapest first. Each is a stage that lets the request go on or refuses it.

// An alternative is a check of a guard for which any one is enough, unless it is the last.
type alternative struct {
	check stage
	later int // checks
}

// orLater makes a check an alternative to the later ones that the guard has, if one is enough.
func orLater(g *snapshot.Guard, check stage, has ...bool) stage {
	later := len(slices.DeleteFunc(has, func(is bool) bool { return !is }))
	if !g.AnyOne || later == 0 {
		return check
	}
	return alternative{check, later}
}

func (a alternative) run(x *Exchange) Step { return a.settle(x, a.check.run(x)) }

func (a alternative) settle(x *Exchange, step Step) Step {
	if rest := x.waiting; step == Wait {
		return x.wait(func(ctx context.Context) Step { return a.settle(x, rest(ctx)) })
	}
	if step == next {
		x.todo = x.todo[a.later:]
	}
	x.refused = nil
	return next
}

var clientUnknown = &refusal{403, "client-unknown", "this route is open only to some addresses, and the client's is not known"}

// An addressCheck passes no proxy's address: it would stand for every client, also on a deny list.
type addressCheck struct{ allow, deny clientaddr.Trusted }

func newAddressCheck(r *rule) stage {
	g := r.Filters.Guard
	// Where one check is enough, not being on a deny list is not that one.
	if g == nil || len(g.Allow) == 0 && (len(g.Deny) == 0 || g.AnyOne && (g.Basic != nil || g.External != nil)) {
		return nil
	}
	return orLater(g, &addressCheck{g.Allow, g.Deny}, g.Basic != nil, g.External != nil)
}

func (c *addressCheck) run(x *Exchange) Step {
	if !x.req.UseClient() {
		return x.refuse(clientUnknown, nil)
	}
	if c.deny.Contains(x.req.Client) || len(c.allow) > 0 && !c.allow.Contains(x.req.Client) {
		return x.refuse(forbidden, nil)
	}
	return next
}

// guardPassed keeps the password from the pod, and tells it what the auth service said. The
// client's own fields of those names go, even where the service gave none or was not asked.
type guardPassed struct{ *snapshot.Guard }

func newGuardPassed(r *rule) stage { return when(r.Filters.Guard != nil, guardPassed{r.Filters.Guard}) }

func (g guardPassed) run(x *Exchange) Step {
	h := &x.req.Head.Header
	if g.Basic != nil {
		h.Del("Authorization")
	}
	if g.External == nil {
		return next
	}
	for _, name := range g.External.Headers {
		h.DelFunc(func(f *message.Field) bool { return message.SameName(text.View(f.Name), name) })
	}
	for _, name := range g.External.Headers {
		for _, value := range x.auth.Values(name) {
			h.Add(text.Bytes(name), text.Bytes(value))
		}
	}
	return next
}
