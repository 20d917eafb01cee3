package rules

import "context"

// leaveLoop has the later stages run off the event loop, which other rules share, once
// the rule's scripts have been slow for one request.
type leaveLoop struct{}

// A per-pod path tries the scripts of the rule that it would pass.
func newLeaveLoop(r *rule) stage {
	return when(r.Filters.Script != nil || r.namesPodsByPath(), leaveLoop{})
}

func (leaveLoop) run(x *Exchange) Step {
	if !x.rule.slowScripts.Load() {
		return next
	}
	return x.wait(func(context.Context) Step { return next })
}

// overspent reports whether the request's scripts have passed their limit, and notes if they were slow.
func (x *Exchange) overspent() bool {
	if x.req.ScriptsSlow() {
		x.rule.slowScripts.Store(true)
	}
	return x.req.Overspent()
}
