package request

import (
	"regexp"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

var (
	// parameterBytes mean nothing special in the value of a query parameter.
	parameterBytes = text.NewSet(text.Alphanumerics + "-._~/")
	// escapedBytes are those, for text that already has its escapes.
	escapedBytes = text.NewSet(text.Alphanumerics + "-._~/%:@,")
)

// Expand fills in a template of a URL or a part of one. Text that moves from the
// path into a query is escaped, so that it cannot add a parameter. Groups are those of match.
func (r *Request) Expand(t snapshot.Template, match *regexp.Regexp) string {
	var groups []int
	start, inQuery := len(r.Buf), false
	for _, part := range t {
		switch part.Variable {
		case snapshot.NoVariable:
			r.Join(part.Text)
			inQuery = inQuery || strings.Contains(part.Text, "?")
		case snapshot.VarURI:
			r.Join(r.Raw, r.Query)
		case snapshot.VarEscapedURI:
			r.Buf = text.AppendEscaped(text.AppendEscaped(r.Buf, r.Raw, parameterBytes), r.Query, parameterBytes)
		case snapshot.VarGroup, snapshot.VarPath:
			value := r.Raw
			if part.Variable == snapshot.VarGroup {
				if groups == nil && match != nil {
					groups = match.FindStringSubmatchIndex(r.Path)
				}
				value = r.group(groups, int(part.Text[0]-'0'))
			}
			if inQuery {
				r.Buf = text.AppendEscaped(r.Buf, value, escapedBytes)
			} else {
				r.Join(value)
			}
		default:
			r.Join(r.plainVariable(part.Variable))
		}
	}
	return text.View(r.Since(start))
}

// group returns a group of the match as the client escaped it.
func (r *Request) group(groups []int, n int) string {
	if 2*n >= len(groups) || groups[2*n] < 0 {
		return ""
	}
	return r.Raw[r.RawOffset(groups[2*n]):r.RawOffset(groups[2*n+1])]
}

func (r *Request) plainVariable(v snapshot.Variable) string {
	switch v {
	case snapshot.VarScheme:
		return r.Scheme()
	case snapshot.VarHost:
		return r.Host
	case snapshot.VarAuthority:
		return r.Authority
	case snapshot.VarPath:
		return r.Path
	case snapshot.VarQuery:
		return strings.TrimPrefix(r.Query, "?")
	case snapshot.VarQueryMark:
		return r.Query[:min(len(r.Query), 1)]
	case snapshot.VarMethod:
		return text.View(r.Head.Method)
	}
	return ""
}

// Location expands the template of a redirect. It reports false if the request
// has extended the host, as /.evil.example would in https://example.com$1.
func (r *Request) Location(t snapshot.Template, match *regexp.Regexp) (string, bool) {
	fixed := 0
	for fixed < len(t) && t[fixed].Variable != snapshot.VarGroup && t[fixed].Variable != snapshot.VarQuery {
		fixed++
	}
	location := r.Expand(t, match)
	return location, fixed == len(t) || authorityOf(location) == authorityOf(r.Expand(t[:fixed], match))
}

func authorityOf(url string) string {
	_, rest, _ := strings.Cut(url, "//")
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		return rest[:i]
	}
	return rest
}

// Compose fills in the template of a key. It returns nothing if no variable has a value.
// Groups are those of match, unless a script has matched since.
func (r *Request) Compose(t snapshot.Template, match *regexp.Regexp) string {
	values, present := make([]string, 0, 8), false
	for _, part := range t {
		value := part.Text
		switch part.Variable {
		case snapshot.NoVariable:
		case snapshot.VarURI:
			value = text.View(r.Join(r.Raw, r.Query))
		case snapshot.VarClient:
			if value = r.claimedClient(part.Text); value == "" {
				value = text.View(r.ClientText())
			}
		case snapshot.VarHeader:
			value = r.Value(&snapshot.Source{Kind: snapshot.Header, Name: part.Text})
		case snapshot.VarCookie:
			value = r.Value(&snapshot.Source{Kind: snapshot.AppCookie, Name: part.Text})
		case snapshot.VarParameter:
			value, _ = r.Parameter(part.Text)
		case snapshot.VarGroup, snapshot.VarLocal:
			if r.scripted == nil {
				r.UseGroupsOf(match)
			}
			value, _ = r.Text(snapshot.Template{part})
		default:
			value = r.plainVariable(part.Variable)
		}
		values, present = append(values, value), present || value != "" && part.Variable != snapshot.NoVariable
	}
	if !present {
		return ""
	}
	return text.View(r.Join(values...))
}
