package rules

import (
	"iter"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

// MaxKey is the longest value, in bytes, that can be a session's key.
const MaxKey = 8192

// A claim is what a request says of its session, read by one backend's policy.
type claim struct {
	mode affinity.Mode
	key  affinity.Key
	// ticket names the pod that an issuer's session has, if any.
	ticket affinity.Ticket
	// issued says that the backend's issuer has read the request, into jar.
	issued bool
	jar
}

// claim tries the policy's sources in order.
func (x *Exchange) claim(b *backend) (claim, *refusal) {
	if b.pool == nil || b.Pod != nil {
		return claim{mode: affinity.Keyless}, nil
	}
	for _, source := range b.Policy.Sources {
		switch source.Kind {
		case snapshot.ClientIP:
			return claim{mode: affinity.Pinned, key: x.clientKey(source)}, nil
		case snapshot.IssuedCookie, snapshot.IssuedHeader:
			return x.carried(b), nil
		}
		value := x.value(source)
		if source.Kind == snapshot.Composed {
			value = x.compose(b.Policy.Template)
		}
		switch {
		case value == "":
		case len(value) > MaxKey:
			return claim{}, keyTooLong
		case source.Kind == snapshot.LearnHeader || source.Kind == snapshot.LearnCookie:
			return claim{mode: affinity.Learned, key: affinity.LearnedKey(bytesOf(value))}, nil
		default:
			return claim{mode: affinity.Pinned, key: affinity.ValueKey(bytesOf(value))}, nil
		}
	}
	return claim{mode: affinity.Keyless}, nil
}

// value returns what the request has at a source, or nothing.
func (x *Exchange) value(source snapshot.Source) string {
	switch source.Kind {
	case snapshot.Header, snapshot.LearnHeader:
		if strings.EqualFold(source.Name, "Host") {
			return x.host
		}
		value, _ := x.firstValue(source.Name)
		return value
	case snapshot.AppCookie, snapshot.LearnCookie:
		for value := range x.cookies(source.Name) {
			return value
		}
	case snapshot.Query:
		value, _ := x.parameter(source.Name)
		return value
	case snapshot.Path:
		start, end := x.pathKey(source.Name)
		return x.decode(x.raw[start:end], everything)
	}
	return ""
}

// cookiePairs yields the names and values of the request's cookies, unless empty.
func (x *Exchange) cookiePairs(yield func(name, value string) bool) {
	h := x.req.Header
	for i := range h {
		if !h[i].Is("Cookie") {
			continue
		}
		for rest := view(h[i].Value); rest != ""; {
			var pair string
			pair, rest = cut(rest, ';')
			if name, value := cutCookie(pair); value != "" && !yield(name, value) {
				return
			}
		}
	}
}

// cookies yields the values of the request's cookies of one name, unless empty.
func (x *Exchange) cookies(wanted string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, value := range x.cookiePairs {
			if name == wanted && !yield(value) {
				return
			}
		}
	}
}

// cutCookie splits name=value, and takes the quotes off the value.
func cutCookie(pair string) (name, value string) {
	name, value = cut(pair, '=')
	if value = trim(value); len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	return trim(name), value
}

// parameter returns the first value of a query parameter.
func (x *Exchange) parameter(name string) (string, bool) {
	for pair := range strings.SplitSeq(strings.TrimPrefix(x.query, "?"), "&") {
		key, value := cut(pair, '=')
		mark := len(x.buf)
		found := x.decode(key, form) == name
		if x.buf = x.buf[:mark]; found {
			return x.decode(value, form), true
		}
	}
	return "", false
}

// firstValue returns a request header's first line. Cookie is one line however it
// came, since HTTP/2 lets a client split it.
func (x *Exchange) firstValue(name string) (string, bool) {
	if strings.EqualFold(name, "Cookie") {
		return x.fieldValue(name)
	}
	value, ok := x.req.Header.Get(name)
	return view(value), ok
}

// fieldValue returns a request header's lines as one list.
func (x *Exchange) fieldValue(name string) (value string, ok bool) {
	if strings.EqualFold(name, "Host") {
		return x.authority, true
	}
	start := -1
	for _, f := range x.req.Header {
		switch {
		case !f.Is(name):
			continue
		case !ok:
			value, ok = view(f.Value), true
			continue
		case start < 0:
			start = len(x.buf)
			x.buf = append(x.buf, value...)
		}
		separator := ","
		if f.Is("Cookie") {
			separator = "; "
		}
		x.join(separator, view(f.Value))
		value = view(x.since(start))
	}
	return value, ok
}

// pathKey returns where in the path as sent a pattern's {key} is, or an empty
// range. The pattern matches the start of the path.
func (x *Exchange) pathKey(pattern string) (start, end int) {
	var want, segment string
	for rest := x.raw; pattern != ""; {
		if want, pattern = cut(pattern, '/'); want == "" {
			continue
		}
		rest = strings.TrimLeft(rest, "/")
		at := len(x.raw) - len(rest)
		switch segment, rest = cut(rest, '/'); {
		case segment == "":
			return 0, 0
		case want == "{key}":
			start, end = at, at+len(segment)
		case want != "*":
			mark := len(x.buf)
			same := x.decode(segment, everything) == x.decode(want, everything)
			if x.buf = x.buf[:mark]; !same {
				return 0, 0
			}
		}
	}
	return start, end
}
