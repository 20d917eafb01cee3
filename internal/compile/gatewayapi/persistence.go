package gatewayapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// defaultSessionHeader carries a session of type Header that has no name.
const defaultSessionHeader = "Limpet-Session"

// persistenceSpec is sessionPersistence in every shape that a cluster may have stored.
type persistenceSpec struct {
	Type            *string             `json:"type"`
	AbsoluteTimeout *gatewayv1.Duration `json:"absoluteTimeout"`
	// Up to Gateway API 1.5.
	IdleTimeout *gatewayv1.Duration `json:"idleTimeout"`
	// Up to 1.6.
	SessionName  *string `json:"sessionName"`
	CookieConfig *struct {
		LifetimeType *string `json:"lifetimeType"`
	} `json:"cookieConfig"`
	// After 1.6.
	Cookie *struct {
		Name         *string `json:"name"`
		Path         *string `json:"path"`
		LifetimeType *string `json:"lifetimeType"`
	} `json:"cookie"`
	Header *struct {
		Name *string `json:"name"`
	} `json:"header"`
}

// A persistence is a checked [persistenceSpec]. Its cookie may lack a name and a
// path, which depend on the rule.
type persistence struct {
	kind   snapshot.SourceKind
	cookie snapshot.Cookie
}

// readPersistence replaces each bad value by its default, so that sessions hold
// even then, and lists them.
func readPersistence(field string, spec *persistenceSpec) (*persistence, []*problem) {
	var problems []*problem
	good := func(p *problem) bool {
		if p != nil {
			problems = append(problems, p)
		}
		return p == nil
	}
	p := &persistence{snapshot.IssuedCookie, snapshot.Cookie{HTTPOnly: true, SecureOnTLS: true, SameSite: "Lax"}}
	c := &p.cookie
	switch kind := or(spec.Type, "Cookie"); {
	case kind == "Header", spec.Type == nil && spec.Header != nil:
		p.kind, *c = snapshot.IssuedHeader, snapshot.Cookie{Name: defaultSessionHeader}
	case kind != "Cookie":
		good(notOneOf(field+".type", kind, "Cookie", "Header"))
	}
	var bad *problem
	c.Lifetime, bad = duration(field+".absoluteTimeout", spec.AbsoluteTimeout)
	good(bad)
	c.Idle, bad = duration(field+".idleTimeout", spec.IdleTimeout)
	good(bad)

	name, nameField := spec.SessionName, field+".sessionName"
	if p.kind == snapshot.IssuedHeader {
		if spec.Header != nil {
			name, nameField = spec.Header.Name, field+".header.name"
		}
		if name != nil && good(checkSessionHeader(nameField, *name)) {
			c.Name = *name
		}
		return p, problems
	}
	var lifetime *string
	lifetimeField := field + ".cookieConfig.lifetimeType"
	if spec.CookieConfig != nil {
		lifetime = spec.CookieConfig.LifetimeType
	}
	if nested := spec.Cookie; nested != nil {
		if nested.Name != nil {
			name, nameField = nested.Name, field+".cookie.name"
		}
		if nested.LifetimeType != nil {
			lifetime, lifetimeField = nested.LifetimeType, field+".cookie.lifetimeType"
		}
		if c.Path = or(nested.Path, "/"); !good(checkCookiePath(field+".cookie.path", c.Path)) {
			c.Path = "/"
		}
	}
	if name != nil && good(checkToken(nameField, *name)) {
		c.Name = *name
	}
	switch kind := or(lifetime, "Session"); {
	case kind == "Permanent" && c.Lifetime > 0:
		c.MaxAge = max(c.Lifetime, time.Second)
	case kind == "Permanent":
		good(invalid(lifetimeField, "a Permanent cookie needs an absoluteTimeout, so this one lasts for the browser's session", "add absoluteTimeout"))
	case kind != "Session":
		good(notOneOf(lifetimeField, kind, "Session", "Permanent"))
	}
	return p, problems
}

func checkSessionHeader(field, name string) *problem {
	if slices.Contains([]string{"host", "cookie", "set-cookie", "content-type", "content-encoding"}, strings.ToLower(name)) {
		return invalid(field, fmt.Sprintf("%s already has a meaning", name), "use a header of your own, such as X-Session")
	}
	return checkHeaderName(field, name)
}

func checkCookiePath(field, path string) *problem {
	if strings.Contains(path, ";") {
		return invalid(field, "a cookie's path cannot have a semicolon", "use a shorter path, such as /")
	}
	return checkPath(field, path)
}

// scopeOf identifies a rule by its name, or else by its matches: never by its
// place or its backends. Cookies in use are bound to the result, which must never change.
func scopeOf(route finding.Ref, name string, matches []match) string {
	parts := []string{"name " + name}
	if name == "" {
		parts = nil
		for _, m := range matches {
			parts = append(parts, m.identity())
		}
		slices.Sort(parts)
	}
	sum := sha256.Sum256([]byte(strings.Join(append(parts, route.Kind, route.Namespace, route.Name), "\n")))
	return hex.EncodeToString(sum[:8])
}

