package rules

import (
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/cookie"
)

const (
	// maxValues bounds how many values a request has opened under a backend's own
	// names, and again under all others.
	maxValues = 16
	// appMark ends a spare cookie's value once the cookie's name is known to be the
	// application's, so that every replica leaves it alone.
	appMark = ".app"
)

// A match says how surely a value is a backend's session. The greater wins.
type match uint8

const (
	noMatch match = iota
	// matchPool is a value for the same pool, from a rule that has been edited or removed.
	matchPool
	// matchRule is a value of this rule under some other name: one that its cookie
	// has had, or one that was given while the cookie might have been withheld.
	matchRule
	matchSpare
	matchName
	// matchApp is a session of the application's own cookie.
	matchApp
)

// A jar is what a request's cookies hold for one backend.
type jar struct {
	// held is the session of the value that matches best, which came under the name from.
	held  cookie.Session
	match match
	from  string
	// ownScope says that the value is sealed as the backend would seal it now.
	ownScope bool

	// hasMain and hasSpare say that one of Limpet's values came under that name.
	hasMain, hasSpare bool
	// spareAgrees says that the spare names the held session and its pod.
	spareAgrees bool
	// hasOther says that some other value came under the cookie's name.
	hasOther bool
	// marked says that a spare had [appMark], and isApps that the name is the
	// application's by that or any other sign in the request.
	marked, isApps bool

	// browser says that the request has fetch metadata, which browsers send only
	// where they take Secure cookies.
	browser bool
	// crossSite says that SameSite may have kept the cookie from the request.
	crossSite bool
}

// carried returns the session that a request brings to a backend with an issuer.
func (x *Exchange) carried(b *backend) claim {
	is, c := b.issuer, claim{mode: affinity.Carried, issued: true}
	if is.inHeader {
		value, _ := x.req.Header.Get(is.Name)
		c.hasOther = len(value) > 0 && !cookie.IsValue(view(value))
		x.consider(b, &c.jar, is.Name, view(value), matchName)
	} else {
		site, browser := x.req.Header.Get("Sec-Fetch-Site")
		c.browser = browser
		if x.readOwnCookies(b, &c.jar); c.match < matchSpare {
			x.readOtherCookies(b, &c.jar)
		}
		c.crossSite = c.from != is.Name && x.isCrossSite(is.SameSite, view(site))
	}
	if c.match == noMatch && is.Adopt != nil {
		x.adopt(b, &c.jar)
	}
	c.key, c.ticket = c.held.Key, c.held.Ticket
	if c.hasOther {
		x.followApp(b, &c)
	}
	if c.key == (affinity.Key{}) && x.omitsCredentials() {
		return claim{mode: affinity.Keyless}
	}
	return c
}

// readOwnCookies reads the cookie and its spare, which mostly have one value.
func (x *Exchange) readOwnCookies(b *backend, j *jar) {
	is := b.issuer
	var main string
	var spares [2]string // one on the cookie's path, and one on /
	tried, n, spareName := 0, 0, x.spareName(is, j)
	for name, value := range x.cookiePairs {
		switch named := name == is.Name; {
		case named && len(value) != cookie.Len:
			j.hasOther = true
		case named && tried < maxValues:
			tried++
			ours := x.consider(b, j, is.Name, value, matchName) || cookie.IsValue(value)
			if j.hasMain, j.hasOther = j.hasMain || ours, j.hasOther || !ours; tried == 1 && j.match == matchName {
				main = value
			}
		case name == spareName && n < len(spares):
			spares[n], n = value, n+1
		}
	}
	j.hasSpare = n > 0
	for _, value := range spares[:n] {
		if value == main && tried == 1 {
			j.spareAgrees = true
			continue
		}
		m := matchSpare
		if value = j.unmark(value); j.marked {
			m = matchApp
		}
		var spare jar
		if x.consider(b, &spare, spareName, value, m) {
			j.take(&spare)
			j.spareAgrees = j.spareAgrees || spare.held.Key == j.held.Key && spare.held.Ticket.Pod == j.held.Ticket.Pod
		}
	}
}

// readOtherCookies finds a session by its value alone. So a session outlives a
// change of its cookie's name, which follows from its rule's matches and from clashes.
func (x *Exchange) readOtherCookies(b *backend, j *jar) {
	is, tried := b.issuer, 0
	var last string
	for name, value := range x.cookiePairs {
		if len(value) < cookie.Len || name == is.Name || name == x.spareName(is, j) {
			continue
		}
		if name == is.names.secure || name == is.names.plain || name == is.names.first {
			value = j.unmark(value)
		}
		if value = strings.TrimSuffix(value, appMark); value == last || !cookie.IsValue(value) {
			continue
		}
		x.consider(b, j, name, value, matchRule)
		if last, tried = value, tried+1; tried == maxValues {
			return
		}
	}
}

func (j *jar) unmark(value string) string {
	value, marked := strings.CutSuffix(value, appMark)
	j.marked, j.isApps = j.marked || marked, j.isApps || marked
	return value
}

// consider offers the jar a value, and reports whether it is a live session that the backend may take.
func (x *Exchange) consider(b *backend, j *jar, name, value string, m match) bool {
	is := b.issuer
	s, scope, ok := is.seal.OpenAny(&x.scratch, bytesOf(value))
	if !ok {
		return false
	}
	own := scope == is.seal.Scope()
	if !own {
		switch issuing, known := is.scopes[scope]; {
		case slices.Contains(is.former, scope) && (!issuing || is.Scope == ""):
		case known:
			return false // it is another rule's, or another port's
		default:
			m = matchPool
		}
	}
	// Limpet cannot clear a cookie that it no longer writes, which would bring a 503 for ever.
	lost := b.Policy.OnFailure == affinity.FailOnFailure && (!own || m == matchRule) && b.pool.Member(s.Ticket.Pod) == nil
	if lost || x.hasEnded(b, &s) {
		return false
	}
	j.take(&jar{held: s, match: m, from: name, ownScope: own})
	return true
}

// take keeps the better of two values. A client has one cookie for each name, path
// and domain, and not all are replaced when a session moves, so of one session the
// newest value counts. Of equal matches under one name the first does, which has the longest path.
func (j *jar) take(other *jar) {
	a, b := &j.held, &other.held
	same, best := a.Key == b.Key, max(j.match, other.match)
	var better bool
	switch {
	case j.match == noMatch:
		better = true
	case same && a.Ticket.Placed != b.Ticket.Placed:
		better = b.Ticket.Placed > a.Ticket.Placed
	case same:
		better = b.Sealed > a.Sealed || b.Sealed == a.Sealed && other.ownScope && !j.ownScope
	case j.match != other.match:
		better = other.match > j.match
	default:
		better = best < matchSpare && b.Sealed > a.Sealed
	}
	if j.match = best; better {
		j.held, j.from, j.ownScope = *b, other.from, other.ownScope
	}
}

// hasEnded errs towards life: a value may be up to one refresh older than its last use.
func (x *Exchange) hasEnded(b *backend, s *cookie.Session) bool {
	is := b.issuer
	return is.Lifetime > 0 && x.age(s.Started) >= is.Lifetime ||
		is.Idle > 0 && x.age(s.Sealed) > is.Idle+is.refresh && !b.pool.Carries(s.Key)
}
