package rules

import (
	"cmp"
	"net/http"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

func edit(h *message.Header, e *snapshot.HeaderEdit) {
	for _, name := range e.Remove {
		h.Del(name)
	}
	for _, f := range e.Set {
		setField(h, f.Name, bytesOf(f.Value))
	}
	for _, f := range e.Add {
		h.Add(bytesOf(f.Name), bytesOf(f.Value))
	}
}

func setField(h *message.Header, name string, value []byte) {
	h.Del(name)
	h.Add(bytesOf(name), value)
}

// rewrite sets the path towards the pod. It reports false if cutting the path
// has made a dot segment, by which a client could climb out of the new prefix.
func (x *Exchange) rewrite(strip int) bool {
	path := x.raw
	if strip > 0 {
		n := x.rawOffset(strip)
		path = cmp.Or(path[n:], "/")
		setField(&x.req.Header, "X-Forwarded-Prefix", bytesOf(x.raw[:n]))
	} else if e := x.rule.Filters.Rewrite; e != nil {
		if e.Target == nil {
			path = x.editPath(e)
		} else {
			path, x.req.Query = x.retarget(e.Target)
		}
		if !isPlain(path) {
			if _, hasDots := x.loosely(path); hasDots {
				return false
			}
		}
	}
	x.req.Path = bytesOf(path)
	return true
}

// urlBytes may stand in a path or query as they are.
var urlBytes = byteSet(lowerCase + upperCase + digits + "-._~!$&'()*+,;=:@/%")

// retarget returns the path and query that a template gives.
func (x *Exchange) retarget(t snapshot.Template) (path string, query []byte) {
	target := x.expand(t)
	if !strings.HasPrefix(target, "/") {
		target = view(x.join("/", target))
	}
	path, own := cut(target, '?')
	switch old := strings.TrimPrefix(x.query, "?"); {
	case len(path) == len(target):
		return path, x.req.Query
	case t.EndsWith("?") || old == "":
		if own = strings.TrimSuffix(own, "?"); own == "" {
			return path, nil
		}
		return path, x.join("?", own)
	default:
		return path, x.join("?", own, "&", old)
	}
}

func (x *Exchange) editPath(e *snapshot.PathEdit) string {
	with, rest := e.With, ""
	if e.PrefixOnly {
		with, rest = strings.TrimSuffix(with, "/"), x.raw[x.rawOffset(len(strings.TrimSuffix(x.rule.path, "/"))):]
	}
	start := len(x.buf)
	if !strings.HasPrefix(cmp.Or(with, rest), "/") {
		x.buf = append(x.buf, '/')
	}
	x.buf = append(appendEscaped(x.buf, with, urlBytes), rest...)
	return view(x.since(start))
}

var toTLS = snapshot.Redirect{Status: http.StatusPermanentRedirect, Scheme: "https"}

func (x *Exchange) redirect(r *snapshot.Redirect) Step {
	if r.URL != nil {
		location, ok := x.location(r.URL)
		if !ok {
			return x.refuse(ambiguousPath, nil)
		}
		return x.redirectTo(r.Status, bytesOf(location))
	}
	host, path := cmp.Or(r.Host, x.host), x.raw
	if host == "" {
		return x.refuse(badHost, nil)
	}
	if r.Path != nil {
		path = x.editPath(r.Path)
	}
	scheme, port := cmp.Or(r.Scheme, x.scheme()), x.port
	if r.Port != 0 {
		port = x.number(int64(r.Port))
	} else if r.Scheme != "" {
		port = ""
	}
	colon := ":"
	if port == "" || scheme == "http" && port == "80" || scheme == "https" && port == "443" {
		colon, port = "", ""
	}
	return x.redirectTo(r.Status, x.join(scheme, "://", host, colon, port, path, x.query))
}

func (x *Exchange) redirectTo(status int, location []byte) Step {
	x.reply(cmp.Or(status, http.StatusFound))
	x.Header.Add(bytesOf("Location"), location)
	edit(&x.Header, &x.rule.Filters.ResponseHeaders)
	return Reply
}
