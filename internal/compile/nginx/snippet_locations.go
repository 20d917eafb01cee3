package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

const maxLocations = 100

// A location is one of a server snippet. It leads to no pod, since proxy_pass is not supported.
type location struct {
	snapshot.Location
	line  int
	block *block
	// outranked says that a finding has told of a route that takes its requests.
	outranked bool
}

func (s *snippet) readLocation(b *block, d *directive) (p *dialect.Problem) {
	if len(b.locations) == maxLocations {
		return dialect.Bad("is one more than the 100 that a snippet may have", "join paths in a regular expression")
	}
	modifier, path := d.args[0], d.args[len(d.args)-1]
	if len(d.args) == 1 {
		modifier = ""
		for _, m := range []string{"=", "~*", "~"} { // these need no space after them
			if rest, found := strings.CutPrefix(path, m); found {
				modifier, path = m, rest
				break
			}
		}
	}
	l := location{line: d.line, block: &block{context: inLocation}}
	switch l.Match.Path = path; {
	case modifier == "~" || modifier == "~*":
		var pattern *snapshot.Pattern
		if pattern, p = s.pattern(path, modifier == "~*"); p == nil {
			l.Match, l.Size = snapshot.Match{PathKind: snapshot.PathRegex, Regex: pattern.Regexp}, pattern.Size
		}
	case !strings.HasPrefix(path, "/") || modifier != "" && modifier != "=" && modifier != "^~":
		return dialect.Bad("has neither a path nor a regular expression", "write a path that starts with /, after =, ^~ or nothing")
	case modifier == "=":
		l.Match.PathKind = snapshot.PathExact
	default:
		l.Match.PathKind, l.Yields = snapshot.PathStartsWith, modifier == ""
	}
	s.read(l.block, d.block)
	s.decides, b.locations = true, append(b.locations, l)
	return about(p)
}

// prepareLocations makes their rules, and puts them in nginx's order: exact paths, prefixes from the longest, then expressions.
func (s *snippet) prepareLocations() {
	for i := range s.locations {
		l := &s.locations[i]
		lists, p := listsOf(l.block.access)
		if p != nil {
			s.problems = append(s.problems, p)
		}
		script := l.block.script(&s.block)
		script.NotFound = true
		l.Rule = &snapshot.Rule{Owner: s.owner.Object, Filters: snapshot.Filters{Script: script, Guard: cmp.Or(lists, s.lists).after(nil)}}
	}
	slices.SortStableFunc(s.locations, func(a, b location) int {
		return cmp.Or(cmp.Compare(a.Match.PathKind, b.Match.PathKind), len(b.Match.Path)-len(a.Match.Path))
	})
}

// warnOfOutranked reports the prefix locations that deny or answer, but lose their requests to a route's regular expression.
func (s *snippet) warnOfOutranked(r *ir.Path) {
	for i := range s.locations {
		l := &s.locations[i]
		if !l.Yields || l.outranked || len(l.block.access)+len(l.block.statements) == 0 || r.IsExact() ||
			!serves(r, l.Match.Path) && !strings.HasPrefix(r.Path, l.Match.Path) {
			continue
		}
		l.outranked = true
		s.owner.Warn(dialect.CodeRouteConflict, s.owner.at(serverSnippet),
			fmt.Sprintf(`line %d: "location" has no effect where the path %.80q matches: on this host each path is a regular expression, which outranks a prefix`, l.line, r.Path),
			fmt.Sprintf("write location ^~ %.80s", l.Match.Path))
	}
}

// locationsOver returns those that outrank a route, and any that nginx would refuse beside it as a duplicate.
// On a host with a regular expression, every path of an Ingress is one to nginx.
func (s *snippet) locationsOver(r *ir.Path, regexHost bool) (list []snapshot.Location, duplicate *location) {
	exact, prefix := "", r.Path
	switch {
	case regexHost, len(r.Rule.Backends) == 0 && r.Path == "/" && !r.IsExact():
		prefix = ""
	case r.IsExact():
		exact, prefix = r.Path, ""
	case r.PathType == networkingv1.PathTypePrefix && r.Path != "/":
		exact, prefix = r.Path, strings.TrimSuffix(r.Path, "/")+"/"
	}
	var prefixes, expressions []snapshot.Location
	for i, l := range s.locations {
		switch kind, path := l.Match.PathKind, l.Match.Path; {
		case len(r.Rule.Backends) > 0 && (kind == snapshot.PathExact && path == exact || kind == snapshot.PathStartsWith && path == prefix):
			duplicate = &s.locations[i]
		case kind == snapshot.PathExact:
			list = append(list, l.Location)
		case kind == snapshot.PathRegex:
			expressions = append(expressions, l.Location)
		case len(path) > len(prefix):
			prefixes = append(prefixes, l.Location)
		}
	}
	if len(prefixes)+len(expressions) == 0 {
		return list, duplicate
	}
	if exact != "" && len(r.Rule.Backends) > 0 {
		list = append(list, snapshot.Location{Match: snapshot.Match{PathKind: snapshot.PathExact, Path: exact}})
	}
	if list = slices.Concat(list, prefixes, expressions); regexHost {
		list = append(list, snapshot.Location{})
	}
	return list, duplicate
}
