package compile

import (
	"cmp"
	"fmt"
	"strings"

	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/snapshot"
)

// A Support says what Limpet makes of one annotation or field of another dialect.
// docs/compatibility.md is generated from these.
type Support struct {
	Name  string
	Level Level
	Note  string
}

// A Level is how far something is supported.
type Level string

// The levels.
const (
	Supported Level = "supported"
	// Different works, with the difference in the note.
	Different Level = "different"
	// Unneeded tunes something that Limpet does not have. It gets a warning.
	Unneeded Level = "no effect"
	// Unsupported gets an error finding, and the route serves without it.
	Unsupported Level = "not supported"
	// Closes guards access in a way that Limpet cannot enforce, so the route answers 503.
	Closes Level = "not supported: 503"
)

// The findings that dialects share.
const (
	CodeUnsupported finding.Code = "unsupported"
	CodeGuardClosed finding.Code = "guard-not-enforced"
	CodeCookieClash finding.Code = "cookie-name-clash"
)

// unsupported reports something at the level Unneeded or Unsupported.
func (r *reporter) unsupported(at field, s Support) {
	switch s.Level {
	case Unneeded:
		r.warn(CodeUnsupported, at, "this has no effect in Limpet", withNote("remove it", s.Note))
	case Unsupported:
		r.fail(CodeUnsupported, at, "Limpet does not support this, and serves without it", withNote("remove it", s.Note))
	}
}

func withNote(fix, note string) string {
	if note == "" {
		return fix
	}
	return fix + ". " + strings.TrimSuffix(strings.ReplaceAll(note, "`", ""), ".")
}

// separateCookies renames a dialect's cookie where two pools would share one in
// a browser: each would overwrite the other's, and neither session would hold.
func (b *builder) separateCookies(routes []*route) {
	type jar struct{ namespace, site, name, path string }
	first := map[jar]string{}
	for _, r := range routes {
		if len(r.rule.Backends) == 0 || !r.rule.Backends[0].Policy.Has(snapshot.IssuedCookie) || r.ingress.has(AnnotationCookie) ||
			r.service == nil || r.service.notes().has(AnnotationCookie) {
			continue
		}
		backend := &r.rule.Backends[0]
		c := &backend.Policy.Cookie
		slot := jar{r.ingress.Namespace, cmp.Or(strings.TrimPrefix(c.Domain, "."), r.host), c.Name, c.Path}
		if pool, taken := first[slot]; !taken {
			first[slot] = backend.Pool
		} else if pool != backend.Pool {
			c.Name += strings.TrimPrefix(defaultPolicy(backend.Pool).Cookie.Name, "limpet")
			b.warn(CodeCookieClash, r.at, fmt.Sprintf("Service %s has the cookie %s for the same host and path, so this route's is %s", pool, slot.name, c.Name),
				"give one of the two another cookie name or path")
		}
	}
}
