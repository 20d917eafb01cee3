package rules

import (
	"cmp"

	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxReroutes is nginx's limit too.
const maxReroutes = 10

var (
	scriptAnswer = &refusal{403, "snippet", "this route's own rules answer this request"}
	scriptLimit  = &refusal{500, "snippet-limit", "this route's own rules take too much work for this request"}
)

// scriptState is what scripts have done with a request. They leave its path and query as the client
// sent them, for the guard, cookies and the log: the new ones are podPath and the head's query.
type scriptState struct {
	// headers, if set, stand in for those of the rule's script.
	headers *snapshot.ScriptHeaders
	// hostRan is the host's script that has run. A new path may fall to a wider host, which has its own.
	hostRan  *snapshot.Script
	reroutes uint8
	// rewritten says that the path has changed since the rule was found.
	rewritten bool
	// ended is set by a statement that ends the script, and broke if that was a Break.
	ended, broke bool
}

// A script runs a rule's own statements.
type script struct{ *snapshot.Script }

func newScript(r *rule) stage { return when(r.Filters.Script != nil, script{r.Filters.Script}) }

func (s script) run(x *Exchange) Step {
	x.req.ServerName = cmp.Or(s.ServerName, x.req.ServerName) // a location keeps its route's
	x.req.UseGroupsOf(x.rule.Match.Regex)
	if step := x.perform(s.Statements); step != next {
		return step
	}
	f := &x.rule.Filters
	// nginx writes these two after the snippet, and they end the script where they apply.
	stays := f.Redirect != nil || f.Rewrite != nil && x.rule.match.HoldsForPath(x.req.ScriptPath())
	leaves := x.script.rewritten && !x.script.broke && (x.script.ended || !stays)
	if step := x.editInput(leaves); step != next {
		return step
	}
	if leaves {
		return x.reroute()
	}
	if f.Rewrite != nil && !x.script.broke {
		x.req.UseGroupsOf(x.rule.Match.Regex)
	}
	return next
}

func (x *Exchange) perform(statements []snapshot.Statement) Step {
	for i := 0; i < len(statements) && !x.script.ended; i++ {
		step := next
		switch s := &statements[i]; s.Action {
		case snapshot.SetVariable:
			x.req.Set(s.Name, s.Value)
		case snapshot.If:
			step = x.performIf(s)
		case snapshot.Return:
			step = x.performReturn(s)
		case snapshot.Rewrite:
			step = x.performRewrite(s)
		case snapshot.Reroute, snapshot.Break:
			x.script.ended, x.script.broke = true, s.Action == snapshot.Break
		}
		if x.overspent() {
			return x.refuse(scriptLimit, nil)
		}
		if step != next {
			return step
		}
	}
	return next
}

func (x *Exchange) performIf(s *snapshot.Statement) Step {
	var holds, known bool
	if s.Pattern != nil {
		holds, known = x.req.Matches(*s.Pattern, s.Value)
	} else {
		value, valueKnown := x.req.Text(s.Value)
		other, otherKnown := x.req.Text(s.Other)
		if holds, known = value == other, valueKnown && otherKnown; s.Other == nil {
			holds = value != "" && value != "0"
		}
	}
	switch {
	case !known: // as for an address check
		return x.refuse(clientUnknown, nil)
	case holds == s.Negated:
		return next
	}
	x.script.headers = cmp.Or(s.Headers, x.script.headers)
	return x.perform(s.Then)
}

func (x *Exchange) performRewrite(s *snapshot.Statement) Step {
	if !x.req.MatchesText(*s.Pattern, x.req.ScriptPath()) {
		return next
	}
	if s.Status != 0 {
		url, ok := x.req.URL(s.Value)
		if !ok {
			return x.refuse(ambiguousPath, nil)
		}
		url, query := splitTarget(x, s.Value, url)
		return x.redirectTo(s.Status, x.req.Join(url, text.View(query)))
	}
	x.podPath, x.req.Head.Query = retarget(x, s.Value, x.req.Target(s.Value))
	if !route.IsValid(x.podPath) || route.HasDots(&x.req.Buffer, x.podPath) {
		return x.refuse(ambiguousPath, nil)
	}
	x.req.SetScriptPath(x.podPath)
	x.script.rewritten = true
	return x.perform(s.Then)
}

// reroute starts again with the rule of the new path, whose guard then applies.
func (x *Exchange) reroute() Step {
	if x.script.reroutes++; x.script.reroutes > maxReroutes {
		return x.refuse(scriptLimit, nil)
	}
	sent, raw, path := x.req.Head.Path, x.req.Raw, x.req.Path
	x.req.Head.Path = text.Bytes(x.podPath)
	r, err := x.site.paths.Route(&x.req)
	x.podPath, x.req.Head.Path, x.req.Raw, x.req.Path = x.req.Raw, sent, raw, path
	switch {
	case err != nil:
		return x.refuse(refusalOf(err), nil)
	case r.Owner.Namespace != x.rule.Owner.Namespace, r.namesPodsByPath():
		return x.refuse(noRoute, nil)
	}
	x.req.UseGroupsOf(r.Match.Regex)
	return x.enter(r)
}

func (r *rule) namesPodsByPath() bool {
	return len(r.backends) > 0 && r.backends[0].Pod != nil && r.backends[0].Pod.From == snapshot.PodFromPath
}

func (x *Exchange) enter(r *rule) Step {
	x.script = scriptState{reroutes: x.script.reroutes, hostRan: x.script.hostRan}
	x.rule, x.req.Route, x.todo = r, r.owner, r.stages
	return next
}

// afterScript is a rule's own redirect or rewrite, which reads the path that a script has made.
type afterScript struct{ stage }

func (s afterScript) run(x *Exchange) Step {
	switch {
	case x.script.broke:
		return next
	case x.podPath == "", x.rule.namesPodsByPath():
		return s.stage.run(x)
	}
	r := &x.req
	raw, path, query := r.Raw, r.Path, r.Query
	r.Raw, r.Path, r.Query, x.podPath = x.podPath, r.Decode(x.podPath, text.KeepSlashes), text.View(r.Head.Query), ""
	step := s.stage.run(x)
	r.Raw, r.Path, r.Query, x.podPath = raw, path, query, cmp.Or(x.podPath, r.Raw)
	return step
}

// notFound ends a rule that a snippet has made, and that leads to no pod.
type notFound struct{}

func newNotFound(r *rule) stage {
	return when(r.Filters.Script != nil && r.Filters.Script.NotFound, notFound{})
}

func (notFound) run(x *Exchange) Step { return x.refuse(noRoute, nil) }