// maxSubsets is the most matches of which every subset is a former scope.
const maxSubsets = 5

// formerScopes returns those that a rule had before it got its name, or some of
// its matches. After other edits a session finds its rule by its Service alone;
// these tell it the right one when several rules to one Service are edited at once.
func (u *rule) formerScopes() (scopes []string) {
	add := func(matches []match) {
		if scope := scopeOf(u.route.ref, "", matches); scope != u.scope {
			scopes = append(scopes, scope)
		}
	}
	n := len(u.matches)
	if n > maxSubsets {
		for i := range n {
			add(slices.Concat(u.matches[:i], u.matches[i+1:]))
			add(u.matches[:i+1])
		}
		return scopes
	}
	for set := 1; set < 1<<n; set++ {
		var some []match
		for i, m := range u.matches {
			if set>>i&1 == 1 {
				some = append(some, m)
			}
		}
		add(some)
	}
	return scopes
}

// persist gives each backend its affinity: the rule's, else that of a policy on
// its Service, else the Service's own. A backend with none of these follows a
// policy on another, or every session would end up on that one.
func (u *rule) persist(spec *persistenceSpec, services []finding.Ref) {
	r := u.route
	var ofRule, ofSibling *persistence
	if spec != nil {
		var problems []*problem
		ofRule, problems = readPersistence(u.field+".sessionPersistence", spec)
		for _, p := range problems {
			r.degraded.add(r.without(p))
		}
	}
	ofService := make([]*persistence, len(services))
	for i, service := range services {
		ofService[i] = r.plan.persistenceOf(service, r)
		ofSibling = cmp.Or(ofSibling, ofService[i])
	}
	if ofRule == nil && ofSibling == nil {
		return
	}
	former := u.formerScopes()
	for i := range u.Backends {
		b := &u.Backends[i]
		p := cmp.Or(ofRule, ofService[i])
		if p == nil && len(b.Policy.Sources) == 0 {
			p = ofSibling
		}
		if p == nil || b.Status != 0 {
			continue
		}
		b.Policy.Sources = []snapshot.Source{{Kind: p.kind}}
		b.Policy.Timeout = cmp.Or(p.cookie.Idle, b.Policy.Timeout)
		ofItsService := b.Policy.Cookie
		b.Policy.Cookie, b.Policy.FormerScopes, b.Policy.DefaultSameSite = u.cookieFor(p), former, true
		dialect.SetCookieAttributes(&b.Policy, ofItsService)
		// A cookie names its pool, which does not tell two backends of one Service apart.
		// Only their order does that for two on one port.
		for j, other := range u.Backends {
			if other.Pool == b.Pool && (other.Port != b.Port || j < i) {
				b.Policy.Cookie.Scope, b.Policy.FormerScopes = u.scope+":"+b.Port, append(slices.Clip(former), u.scope)
			}
		}
	}
}

func (u *rule) cookieFor(p *persistence) snapshot.Cookie {
	c := p.cookie
	c.Scope = u.scope
	if p.kind == snapshot.IssuedHeader {
		return c
	}
	if c.Name == "" {
		c.Name, c.Path = "limpet-"+u.scope[:suffixLength], cmp.Or(c.Path, "/")
	}
	// Browsers drop a cookie whose attributes break the promise of its prefix.
	var hostOnly bool
	if c.Secure, hostOnly = dialect.CookiePrefix(c.Name); hostOnly {
		c.Path = "/"
	}
	c.Path = cmp.Or(c.Path, commonPath(u.matches))
	return c
}

// commonPath returns the longest cookie path that covers every match.
func commonPath(matches []match) string {
	common := strings.Split(matches[0].Path, "/")
	for _, m := range matches {
		segments, n := strings.Split(m.Path, "/"), 0
		for n < min(len(common), len(segments)) && common[n] == segments[n] && !strings.ContainsAny(common[n], ";%") {
			n++
		}
		common = common[:n]
	}
	return cmp.Or(strings.Join(common, "/"), "/")
}

// suffixLength is how much of a rule's scope makes a cookie's name its own.
const suffixLength = 10

// addCookies lists the rules that hand out cookies, oldest route first. Within a
// route the broadest comes first, since a rule added later is mostly narrower.
func (p *Plan) addCookies() {
	broadest := func(u *rule) []int {
		m := slices.MinFunc(u.matches, func(a, b match) int { return slices.Compare(a.precedence[:], b.precedence[:]) })
		return m.precedence[:]
	}
	for _, r := range p.routes {
		rules := slices.DeleteFunc(slices.Clone(r.rules), func(u *rule) bool { return !slices.ContainsFunc(u.Backends, dialect.IssuesCookie) })
		slices.SortStableFunc(rules, func(a, b *rule) int { return slices.Compare(broadest(a), broadest(b)) })
		for _, u := range rules {
			p.model.Cookies = append(p.model.Cookies, ir.CookieRule{
				Object: r.object, Owner: r.ref, Field: u.field, Backends: u.Backends,
				Degrade: func(f finding.Finding) { r.degraded.add(faultOf("UnsupportedValue", f)) },
			})
		}
	}
}
