package route

import (
	"errors"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// Servers disagree about what a path means, and a rule with a guard must not be
// passed by a spelling that only the pod understands. So:
//
//   - dot segments are resolved, and the pod gets the result;
//   - rules match the decoded path, in which %2F is no separator;
//   - a path that would match another rule if it were read as loosely as any
//     server reads it is refused, as is one that would then have a dot segment;
//   - doubled slashes are merged where that changes the rule, and kept elsewhere.

// These are why a request has no rule.
var (
	ErrNoRule    = errors.New("no rule matches")
	ErrBadPath   = errors.New("the path is not valid")
	ErrAmbiguous = errors.New("servers would read the path in different ways")
)

// Route finds the request's rule, and sets the path as the pod gets it and as rules read it.
func (t *Paths[R]) Route(req *request.Request) (rule *R, err error) {
	if raw := text.View(req.Head.Path); isPlain(raw) {
		req.Raw, req.Path = raw, raw
		rule = t.Match(req, raw)
	} else if rule, err = t.routeOdd(req, raw); err != nil {
		return nil, err
	}
	if rule == nil {
		return nil, ErrNoRule
	}
	return rule, nil
}

func (t *Paths[R]) routeOdd(req *request.Request, raw string) (*R, error) {
	if !IsValid(raw) {
		return nil, ErrBadPath
	}
	raw = withoutDots(&req.Buffer, raw)
	loose, hasDots := Loosely(&req.Buffer, raw)
	if hasDots || hasBackslashInParameter(raw) {
		return nil, ErrAmbiguous
	}
	rule, other := t.setPath(req, raw), t.Match(req, loose)
	if other != nil && other != rule && strings.Contains(raw, "//") {
		rule = t.setPath(req, merged(&req.Buffer, raw))
	}
	if other != nil && rule != nil && other != rule {
		return nil, ErrAmbiguous
	}
	if strings.Contains(raw, ";") && rule != nil { // a server may drop ;parameters before it decodes their slashes
		loose, _ = Loosely(&req.Buffer, WithoutParameters(&req.Buffer, raw))
		if other = t.Match(req, loose); other != nil && other != rule {
			return nil, ErrAmbiguous
		}
	}
	return rule, nil
}

func (t *Paths[R]) setPath(req *request.Request, raw string) *R {
	req.Raw, req.Path = raw, req.Decode(raw, text.KeepSlashes)
	return t.Match(req, req.Path)
}

// HasDots reports whether some server would find a dot segment in a path.
func HasDots(b *text.Buffer, path string) (hasDots bool) {
	if !isPlain(path) {
		_, hasDots = Loosely(b, path)
	}
	return hasDots
}

var oddBytes = text.NewSet("%\\;#\x00")

// isPlain reports whether every server reads the path alike.
func isPlain(path string) bool {
	var last byte
	for i := range len(path) {
		c := path[i]
		if oddBytes[c] || last == '/' && (c == '/' || c == '.') {
			return false
		}
		last = c
	}
	return path != "" && path[0] == '/'
}

// IsValid reports whether a path has sound escapes and no forbidden character.
func IsValid(path string) bool {
	for i := range len(path) {
		if c, ok := text.EscapeAt(path, i); path[i] == '%' && (!ok || c == 0) || path[i] == '#' || path[i] == 0 {
			return false
		}
	}
	return path != "" && path[0] == '/'
}

// WithoutParameters drops the ;parameters of each segment, before any escape is read.
func WithoutParameters(b *text.Buffer, path string) string {
	start := len(b.Buf)
	for segment := range strings.SplitSeq(path[1:], "/") {
		segment, _ = text.Cut(segment, ';')
		b.Buf = append(append(b.Buf, '/'), segment...)
	}
	return text.View(b.Since(start))
}

// hasBackslashInParameter reports whether servers could end a segment's ;parameters at
// more places than the two that are tried.
func hasBackslashInParameter(path string) bool {
	inParameter := false
	for i := range len(path) {
		switch c, escaped := text.EscapeAt(path, i); {
		case path[i] == '/' || path[i] == ';':
			inParameter = path[i] == ';'
		case inParameter && (path[i] == '\\' || escaped && c == '\\'):
			return true
		}
	}
	return false
}

// dots returns 1 for a segment that means ".", 2 for "..", and else 0.
func dots(segment string) (n int) {
	for i := 0; i < len(segment); i++ {
		if c, escaped := text.EscapeAt(segment, i); escaped && c == '.' {
			i += 2
		} else if segment[i] != '.' {
			return 0
		}
		if n++; n > 2 {
			return 0
		}
	}
	return n
}

// withoutDots is RFC 3986's remove_dot_segments, with %2E as a dot.
func withoutDots(b *text.Buffer, path string) string {
	start, n := len(b.Buf), 0
	for segment := range strings.SplitSeq(path[1:], "/") {
		switch n = dots(segment); n {
		case 0:
			b.Buf = append(append(b.Buf, '/'), segment...)
		case 2:
			b.Buf = b.Buf[:start+max(strings.LastIndexByte(text.View(b.Buf[start:]), '/'), 0)]
		}
	}
	if n > 0 {
		b.Buf = append(b.Buf, '/')
	}
	return text.View(b.Since(start))
}

func merged(b *text.Buffer, path string) string {
	start := len(b.Buf)
	for i := range len(path) {
		if i == 0 || path[i] != '/' || path[i-1] != '/' {
			b.Buf = append(b.Buf, path[i])
		}
	}
	return text.View(b.Since(start))
}

// Loosely reads a path with %2F and backslashes as slashes, and without empty
// segments and ;parameters.
func Loosely(b *text.Buffer, raw string) (path string, hasDots bool) {
	rest := b.Decode(raw, text.Everything)
	start := len(b.Buf)
	for rest != "" {
		end := len(rest)
		if i := strings.IndexAny(rest[1:], `/\`); i >= 0 {
			end = 1 + i
		}
		segment, _ := text.Cut(rest[1:end], ';')
		hasDots = hasDots || dots(segment) > 0
		if rest = rest[end:]; segment != "" || rest == "" {
			b.Buf = append(append(b.Buf, '/'), segment...)
		}
	}
	return text.View(b.Since(start)), hasDots
}
