package native

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// readCookie keeps the policy's name and idle timeout, unless the annotation has its own.
func readCookie(r *dialect.Reporter, n dialect.Annotations, name string, policies ...*snapshot.Policy) {
	c, ok := dialect.Parse(r, n, name, parseCookie)
	if !ok {
		return
	}
	secureIfNeeded(r, &c, n.Field(name))
	for _, p := range policies {
		own := c
		own.Name, own.Idle = cmp.Or(c.Name, p.Cookie.Name), cmp.Or(c.Idle, p.Timeout)
		p.Cookie = own
	}
}

// readRouteCookie sets only the attributes that sessionPersistence has no field for.
func readRouteCookie(r *dialect.Reporter, n dialect.Annotations, name string, rules ...*ir.CookieRule) {
	c, ok := dialect.Parse(r, n, name, parseCookie)
	if !ok {
		return
	}
	if secureIfNeeded(r, &c, n.Field(name)); c.Name != "" || c.Path != "/" || c.MaxAge != 0 {
		r.Warn(dialect.CodeUnusedAnnotation, n.Field(name), "on a route, this sets no name, Path or Max-Age", "set those in sessionPersistence")
	}
	for _, rule := range rules {
		for i := range rule.Backends {
			dialect.SetCookieAttributes(&rule.Backends[i].Policy, c)
		}
	}
}

var cookieAttributes = []string{"Domain", "HttpOnly", "Max-Age", "Partitioned", "Path", "SameSite", "Secure"}

// parseCookie reads a name and attributes, as in a Set-Cookie header. The name
// may be left out.
func parseCookie(text string) (snapshot.Cookie, *dialect.Problem) {
	c := snapshot.Cookie{Path: "/", HTTPOnly: true}
	for i, part := range strings.Split(text, ";") {
		name, value, hasValue := strings.Cut(part, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		_, edits := finding.Nearest(name, cookieAttributes)
		var p *dialect.Problem
		switch {
		case name == "" && !hasValue:
		case i > 0 || hasValue && edits == 0:
			p = setCookieAttribute(&c, name, value)
		case hasValue:
			p = dialect.Bad(fmt.Sprintf("the cookie %.60q is given a value", name), "write only its name: Limpet makes the value")
		default:
			c.Name, p = name, dialect.CheckCookieName(name)
		}
		if p != nil {
			return c, p
		}
	}
	if _, hostOnly := dialect.CookiePrefix(c.Name); hostOnly && (c.Domain != "" || c.Path != "/") {
		return c, dialect.Bad("browsers refuse a __Host- cookie with a Domain or a Path other than /", "remove them, or rename the cookie")
	}
	return c, nil
}

func setCookieAttribute(c *snapshot.Cookie, name, value string) (p *dialect.Problem) {
	flag := func(target *bool) {
		if *target = true; value != "" {
			*target, p = dialect.ParseSwitch(strings.ToLower(value))
		}
	}
	switch strings.ToLower(name) {
	case "path":
		c.Path, p = value, dialect.CheckCookiePath(value)
	case "domain":
		c.Domain, p = value, dialect.CheckCookieDomain(value)
	case "max-age":
		c.MaxAge, p = dialect.ParseDuration(value, dialect.MaxCookieAge)
		c.MaxAge = (c.MaxAge + time.Second - 1).Truncate(time.Second)
		c.Idle = c.MaxAge
	case "samesite":
		c.SameSite, p = dialect.ParseSameSite(value)
	case "secure":
		flag(&c.Secure)
	case "httponly":
		flag(&c.HTTPOnly)
	case "partitioned":
		flag(&c.Partitioned)
	case "expires":
		p = dialect.Bad("a fixed Expires cannot slide while the cookie is in use", "write Max-Age=SECONDS")
	default:
		p = dialect.UnknownWord(name, cookieAttributes)
	}
	return p
}

// secureIfNeeded covers cookies that browsers drop without Secure, as far as the
// gateway can tell that the client used TLS.
func secureIfNeeded(r *dialect.Reporter, c *snapshot.Cookie, at dialect.Field) {
	var why string
	switch prefixed, _ := dialect.CookiePrefix(c.Name); {
	case c.Secure:
		return
	case c.SameSite == "None":
		why = "SameSite=None"
	case c.Partitioned:
		why = "Partitioned"
	case prefixed:
		why = "that name"
	default:
		return
	}
	c.SecureOnTLS = true
	r.Fail(dialect.CodeInsecureCookie, at, "browsers drop a cookie with "+why+" unless it is Secure", `add "; Secure"`)
}
