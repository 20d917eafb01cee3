package compile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// settleCookies gives the cookies of the finished site their last attributes and names.
func (b *builder) settleCookies(routes []*route, gateways *gatewayapi.Plan) {
	before, rules := len(b.findings), gateways.CookieRules()
	b.routeCookieAttributes(rules)
	for _, r := range routes {
		if slices.ContainsFunc(r.rule.Backends, dialect.IssuesCookie) {
			rules = append(rules, dialect.CookieRule{Object: r.ingress.Ingress, Owner: r.at.object, Field: r.at.path, Backends: r.rule.Backends})
		}
	}
	slices.SortStableFunc(rules, func(x, y dialect.CookieRule) int { return objects.ByAge(x.Object, y.Object) })
	if b.separateCookies(rules); len(b.findings) > before {
		b.result.Gateway = gateways.Statuses()
	}
}

// routeCookieAttributes applies Limpet's cookie annotation on HTTPRoutes and GRPCRoutes.
func (b *builder) routeCookieAttributes(rules []dialect.CookieRule) {
	var attributes snapshot.Cookie
	var valid bool
	for i, r := range rules {
		if i == 0 || r.Owner != rules[i-1].Owner {
			n, before := notes{r.Owner, r.Object.GetAnnotations()}, len(b.findings)
			if attributes, valid = annotation(&b.reporter, n, AnnotationCookie, parseCookie); valid {
				b.secureIfNeeded(&attributes, n.field(AnnotationCookie))
			}
			if valid && (attributes.Name != "" || attributes.Path != "/" || attributes.MaxAge != 0) {
				b.warn(CodeUnusedAnnotation, n.field(AnnotationCookie), "on a route, this sets no name, Path or Max-Age", "set those in sessionPersistence")
			}
			for _, f := range b.findings[before:] {
				r.Degrade(f)
			}
		}
		for j := 0; valid && j < len(r.Backends); j++ {
			dialect.SetCookieAttributes(&r.Backends[j].Policy, attributes)
		}
	}
}

// An origin is a host as browsers keep its cookies, which know no scheme or port.
type origin struct {
	addr netip.Addr // of a Gateway that has its own
	host string
}

// A cookieSlot is where a browser has room for one cookie.
type cookieSlot struct {
	origin
	name, path string
}

// cookieOrigins returns where each rule with a cookie is served, by its first backend.
func (b *builder) cookieOrigins() map[*snapshot.Backend][]origin {
	origins := map[*snapshot.Backend][]origin{}
	for _, l := range append([]snapshot.Listener{{Site: b.snapshot.Site}}, b.snapshot.Listeners...) {
		for _, host := range l.Site.Hosts {
			for _, r := range host.Rules {
				if slices.ContainsFunc(r.Backends, dialect.IssuesCookie) {
					origins[&r.Backends[0]] = append(origins[&r.Backends[0]], origin{l.Addr.Addr(), host.Name})
				}
			}
		}
	}
	return origins
}

// separateCookies renames a cookie that an earlier rule has for other sessions:
// each would overwrite the other's, and neither session would hold. Doors find a
// session under any name, so the renaming ends none.
func (b *builder) separateCookies(rules []dialect.CookieRule) {
	type holder struct {
		rule     *dialect.CookieRule
		sessions string
	}
	origins, holders := b.cookieOrigins(), map[cookieSlot]holder{}
	for i := range rules {
		r := &rules[i]
		for _, backends := range byCookie(r.Backends) {
			c, own := backends[0].Policy.Cookie, holder{r, sessionsOf(backends)}
			slots := slotsOf(c, origins[&r.Backends[0]])
			name := c.Name
			if at := slices.IndexFunc(slots, func(s cookieSlot) bool {
				h, taken := holders[s]
				return taken && h.sessions != own.sessions
			}); at >= 0 {
				name += "-" + own.sessions
				b.reportClash(r, holders[slots[at]].rule, c, name)
			}
			for _, backend := range backends {
				backend.Policy.Cookie.Name = name
			}
			for _, s := range slots {
				s.name = name
				if _, taken := holders[s]; !taken {
					holders[s] = own
				}
			}
		}
	}
}

// byCookie groups the backends of a rule that write the same cookie.
func byCookie(backends []snapshot.Backend) (groups [][]*snapshot.Backend) {
	for i := range backends {
		b := &backends[i]
		if !dialect.IssuesCookie(*b) {
			continue
		}
		at := slices.IndexFunc(groups, func(g []*snapshot.Backend) bool {
			return g[0].Policy.Cookie.Name == b.Policy.Cookie.Name && g[0].Policy.Cookie.Path == b.Policy.Cookie.Path
		})
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], b)
	}
	return groups
}

// sessionsOf returns ten hex digits that are the same for rules that can read
// each other's cookie: those with one scope, or without any and with the same pools.
func sessionsOf(backends []*snapshot.Backend) string {
	const length = 10
	var pools []string
	for _, b := range backends {
		if scope := b.Policy.Cookie.Scope; scope != "" {
			return scope[:length]
		}
		pool := b.Pool
		if slices.ContainsFunc(backends, func(o *snapshot.Backend) bool { return o.Pool == b.Pool && o.Port != b.Port }) {
			pool += ":" + b.Port // such cookies are bound to their port
		}
		pools = append(pools, pool)
	}
	slices.Sort(pools)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(pools), " ")))
	return hex.EncodeToString(sum[:])[:length]
}

func slotsOf(c snapshot.Cookie, origins []origin) (slots []cookieSlot) {
	for _, o := range origins {
		// A Domain that browsers refuse must not take another host's slot.
		if o.host == "" || cookie.InDomain(c.Domain, o.host) {
			o.host = cmp.Or(strings.ToLower(strings.TrimPrefix(c.Domain, ".")), o.host)
		}
		slots = append(slots, cookieSlot{o, c.Name, c.Path})
	}
	return slots
}

func (b *builder) reportClash(r, holder *dialect.CookieRule, c snapshot.Cookie, renamed string) {
	other := "a route of another namespace"
	if holder.Owner.Namespace == r.Owner.Namespace {
		other = fmt.Sprintf("%s of %s", holder.Field, holder.Owner)
	}
	f := finding.Finding{
		Code: CodeCookieClash, Severity: finding.Warning, Place: b.set.Place(r.Owner, r.Field),
		Cause: fmt.Sprintf("%s has the cookie %s for the same host and the path %.80q, so this route's is %s", other, c.Name, c.Path, renamed),
		Fix:   "give one of the two another cookie name or path",
	}
	if b.findings = append(b.findings, f); r.Degrade != nil {
		r.Degrade(f)
	}
}
