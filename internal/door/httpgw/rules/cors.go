package rules

import (
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// isPreflight notes the request's origin, and reports whether Limpet answers it.
func (x *Exchange) isPreflight(c *snapshot.CORS) bool {
	origin, _ := x.req.Header.Get("Origin")
	x.origin = view(origin)
	if view(x.req.Method) != http.MethodOptions {
		return false
	}
	if c.AsNginx {
		x.preflight = x.allowedOrigin(c) != ""
	} else {
		_, asks := x.req.Header.Get("Access-Control-Request-Method")
		x.preflight = asks && x.origin != ""
	}
	return x.preflight
}

// allowedOrigin returns the value of Access-Control-Allow-Origin, or nothing.
func (x *Exchange) allowedOrigin(c *snapshot.CORS) string {
	switch {
	case c.Origins == nil && c.AsNginx:
		return "*"
	case c.Origins == nil || c.Origins.MatchString(x.origin):
		return x.origin
	}
	return ""
}

func (x *Exchange) addCORS(h *message.Header) {
	if x.rule == nil || x.rule.Filters.CORS == nil {
		return
	}
	c := x.rule.Filters.CORS
	origin := x.allowedOrigin(c)
	if origin != "*" {
		h.Add(bytesOf("Vary"), bytesOf("Origin"))
	}
	if origin == "" {
		return
	}
	set := func(name, value string) {
		if value != "" {
			setField(h, name, bytesOf(value))
		}
	}
	// Browsers take * literally in a request with credentials.
	orAsked := func(value, asked string) string {
		if value == "*" && !c.AsNginx {
			value, _ = x.fieldValue(asked)
		}
		return value
	}
	set("Access-Control-Allow-Origin", origin)
	set("Access-Control-Expose-Headers", c.Expose)
	if c.Credentials {
		set("Access-Control-Allow-Credentials", "true")
	}
	if x.preflight || c.AsNginx {
		set("Access-Control-Allow-Methods", orAsked(c.Methods, "Access-Control-Request-Method"))
		set("Access-Control-Allow-Headers", orAsked(c.Headers, "Access-Control-Request-Headers"))
		set("Access-Control-Max-Age", x.number(int64(c.MaxAge/time.Second)))
	}
}
