package request

import (
	"iter"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// MaxKey is the longest value, in bytes, that can be a session's key.
const MaxKey = 8192

// Value returns what the request's head or first message has at a source, or nothing.
func (r *Request) Value(source *snapshot.Source) string {
	switch source.Kind {
	case snapshot.HostName:
		return r.Host
	case snapshot.ClientIP: // as a part of a joined key
		r.UseClient()
		return text.View(r.ClientText())
	case snapshot.Header, snapshot.LearnHeader:
		if strings.EqualFold(source.Name, "Host") {
			return r.Host
		}
		value, _ := r.FirstValue(source.Name)
		return value
	case snapshot.AppCookie, snapshot.LearnCookie:
		for value := range r.Cookies(source.Name) {
			return value
		}
	case snapshot.MQTT, snapshot.Hocuspocus:
		if source.Kind == r.MessageKind {
			return r.MessageKey
		}
	case snapshot.Query:
		value, _ := r.Parameter(source.Name)
		return value
	case snapshot.Path:
		start, end := r.PathKey(source.Name)
		return r.Decode(r.Raw[start:end], text.Everything)
	}
	return ""
}

// CookiePairs yields the names and values of the request's cookies, unless empty.
func (r *Request) CookiePairs(yield func(name, value string) bool) {
	h := r.Head.Header
	for i := range h {
		if !h[i].Is("Cookie") {
			continue
		}
		for rest := text.View(h[i].Value); rest != ""; {
			var pair string
			pair, rest = text.Cut(rest, ';')
			if name, value := CutCookie(pair); value != "" && !yield(name, value) {
				return
			}
		}
	}
}

// Cookies yields the values of the request's cookies of one name, unless empty.
func (r *Request) Cookies(wanted string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, value := range r.CookiePairs {
			if name == wanted && !yield(value) {
				return
			}
		}
	}
}

// CutCookie splits name=value, and takes the quotes off the value.
func CutCookie(pair string) (name, value string) {
	name, value = text.Cut(pair, '=')
	if value = text.Trim(value); len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	return text.Trim(name), value
}

// Parameter returns the first value of a query parameter.
func (r *Request) Parameter(name string) (string, bool) {
	for pair := range strings.SplitSeq(strings.TrimPrefix(r.Query, "?"), "&") {
		key, value := text.Cut(pair, '=')
		mark := len(r.Buf)
		found := r.Decode(key, text.Form) == name
		if r.Buf = r.Buf[:mark]; found {
			return r.Decode(value, text.Form), true
		}
	}
	return "", false
}

// Field returns a header's first line, or nothing.
func (r *Request) Field(name string) string {
	value, _ := r.Head.Header.Get(name)
	return text.View(value)
}

// FirstValue returns a request header's first line. Cookie is one line however it
// came, since HTTP/2 lets a client split it.
func (r *Request) FirstValue(name string) (string, bool) {
	if strings.EqualFold(name, "Cookie") {
		return r.FieldList(name)
	}
	value, ok := r.Head.Header.Get(name)
	return text.View(value), ok
}

// FieldList returns a request header's lines as one list.
func (r *Request) FieldList(name string) (value string, ok bool) {
	if strings.EqualFold(name, "Host") {
		return r.Authority, true
	}
	start := -1
	for _, f := range r.Head.Header {
		switch {
		case !f.Is(name):
			continue
		case !ok:
			value, ok = text.View(f.Value), true
			continue
		case start < 0:
			start = len(r.Buf)
			r.Buf = append(r.Buf, value...)
		}
		separator := ","
		if f.Is("Cookie") {
			separator = "; "
		}
		r.Join(separator, text.View(f.Value))
		value = text.View(r.Since(start))
	}
	return value, ok
}

// PathKey returns where in the path as sent a pattern's {key} or {key...} is, or an
// empty range. The pattern matches the start of the path.
func (r *Request) PathKey(pattern string) (start, end int) {
	var want, segment string
	for rest := r.Raw; pattern != ""; {
		if want, pattern = text.Cut(pattern, '/'); want == "" {
			continue
		}
		rest = strings.TrimLeft(rest, "/")
		at := len(r.Raw) - len(rest)
		switch segment, rest = text.Cut(rest, '/'); {
		case segment == "":
			return 0, 0
		case want == "{key}":
			start, end = at, at+len(segment)
		case want == "{key...}":
			return at, len(r.Raw)
		case want != "*":
			mark := len(r.Buf)
			same := r.Decode(segment, text.Everything) == r.Decode(want, text.Everything)
			if r.Buf = r.Buf[:mark]; !same {
				return 0, 0
			}
		}
	}
	return start, end
}
