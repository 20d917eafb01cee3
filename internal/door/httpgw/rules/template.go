package rules

import (
	"strings"

	"limpet.dev/limpet/internal/model/snapshot"
)

var (
	// parameterBytes mean nothing special in the value of a query parameter.
	parameterBytes = byteSet(lowerCase + upperCase + digits + "-._~/")
	// escapedBytes are those, for text that already has its escapes.
	escapedBytes = byteSet(lowerCase + upperCase + digits + "-._~/%:@,")
)

// expand fills in a template of a URL or a part of one. Text that moves from the
// path into a query is escaped, so that it cannot add a parameter.
func (x *Exchange) expand(t snapshot.Template) string {
	var groups []int
	start, inQuery := len(x.buf), false
	for _, part := range t {
		switch part.Variable {
		case snapshot.NoVariable:
			x.join(part.Text)
			inQuery = inQuery || strings.Contains(part.Text, "?")
		case snapshot.VarURI:
			x.join(x.raw, x.query)
		case snapshot.VarEscapedURI:
			x.buf = appendEscaped(appendEscaped(x.buf, x.raw, parameterBytes), x.query, parameterBytes)
		case snapshot.VarGroup, snapshot.VarPath:
			text := x.raw
			if part.Variable == snapshot.VarGroup {
				if groups == nil && x.rule.Match.Regex != nil {
					groups = x.rule.Match.Regex.FindStringSubmatchIndex(x.path)
				}
				text = x.group(groups, int(part.Text[0]-'0'))
			}
			if inQuery {
				x.buf = appendEscaped(x.buf, text, escapedBytes)
			} else {
				x.join(text)
			}
		default:
			x.join(x.plainVariable(part.Variable))
		}
	}
	return view(x.since(start))
}

// group returns a group of the match as the client escaped it.
func (x *Exchange) group(groups []int, n int) string {
	if 2*n >= len(groups) || groups[2*n] < 0 {
		return ""
	}
	return x.raw[x.rawOffset(groups[2*n]):x.rawOffset(groups[2*n+1])]
}

func (x *Exchange) plainVariable(v snapshot.Variable) string {
	switch v {
	case snapshot.VarScheme:
		return x.scheme()
	case snapshot.VarHost:
		return x.host
	case snapshot.VarAuthority:
		return x.authority
	case snapshot.VarPath:
		return x.path
	case snapshot.VarQuery:
		return strings.TrimPrefix(x.query, "?")
	case snapshot.VarQueryMark:
		return x.query[:min(len(x.query), 1)]
	case snapshot.VarMethod:
		return view(x.req.Method)
	}
	return ""
}

// location expands the template of a redirect. It reports false if the request
// has extended the host, as /.evil.example would in https://example.com$1.
func (x *Exchange) location(t snapshot.Template) (string, bool) {
	fixed := 0
	for fixed < len(t) && t[fixed].Variable != snapshot.VarGroup && t[fixed].Variable != snapshot.VarQuery {
		fixed++
	}
	location := x.expand(t)
	return location, fixed == len(t) || authorityOf(location) == authorityOf(x.expand(t[:fixed]))
}

func authorityOf(url string) string {
	_, rest, _ := strings.Cut(url, "//")
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		return rest[:i]
	}
	return rest
}

// compose fills in the template of a key. It returns nothing if no variable has a value.
func (x *Exchange) compose(t snapshot.Template) string {
	values, present := make([]string, 0, 8), false
	for _, part := range t {
		value := part.Text
		switch part.Variable {
		case snapshot.NoVariable:
		case snapshot.VarURI:
			value = view(x.join(x.raw, x.query))
		case snapshot.VarClient:
			if value = x.claimedClient(part.Text); value == "" {
				value = view(x.clientText())
			}
		case snapshot.VarHeader:
			value = x.value(snapshot.Source{Kind: snapshot.Header, Name: part.Text})
		case snapshot.VarCookie:
			value = x.value(snapshot.Source{Kind: snapshot.AppCookie, Name: part.Text})
		case snapshot.VarParameter:
			value, _ = x.parameter(part.Text)
		default:
			value = x.plainVariable(part.Variable)
		}
		values, present = append(values, value), present || value != "" && part.Variable != snapshot.NoVariable
	}
	if !present {
		return ""
	}
	return view(x.join(values...))
}
