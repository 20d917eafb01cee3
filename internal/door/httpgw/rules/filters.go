package rules

import (
	"cmp"
	"net/http"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/snapshot"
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
		if path = x.editPath(e); !isPlain(path) {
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

func (x *Exchange) redirect(r *snapshot.Redirect) Step {
	host, path := cmp.Or(r.Host, x.host), x.raw
	if host == "" {
		return x.refuse(badHost, nil)
	}
	if r.Path != nil {
		path = x.editPath(r.Path)
	}
	scheme, port := cmp.Or(r.Scheme, x.scheme()), x.port
	if r.Port != 0 {
		start := len(x.buf)
		x.appendNumber(int64(r.Port))
		port = view(x.since(start))
	} else if r.Scheme != "" {
		port = ""
	}
	colon := ":"
	if port == "" || scheme == "http" && port == "80" || scheme == "https" && port == "443" {
		colon, port = "", ""
	}
	x.reply(cmp.Or(r.Status, http.StatusFound))
	x.Header.Add(bytesOf("Location"), x.join(scheme, "://", host, colon, port, path, view(x.req.Query)))
	edit(&x.Header, &x.rule.Filters.ResponseHeaders)
	return Reply
}
