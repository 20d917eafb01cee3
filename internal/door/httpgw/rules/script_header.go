package rules

import (
	"cmp"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// scriptHeaders returns the edits that hold for a request whose rule has a script.
func (x *Exchange) scriptHeaders() *snapshot.ScriptHeaders {
	return cmp.Or(x.script.headers, &x.rule.Filters.Script.Headers)
}

// editInput ends a script. A request that leaves for another rule takes no new field along: that could pass its guard.
func (x *Exchange) editInput(leaves bool) Step {
	edits := x.scriptHeaders()
	for _, e := range edits.Input {
		if !leaves || len(e.Set) == 0 {
			x.edit(&x.req.Head.Header, e)
		}
	}
	if !leaves && (slices.ContainsFunc(edits.ToPod, varies) || slices.ContainsFunc(edits.Response, varies)) {
		x.req.KeepHeader()
	}
	if x.overspent() {
		return x.refuse(scriptLimit, nil)
	}
	return next
}

func varies(e *snapshot.HeaderEdit) bool {
	hasTemplate := func(f snapshot.HeaderField) bool { return f.Template != nil }
	return slices.ContainsFunc(e.Set, hasTemplate) || slices.ContainsFunc(e.Add, hasTemplate)
}

// scriptedForward is the stage forward on a rule with a script, whose edits come last.
type scriptedForward struct{ forward stage }

func (s scriptedForward) run(x *Exchange) Step {
	if x.podPath != "" {
		x.req.SetScriptPath(x.podPath)
	}
	step := s.forward.run(x)
	for _, e := range x.scriptHeaders().ToPod {
		x.edit(&x.req.Head.Header, e)
	}
	if x.overspent() {
		return x.refuse(scriptLimit, nil)
	}
	return step
}

// scriptEdits are a script's edits of the pod's response, or else of every response.
type scriptEdits struct{ fromPod bool }

func newHiddenHeaders(b *backend) responseStage {
	return whenResponding(b.rule.Filters.Script != nil, scriptEdits{fromPod: true})
}

func newScriptMarks(r *rule) responseStage {
	return whenResponding(r.Filters.Script != nil, scriptEdits{})
}

func (s scriptEdits) respond(x *Exchange, status int, h *message.Header) {
	edits := x.scriptHeaders().Response
	if s.fromPod {
		edits = x.scriptHeaders().FromPod
	}
	for _, e := range edits {
		if e.Statuses == nil || slices.Contains(e.Statuses, status) {
			x.edit(h, e)
		}
	}
}
