package sticky

import (
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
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

// A Session is what a request says of its session, read by one backend's policy.
// For a key that Limpet did not issue, only Mode and Key are set.
type Session struct {
	Mode affinity.Mode
	Key  affinity.Key
	// Ticket names the pod that an issuer's session has, if any.
	Ticket affinity.Ticket

	issuer  *Issuer
	req     *request.Request
	scratch *cookie.Scratch
	jar
}

// Read fills in an empty session with what a request brings to the issuer's backend.
func (is *Issuer) Read(s *Session, req *request.Request, scratch *cookie.Scratch) {
	s.Mode, s.issuer, s.req, s.scratch = affinity.Carried, is, req, scratch
	if is.inHeader {
		value := req.Field(is.Name)
		s.hasOther = value != "" && !cookie.IsValue(value)
		s.consider(&s.jar, is.Name, value, matchName)
	} else {
		site, browser := req.Head.Header.Get("Sec-Fetch-Site")
		s.browser = browser
		if s.readOwnCookies(); s.match < matchSpare {
			s.readOtherCookies()
		}
		s.crossSite = s.from != is.Name && s.isCrossSite(is.SameSite, text.View(site))
	}
	if s.match == noMatch && is.Adopt != nil {
		s.adopt()
	}
	s.Key, s.Ticket = s.held.Key, s.held.Ticket
	if s.hasOther {
		s.followApp()
	}
	if s.Key == (affinity.Key{}) && s.omitsCredentials() {
		*s = Session{Mode: affinity.Keyless}
	}
}

// Issued reports whether an issuer has read the session.
func (s *Session) Issued() bool { return s.issuer != nil }

// Rank orders the issued sessions that one request has on several backends: the greatest is its home.
// Of two that match alike the newer counts, since the older was left behind.
func (s *Session) Rank() [3]int64 {
	rank := [3]int64{int64(s.match), s.Ticket.Placed}
	if s.ownScope || s.issuer.madeKey(s.held.Key) { // two ports of one Service find the same session
		rank[2] = 1
	}
	return rank
}

func (s *Session) spareName() string {
	if s.req.Secure || s.browser {
		return s.issuer.names.secure
	}
	return s.issuer.names.plain
}

// readOwnCookies reads the cookie and its spare, which mostly have one value.
func (s *Session) readOwnCookies() {
	is := s.issuer
	var main string
	var spares [2]string // one on the cookie's path, and one on /
	tried, n, spareName := 0, 0, s.spareName()
	for name, value := range s.req.CookiePairs {
		switch named := name == is.Name; {
		case named && len(value) != cookie.Len:
			s.hasOther = true
		case named && tried < maxValues:
			tried++
			ours := s.consider(&s.jar, is.Name, value, matchName) || cookie.IsValue(value)
			if s.hasMain, s.hasOther = s.hasMain || ours, s.hasOther || !ours; tried == 1 && s.match == matchName {
				main = value
			}
		case name == spareName && n < len(spares):
			spares[n], n = value, n+1
		}
	}
	s.hasSpare = n > 0
	for _, value := range spares[:n] {
		if value == main && tried == 1 {
			s.spareAgrees = true
			continue
		}
		m := matchSpare
		if value = s.unmark(value); s.marked {
			m = matchApp
		}
		var spare jar
		if s.consider(&spare, spareName, value, m) {
			s.take(&spare)
			s.spareAgrees = s.spareAgrees || spare.held.Key == s.held.Key && spare.held.Ticket.Pod == s.held.Ticket.Pod
		}
	}
}

// readOtherCookies finds a session by its value alone. So a session outlives a
// change of its cookie's name, which follows from its rule's matches and from clashes.
func (s *Session) readOtherCookies() {
	is, tried := s.issuer, 0
	var last string
	for name, value := range s.req.CookiePairs {
		if len(value) < cookie.Len || name == is.Name || name == s.spareName() {
			continue
		}
		if name == is.names.secure || name == is.names.plain || name == is.names.first {
			value = s.unmark(value)
		}
		if value = strings.TrimSuffix(value, appMark); value == last || !cookie.IsValue(value) {
			continue
		}
		s.consider(&s.jar, name, value, matchRule)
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
func (s *Session) consider(into *jar, name, value string, m match) bool {
	is := s.issuer
	held, scope, ok := is.seal.OpenAny(s.scratch, text.Bytes(value))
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
	lost := s.issuer.backend.Policy.OnFailure == affinity.FailOnFailure && (!own || m == matchRule) && s.issuer.pool.Member(held.Ticket.Pod) == nil
	if lost || s.hasEnded(&held) {
		return false
	}
	into.take(&jar{held: held, match: m, from: name, ownScope: own})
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
func (s *Session) hasEnded(held *cookie.Session) bool {
	is := s.issuer
	return is.Lifetime > 0 && s.age(held.Started) >= is.Lifetime ||
		is.Idle > 0 && s.age(held.Sealed) > is.Idle+is.refresh && !s.issuer.pool.Carries(held.Key)
}
