package resolve

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// cookieRules returns the rules of every dialect that hand out a cookie, oldest first.
func cookieRules(m *ir.Model) []ir.CookieRule {
	rules := slices.Clone(m.Cookies)
	for _, r := range m.Paths() {
		if slices.ContainsFunc(r.Rule.Backends, dialect.IssuesCookie) {
			rules = append(rules, ir.CookieRule{Object: r.Ingress.Ingress, Owner: r.At.Object, Field: r.At.Path, Backends: r.Rule.Backends})
		}
	}
	slices.SortStableFunc(rules, func(x, y ir.CookieRule) int { return objects.ByAge(x.Object, y.Object) })
	return rules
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
func cookieOrigins(s *snapshot.Snapshot) map[*snapshot.Backend][]origin {
	origins := map[*snapshot.Backend][]origin{}
	for _, l := range append([]snapshot.Listener{{Site: s.Site}}, s.Listeners...) {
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
func separateCookies(m *ir.Model, s *snapshot.Snapshot) {
	type holder struct {
		rule     *ir.CookieRule
		sessions string
	}
	rules, origins, holders := cookieRules(m), cookieOrigins(s), map[cookieSlot]holder{}
	for i := range rules {
		r := &rules[i]
		for _, backends := range byCookie(r.Backends) {
			c, own := backends[0].Policy.Cookie, holder{r, sessionsOf(backends)}
			slots := slotsOf(c, origins[&r.Backends[0]])
			if c.Domain != "" {
				m.Link(r.Owner, ir.HostRef(hostOf(c)))
			}
			name := c.Name
			if at := slices.IndexFunc(slots, func(s cookieSlot) bool {
				h, taken := holders[s]
				return taken && h.sessions != own.sessions
			}); at >= 0 {
				name += "-" + own.sessions
				reportClash(m, r, holders[slots[at]].rule, c, name)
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

func hostOf(c snapshot.Cookie) string { return strings.ToLower(strings.TrimPrefix(c.Domain, ".")) }

func slotsOf(c snapshot.Cookie, origins []origin) (slots []cookieSlot) {
	for _, o := range origins {
		// A Domain that browsers refuse must not take another host's slot.
		if o.host == "" || cookie.InDomain(c.Domain, o.host) {
			o.host = cmp.Or(hostOf(c), o.host)
		}
		slots = append(slots, cookieSlot{o, c.Name, c.Path})
	}
	return slots
}

func reportClash(m *ir.Model, r, holder *ir.CookieRule, c snapshot.Cookie, renamed string) {
	other := "a route of another namespace"
	if holder.Owner.Namespace == r.Owner.Namespace {
		other = fmt.Sprintf("%s of %s", holder.Field, holder.Owner)
	}
	f := m.Warn(dialect.CodeCookieClash, dialect.At(r.Owner, r.Field),
		fmt.Sprintf("%s has the cookie %s for the same host and the path %.80q, so this route's is %s", other, c.Name, c.Path, renamed),
		"give one of the two another cookie name or path")
	if r.Degrade != nil {
		r.Degrade(*f)
	}
}
