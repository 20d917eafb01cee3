package request

import (
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Each function here writes a script's template for one kind of place, so that a variable's value stays text there.

var (
	// pathBytes stand for themselves in a path, and valueBytes in the value of a parameter.
	pathBytes  = text.NewSet(text.Alphanumerics + "-._~!$&'()*+,;=:@/[]")
	valueBytes = text.NewSet(text.Alphanumerics + "-._~/:@,")
	// sentBytes leave a URL as it is, but for what would start a fragment or pass for a slash.
	sentBytes    = bytesWhere(func(c byte) bool { return ' ' < c && c <= '~' && c != '#' && c != '\\' })
	writtenBytes = bytesWhere(func(c byte) bool { return ' ' < c && c <= '~' })
	fieldBytes   = bytesWhere(func(c byte) bool { return ' ' <= c && c != 0x7f || c == '\t' })
	hostBytes    = text.NewSet(text.Alphanumerics + "-._:[]")
)

func bytesWhere(is func(byte) bool) *text.Set {
	var s text.Set
	for c := range s {
		s[c] = is(byte(c))
	}
	return &s
}

// FieldValue writes the value of a header. A control character becomes a percent-escape.
func (r *Request) FieldValue(t snapshot.Template) string {
	value := r.whole(t).text
	if !fieldBytes.All(value) {
		start := len(r.Buf)
		r.Buf = text.AppendEscaped(r.Buf, value, fieldBytes)
		value = text.View(r.Since(start))
	}
	return text.Trim(value)
}

// Escaped passes the values of variables through escape.
func (r *Request) Escaped(t snapshot.Template, escape func(string) string) string {
	pieces, start := r.pieces(t), len(r.Buf)
	for _, p := range pieces {
		if p.origin != written {
			p.text = escape(p.text)
		}
		r.Join(p.text)
	}
	return text.View(r.Since(start))
}

// Target writes a new path, which only the template's own question mark can end.
func (r *Request) Target(t snapshot.Template) string {
	var query snapshot.Template
	for i, part := range t {
		if before, after, found := strings.Cut(part.Text, "?"); found && part.Variable == snapshot.NoVariable {
			t, query = append(t[:i:i], snapshot.Part{Text: before}), append(snapshot.Template{{Text: "?" + after}}, t[i+1:]...)
			break
		}
	}
	path := r.whole(t).text
	rest, _ := r.url(r.pieces(query))
	start := len(r.Buf)
	r.Buf = append(text.AppendEscaped(r.Buf, path, pathBytes), rest...)
	return text.View(r.Since(start))
}

// URL writes the target of a redirect, with the request's host before a path. It reports false
// if a value would make more of the host than the template has room for: see [fitsHost].
func (r *Request) URL(t snapshot.Template) (string, bool) {
	url, ok := r.url(r.pieces(t))
	if strings.HasPrefix(url, "/") {
		url = text.View(r.Join(r.Scheme(), "://", r.Authority, url))
	}
	return url, ok
}

func (r *Request) url(pieces []piece) (string, bool) {
	start, inQuery, pastHost := len(r.Buf), false, false
	for _, p := range pieces {
		keep := pathBytes
		switch {
		case p.origin == written:
			keep = writtenBytes
		case !pastHost && !fitsHost(text.View(r.Since(start)), p):
			return "", false
		case p.origin == inURL:
			keep = sentBytes
		case inQuery:
			keep = valueBytes
		}
		r.Buf = text.AppendEscaped(r.Buf, p.text, keep)
		inQuery = inQuery || keep['?'] && strings.Contains(p.text, "?")
		pastHost = pastHost || endsHost(text.View(r.Since(start)))
	}
	return text.View(r.Since(start)), true
}

func endsHost(url string) bool {
	if scheme, rest, found := strings.Cut(url, "://"); found && !strings.ContainsAny(scheme, "/?#") {
		url = rest
	}
	return strings.ContainsAny(url, "/?#")
}

// fitsHost reports whether a value may follow the start of a URL that has no path yet. Where a
// label or a port begins, it may be that. After a name it must begin the path or the query.
func fitsHost(before string, p piece) bool {
	switch value := p.text; {
	case before == "": // to a browser, https:name is another site
		return value[0] == '/' || hostBytes.All(value) && !strings.Contains(value, ":")
	case strings.ContainsAny(before[len(before)-1:], "/.-:"):
		return hostBytes.All(value)
	}
	return p.text[0] == '/' || p.text[0] == '?' && p.origin == inURL
}
