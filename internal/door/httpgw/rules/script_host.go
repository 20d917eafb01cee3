package rules

import (
	"cmp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A hostScript runs the statements of a rule's host, and then looks for a location that outranks the rule.
type hostScript struct {
	*snapshot.Script
	locations []*rule // one for each of the script's
}

// newHostScript comes before the redirect to TLS, as in nginx. Only the client's certificate is checked sooner.
func newHostScript(r *rule) stage {
	return when(r.host != nil && r.Filters.ClientAuth == nil, r.host)
}

func newVerifiedHostScript(r *rule) stage {
	return when(r.host != nil && r.Filters.ClientAuth != nil, r.host)
}

func (c *compiler) hostScriptOf(spec *snapshot.Rule) *hostScript {
	s := spec.Filters.Script
	if s == nil || s.Host == nil {
		return nil
	}
	h := &hostScript{s, make([]*rule, len(s.Locations))}
	for i, l := range s.Locations {
		if l.Rule != nil {
			h.locations[i] = c.rule(l.Rule)
		}
	}
	return h
}

func (s *hostScript) run(x *Exchange) Step {
	if x.req.ServerName = s.ServerName; x.script.hostRan != s.Host {
		x.script.hostRan, x.script.headers = s.Host, &s.Host.Headers
		if step := x.perform(s.Host.Statements); step != next {
			return step
		}
		if x.script.rewritten {
			return x.reroute()
		}
		x.script = scriptState{reroutes: x.script.reroutes, hostRan: s.Host}
	}
	if len(s.Locations) == 0 {
		return next
	}
	path := x.req.ScriptPath()
	found, ambiguous := s.locate(x, path), false
	if found == nil {
		// A location may be a guard, which no spelling may pass that only the pod understands.
		raw := cmp.Or(x.podPath, x.req.Raw)
		for _, spelling := range [...]string{raw, route.WithoutParameters(&x.req.Buffer, raw)} {
			if loose, _ := route.Loosely(&x.req.Buffer, spelling); loose != path && s.locate(x, loose) != nil {
				ambiguous = true
			}
		}
	}
	switch {
	case x.overspent():
		return x.refuse(scriptLimit, nil)
	case ambiguous:
		return x.refuse(ambiguousPath, nil)
	case found != nil:
		return x.enter(found)
	}
	return next
}

func (s *hostScript) locate(x *Exchange, path string) (yielding *rule) {
	for i := range s.Locations {
		l := &s.Locations[i]
		var holds bool
		switch l.Match.PathKind {
		case snapshot.PathRegex:
			holds = x.req.MatchesText(snapshot.Pattern{Regexp: l.Match.Regex, Size: l.Size}, path)
		case snapshot.PathStartsWith:
			holds = yielding == nil && strings.HasPrefix(path, l.Match.Path)
		case snapshot.PathExact:
			holds = path == l.Match.Path
		default: // the rule's own expression, which has matched
			holds = true
		}
		if holds && !l.Yields {
			return s.locations[i]
		}
		if holds {
			yielding = s.locations[i]
		}
	}
	return yielding
}

// scriptsTake reports whether the scripts of another rule would keep a request for that path from its pods.
func (x *Exchange) scriptsTake(other *rule, raw string) bool {
	if other.Filters.Script == nil || !other.Filters.Script.Decides {
		return false
	}
	head := *x.req.Head
	head.Header = slices.Clone(head.Header)
	trial := &Exchange{req: request.Request{
		Head: &head, Sender: x.req.Sender, Authority: x.req.Authority, Host: x.req.Host, Port: x.req.Port,
		Raw: raw, Path: x.req.Decode(raw, text.KeepSlashes), Query: x.req.Query,
	}}
	trial.router, trial.site, trial.rule = x.router, x.site, other
	defer func() {
		if trial.req.ScriptsSlow() {
			x.rule.slowScripts.Store(true)
		}
	}()
	for _, s := range []stage{when(other.host != nil, other.host), newScript(other)} {
		if s != nil && (s.run(trial) != next || trial.todo != nil) {
			return true
		}
	}
	return false
}
