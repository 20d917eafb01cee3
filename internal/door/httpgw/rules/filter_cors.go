package rules

import (
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// cors answers preflight requests, and marks responses.
type cors struct{ *snapshot.CORS }

// A corsRequest is as the client sent it, before any edit.
type corsRequest struct {
	origin    string
	preflight bool
}

func newPreflight(r *rule) stage { return when(r.Filters.CORS != nil, cors{r.Filters.CORS}) }

func newCORSMarks(r *rule) responseStage {
	return whenResponding(r.Filters.CORS != nil, cors{r.Filters.CORS})
}

func (c cors) run(x *Exchange) Step {
	if x.cors.origin = x.req.Field("Origin"); x.req.Method() != http.MethodOptions {
		return next
	}
	if c.AsNginx {
		x.cors.preflight = c.allowedOrigin(x.cors.origin) != ""
	} else {
		_, asks := x.req.Head.Header.Get("Access-Control-Request-Method")
		x.cors.preflight = asks && x.cors.origin != ""
	}
	if x.cors.preflight {
		return x.reply(http.StatusNoContent)
	}
	return next
}

// allowedOrigin returns the value of Access-Control-Allow-Origin, or nothing.
func (c cors) allowedOrigin(origin string) string {
	switch {
	case c.Origins == nil && c.AsNginx:
		return "*"
	case c.Origins == nil || c.Origins.MatchString(origin):
		return origin
	}
	return ""
}

func (c cors) respond(x *Exchange, _ int, h *message.Header) {
	origin := c.allowedOrigin(x.cors.origin)
	if origin != "*" {
		h.Add(text.Bytes("Vary"), text.Bytes("Origin"))
	}
	if origin == "" {
		return
	}
	set := func(name, value string) {
		if value != "" {
			h.Set(name, text.Bytes(value))
		}
	}
	// Browsers take * literally in a request with credentials.
	orAsked := func(value, asked string) string {
		if value == "*" && !c.AsNginx {
			value, _ = x.req.FieldList(asked)
		}
		return value
	}
	set("Access-Control-Allow-Origin", origin)
	set("Access-Control-Expose-Headers", c.Expose)
	if c.Credentials {
		set("Access-Control-Allow-Credentials", "true")
	}
	if x.cors.preflight || c.AsNginx {
		set("Access-Control-Allow-Methods", orAsked(c.Methods, "Access-Control-Request-Method"))
		set("Access-Control-Allow-Headers", orAsked(c.Headers, "Access-Control-Request-Headers"))
		set("Access-Control-Max-Age", x.req.Number(int64(c.MaxAge/time.Second)))
	}
}
