package rules

import (
	"iter"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A source is one of a policy's, ready to be read.
type source struct {
	snapshot.Source
	// paths lead to its field in a token or a response: the second is for a stream's events.
	paths []scan.Path
	field int      // of a JSON source, in the rule's bodyFields
	parts []source // of a Joined source
}

func (r *rule) compileSource(spec snapshot.Source) source {
	s := source{Source: spec}
	switch names := snapshot.FieldNames(spec.Name); spec.Kind {
	case snapshot.Joined:
		for _, part := range spec.Parts() {
			s.parts = append(s.parts, r.compileSource(part))
		}
	case snapshot.JWT:
		s.paths = []scan.Path{scan.NewPath(names...)}
	case snapshot.LearnJSON: // OpenAI's Responses API streams its object inside each event
		s.paths = []scan.Path{scan.NewPath(names...), scan.NewPath(append([]string{"response"}, names...)...)}
	case snapshot.JSON:
		path := scan.NewPath(names...)
		if s.field = slices.IndexFunc(r.bodyFields, func(p scan.Path) bool { return slices.Equal(p, path) }); s.field < 0 {
			s.field, r.bodyFields = len(r.bodyFields), append(r.bodyFields, path)
		}
	}
	return s
}

// partsOf yields a policy's sources, with the parts of a joined one in its place.
func partsOf(p *snapshot.Policy) iter.Seq[snapshot.Source] {
	return func(yield func(snapshot.Source) bool) {
		for _, s := range p.Sources {
			for _, part := range s.Parts() {
				if !yield(part) {
					return
				}
			}
		}
	}
}

// value returns what the request has at a source, or nothing.
func (x *Exchange) value(b *backend, s *source) string {
	switch s.Kind {
	case snapshot.Composed:
		return x.req.Compose(b.Policy.Template, b.rule.Match.Regex)
	case snapshot.Joined:
		return x.joinedValue(b, s.parts)
	case snapshot.JWT:
		authorization, _ := x.req.Head.Header.Get("Authorization")
		return text.View(x.req.Join(text.View(x.claim.Claim(s.paths[0], authorization))))
	case snapshot.JSON:
		if len(x.fields) == 0 { // the body was not read
			return ""
		}
		return text.View(x.fields[s.field].Value())
	}
	return x.req.Value(&s.Source)
}

// joinedValue escapes the parts' own plus signs, so that no two lists of values make one key.
func (x *Exchange) joinedValue(b *backend, parts []source) string {
	values := make([]string, 0, 4)
	for i := range parts {
		value := x.value(b, &parts[i])
		if value == "" {
			return ""
		}
		values = append(values, value)
	}
	start := len(x.req.Buf)
	for i, value := range values {
		if i > 0 {
			x.req.Join("+")
		}
		x.req.Buf = text.AppendEscaped(x.req.Buf, value, plainInJoined)
	}
	return text.View(x.req.Since(start))
}

var plainInJoined = func() *text.Set {
	var s text.Set
	for c := range s {
		s[c] = c != '+' && c != '%'
	}
	return &s
}()
