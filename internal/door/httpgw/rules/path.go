package rules

import "strings"

// Servers disagree about what a path means, and a rule with a guard must not be
// passed by a spelling that only the pod understands. So:
//
//   - dot segments are resolved, and the pod gets the result;
//   - rules match the decoded path, in which %2F is no separator;
//   - a path that would match another rule if it were read as loosely as any
//     server reads it is refused, as is one that would then have a dot segment;
//   - doubled slashes are merged where that changes the rule, and kept elsewhere.

// route finds the request's rule, and sets the path as the pod gets it and as rules read it.
func (x *Exchange) route() *refusal {
	raw := view(x.req.Path)
	if isPlain(raw) {
		x.raw, x.path = raw, raw
		x.rule = x.match(raw)
	} else if refused := x.routeOdd(raw); refused != nil {
		return refused
	}
	if x.rule == nil {
		return noRoute
	}
	return nil
}

func (x *Exchange) routeOdd(raw string) *refusal {
	if !isValid(raw) {
		return badPath
	}
	raw = x.withoutDots(raw)
	loose, hasDots := x.loosely(raw)
	if hasDots || hasSlashInParameter(raw) {
		return ambiguousPath
	}
	x.setPath(raw)
	other := x.match(loose)
	if other != nil && other != x.rule && strings.Contains(raw, "//") {
		x.setPath(x.merged(raw))
	}
	if other != nil && x.rule != nil && other != x.rule {
		x.rule = nil
		return ambiguousPath
	}
	return nil
}

func (x *Exchange) setPath(raw string) {
	x.raw, x.path = raw, x.decode(raw, keepSlashes)
	x.rule = x.match(x.path)
}

func (x *Exchange) match(path string) *rule {
	if x.site == nil {
		return nil
	}
	return x.site.paths.find(x, path, 0).rule
}

var oddBytes = byteSet("%\\;#\x00")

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

func isValid(path string) bool {
	for i := range len(path) {
		if c, ok := escapeAt(path, i); path[i] == '%' && (!ok || c == 0) || path[i] == '#' || path[i] == 0 {
			return false
		}
	}
	return path != "" && path[0] == '/'
}

// hasSlashInParameter reports whether it matters if a server drops a segment's
// ;parameters before or after it finds the slashes.
func hasSlashInParameter(path string) bool {
	inParameter := false
	for i := range len(path) {
		switch c, escaped := escapeAt(path, i); {
		case path[i] == '/' || path[i] == ';':
			inParameter = path[i] == ';'
		case inParameter && (path[i] == '\\' || escaped && (c == '/' || c == '\\')):
			return true
		}
	}
	return false
}

// dots returns 1 for a segment that means ".", 2 for "..", and else 0.
func dots(segment string) (n int) {
	for i := 0; i < len(segment); i++ {
		if c, escaped := escapeAt(segment, i); escaped && c == '.' {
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
func (x *Exchange) withoutDots(path string) string {
	start, n := len(x.buf), 0
	for segment := range strings.SplitSeq(path[1:], "/") {
		switch n = dots(segment); n {
		case 0:
			x.buf = append(append(x.buf, '/'), segment...)
		case 2:
			x.buf = x.buf[:start+max(strings.LastIndexByte(view(x.buf[start:]), '/'), 0)]
		}
	}
	if n > 0 {
		x.buf = append(x.buf, '/')
	}
	return view(x.since(start))
}

func (x *Exchange) merged(path string) string {
	start := len(x.buf)
	for i := range len(path) {
		if i == 0 || path[i] != '/' || path[i-1] != '/' {
			x.buf = append(x.buf, path[i])
		}
	}
	return view(x.since(start))
}

// loosely reads a path with %2F and backslashes as slashes, and without empty
// segments and ;parameters.
func (x *Exchange) loosely(raw string) (path string, hasDots bool) {
	rest := x.decode(raw, everything)
	start := len(x.buf)
	for rest != "" {
		end := len(rest)
		if i := strings.IndexAny(rest[1:], `/\`); i >= 0 {
			end = 1 + i
		}
		segment, _ := cut(rest[1:end], ';')
		hasDots = hasDots || dots(segment) > 0
		if rest = rest[end:]; segment != "" || rest == "" {
			x.buf = append(append(x.buf, '/'), segment...)
		}
	}
	return view(x.since(start)), hasDots
}

// rawOffset returns where in the path as sent the decoded path's offset n is.
func (x *Exchange) rawOffset(n int) (i int) {
	if len(x.raw) == len(x.path) {
		return n
	}
	for ; n > 0; n-- {
		if c, escaped := escapeAt(x.raw, i); escaped && c != '/' {
			i += 2
		}
		i++
	}
	return i
}
