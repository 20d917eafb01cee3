package compile

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxCookieName = 128
	maxCookiePath = 1024
	// Browsers keep no cookie for longer.
	maxCookieAge = 400 * 24 * time.Hour
)

var cookieAttributes = []string{"Domain", "HttpOnly", "Max-Age", "Partitioned", "Path", "SameSite", "Secure"}

// parseCookie reads a name and attributes, as in a Set-Cookie header. The name
// may be left out.
func parseCookie(text string) (snapshot.Cookie, *problem) {
	c := snapshot.Cookie{Path: "/", HTTPOnly: true}
	for i, part := range strings.Split(text, ";") {
		name, value, hasValue := strings.Cut(part, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		_, edits := finding.Nearest(name, cookieAttributes)
		var p *problem
		switch {
		case name == "" && !hasValue:
		case i > 0 || hasValue && edits == 0:
			p = setCookieAttribute(&c, name, value)
		case hasValue:
			p = badValue(fmt.Sprintf("the cookie %.60q is given a value", name), "write only its name: Limpet makes the value")
		default:
			c.Name, p = name, checkCookieName(name)
		}
		if p != nil {
			return c, p
		}
	}
	if _, hostOnly := dialect.CookiePrefix(c.Name); hostOnly && (c.Domain != "" || c.Path != "/") {
		return c, badValue("browsers refuse a __Host- cookie with a Domain or a Path other than /", "remove them, or rename the cookie")
	}
	return c, nil
}

func setCookieAttribute(c *snapshot.Cookie, name, value string) (p *problem) {
	flag := func(target *bool) {
		if *target = true; value != "" {
			*target, p = parseSwitch(strings.ToLower(value))
		}
	}
	switch strings.ToLower(name) {
	case "path":
		c.Path, p = value, checkCookiePath(value)
	case "domain":
		c.Domain, p = value, checkCookieDomain(value)
	case "max-age":
		c.MaxAge, p = parseDuration(value, maxCookieAge)
		c.MaxAge = (c.MaxAge + time.Second - 1).Truncate(time.Second)
		c.Idle = c.MaxAge
	case "samesite":
		c.SameSite, p = parseSameSite(value)
	case "secure":
		flag(&c.Secure)
	case "httponly":
		flag(&c.HTTPOnly)
	case "partitioned":
		flag(&c.Partitioned)
	case "expires":
		p = badValue("a fixed Expires cannot slide while the cookie is in use", "write Max-Age=SECONDS")
	default:
		p = unknownWord(name, cookieAttributes)
	}
	return p
}

func parseSameSite(text string) (string, *problem) {
	valid := []string{"Lax", "None", "Strict"}
	if nearest, edits := finding.Nearest(text, valid); edits == 0 {
		return nearest, nil
	}
	return "", unknownWord(text, valid)
}

func checkCookieName(name string) *problem {
	if !httpguts.ValidHeaderFieldName(name) || len(name) > maxCookieName {
		return badValue(
			fmt.Sprintf("%.60q is not a valid cookie name", name),
			fmt.Sprintf("use up to %d letters, digits, - and _", maxCookieName),
		)
	}
	return nil
}

func checkCookiePath(path string) *problem {
	unsafe := func(c rune) bool { return c < ' ' || c > '~' || c == ';' }
	if !strings.HasPrefix(path, "/") || len(path) > maxCookiePath || strings.ContainsFunc(path, unsafe) {
		return badValue(
			fmt.Sprintf("%.60q is not a valid cookie path", path),
			fmt.Sprintf("start it with /, and use up to %d printable ASCII characters other than ;", maxCookiePath),
		)
	}
	return nil
}

func checkCookieDomain(domain string) *problem {
	if len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(domain, ".")))) > 0 {
		return badValue(fmt.Sprintf("%.60q is not a valid cookie domain", domain), "write a name such as example.com")
	}
	return nil
}

// secureIfNeeded covers cookies that browsers drop without Secure, as far as the
// gateway can tell that the client used TLS.
func (r *reporter) secureIfNeeded(c *snapshot.Cookie, at field) {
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
	r.fail(CodeInsecureCookie, at, "browsers drop a cookie with "+why+" unless it is Secure", `add "; Secure"`)
}
