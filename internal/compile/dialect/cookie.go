package dialect

import (
	"cmp"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A CookieRule is a rule of any dialect that hands out a cookie.
type CookieRule struct {
	Object objects.Object
	Owner  finding.Ref
	Field  string
	// Backends are shared with every copy of the rule in the snapshot.
	Backends []snapshot.Backend
	// Degrade, if set, puts a finding in the object's status.
	Degrade func(finding.Finding)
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
