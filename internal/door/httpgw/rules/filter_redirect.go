package rules

import (
	"cmp"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A tlsRedirect sends a client that did not use TLS to the same URL with it.
type tlsRedirect struct{ required bool }

func newTLSRedirect(r *rule) stage {
	return when(r.Filters.RequireTLS || r.Filters.PreferTLS, tlsRedirect{r.Filters.RequireTLS})
}

func (s tlsRedirect) run(x *Exchange) Step {
	if x.req.Secure || !s.required && x.req.SaysSecure {
		return next
	}
	return redirect{&snapshot.Redirect{Status: http.StatusPermanentRedirect, Scheme: "https"}}.run(x)
}

// An appRoot is the path to which a request for / is redirected.
type appRoot string

func newAppRoot(r *rule) stage { return when(r.Filters.AppRoot != "", appRoot(r.Filters.AppRoot)) }

func (path appRoot) run(x *Exchange) Step {
	if cmp.Or(x.podPath, x.req.Path) != "/" {
		return next
	}
	return x.redirectTo(http.StatusFound, x.req.Join(x.req.Scheme(), "://", x.req.Authority, string(path)))
}

// A redirect answers in place of a backend.
type redirect struct{ *snapshot.Redirect }

func newRedirect(r *rule) stage {
	return when(r.Filters.Redirect != nil, afterScript{redirect{r.Filters.Redirect}})
}

func (r redirect) run(x *Exchange) Step {
	if r.URL != nil {
		location, ok := x.req.Location(r.URL, x.rule.Match.Regex)
		if !ok {
			return x.refuse(ambiguousPath, nil)
		}
		return x.redirectTo(r.Status, text.Bytes(location))
	}
	host, path := cmp.Or(r.Host, x.req.Host), x.req.Raw
	if host == "" {
		return x.refuse(badHost, nil)
	}
	if r.Path != nil {
		path = editPath(x, r.Path)
	}
	scheme, port := cmp.Or(r.Scheme, x.req.Scheme()), x.req.Port
	if r.Port != 0 {
		port = x.req.Number(int64(r.Port))
	} else if r.Scheme != "" {
		port = ""
	}
	colon := ":"
	if port == "" || scheme == "http" && port == "80" || scheme == "https" && port == "443" {
		colon, port = "", ""
	}
	return x.redirectTo(r.Status, x.req.Join(scheme, "://", host, colon, port, path, x.req.Query))
}

func (x *Exchange) redirectTo(status int, location []byte) Step {
	x.reply(cmp.Or(status, http.StatusFound))
	x.Header.Add(text.Bytes("Location"), location)
	x.edit(&x.Header, &x.rule.Filters.ResponseHeaders)
	return Reply
}
