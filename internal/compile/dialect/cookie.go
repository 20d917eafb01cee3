package dialect

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxCookieName = 128
	maxCookiePath = 1024
	// Browsers keep no cookie for longer.
	MaxCookieAge = 400 * 24 * time.Hour
)

// ParseSameSite reads the attribute's value in any letter case.
func ParseSameSite(text string) (string, *Problem) {
	valid := []string{"Lax", "None", "Strict"}
	if nearest, edits := finding.Nearest(text, valid); edits == 0 {
		return nearest, nil
	}
	return "", UnknownWord(text, valid)
}

// CheckCookieName accepts a token that is not too long.
func CheckCookieName(name string) *Problem {
	if !httpguts.ValidHeaderFieldName(name) || len(name) > maxCookieName {
		return Bad(
			fmt.Sprintf("%.60q is not a valid cookie name", name),
			fmt.Sprintf("use up to %d letters, digits, - and _", maxCookieName),
		)
	}
	return nil
}

// CheckCookiePath accepts a path that is safe in a header.
func CheckCookiePath(path string) *Problem {
	unsafe := func(c rune) bool { return c < ' ' || c > '~' || c == ';' }
	if !strings.HasPrefix(path, "/") || len(path) > maxCookiePath || strings.ContainsFunc(path, unsafe) {
		return Bad(
			fmt.Sprintf("%.60q is not a valid cookie path", path),
			fmt.Sprintf("start it with /, and use up to %d printable ASCII characters other than ;", maxCookiePath),
		)
	}
	return nil
}

// CheckCookieDomain accepts a host name, with or without a leading dot.
func CheckCookieDomain(domain string) *Problem {
	if len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(domain, ".")))) > 0 {
		return Bad(fmt.Sprintf("%.60q is not a valid cookie domain", domain), "write a name such as example.com")
	}
	return nil
}

// CookiePrefix returns what browsers demand of a cookie with this name, in any
// letter case: Secure, and for hostOnly also the path / and no Domain.
func CookiePrefix(name string) (secure, hostOnly bool) {
	name = strings.ToLower(name)
	hostOnly = strings.HasPrefix(name, "__host-")
	return hostOnly || strings.HasPrefix(name, "__secure-"), hostOnly
}

// IssuesCookie reports whether a backend hands out Limpet's cookie.
func IssuesCookie(b snapshot.Backend) bool {
	return b.Pod == nil && b.Policy.Has(snapshot.IssuedCookie)
}

// SetCookieAttributes gives a Gateway API cookie those attributes of Limpet's
// annotation for which sessionPersistence has no field.
func SetCookieAttributes(p *snapshot.Policy, from snapshot.Cookie) {
	if !p.Has(snapshot.IssuedCookie) {
		return
	}
	c := &p.Cookie
	c.Secure, c.Partitioned, c.HTTPOnly = c.Secure || from.Secure, c.Partitioned || from.Partitioned, c.HTTPOnly && from.HTTPOnly
	c.SecureOnTLS = c.SecureOnTLS || from.SecureOnTLS
	if _, hostOnly := CookiePrefix(c.Name); !hostOnly {
		c.Domain = cmp.Or(from.Domain, c.Domain)
	}
	if from.SameSite != "" {
		c.SameSite, p.DefaultSameSite = from.SameSite, false
	}
}
