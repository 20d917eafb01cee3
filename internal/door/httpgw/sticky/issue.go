package sticky

import (
	"net/http"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/session/cookie"
)

func (s *Session) age(unixMilli int64) time.Duration {
	return time.Duration(s.req.Start.UnixMilli()-unixMilli) * time.Millisecond
}

// Issue gives the client a new value if its own is missing, wrong or getting old.
// It never writes over the application's cookie, nor over one that may be withheld.
// It calls learn with each value that the application sets under the issuer's name, and any Set-Cookie line of it.
func (s *Session) Issue(status int, h *message.Header, choice *affinity.Choice, learn func(value, line string)) {
	is := s.issuer
	appSets := s.learnFromApp(*h, learn)
	due := choice.Member.ID() != s.held.Ticket.Pod || s.held.Retired || !s.ownScope || is.refresh > 0 && s.age(s.held.Sealed) >= is.refresh
	if is.inHeader {
		if !due || appSets || s.isApps {
			return
		}
		h.Set(is.Name, s.seal(choice, time.Now()))
	} else if !s.setCookies(h, choice, due, appSets) {
		return
	}
	if status != http.StatusSwitchingProtocols {
		KeepFromSharedCaches(h, &s.req.Buffer)
	}
}

// setCookies writes the cookie, a spare, both or neither, and reports whether it wrote any.
func (s *Session) setCookies(h *message.Header, choice *affinity.Choice, due, appSets bool) bool {
	is := s.issuer
	// The spare is set from the start if some requests will have no other: a login's
	// callback, or one outside the cookie's path.
	wantsSpare := is.anySite && s.browser || is.names.wide
	switch {
	case appSets:
		due = due || !s.marked
	case s.hasSpare:
		due = due || !s.spareAgrees || s.isApps && !s.marked
	case s.Mode == affinity.Pinned && choice.Reason == affinity.ReasonPinned && !s.navigates():
		return false // the client keeps the application's cookie alone
	case wantsSpare:
		due = due || s.navigates()
	}
	if !due && s.from == is.Name {
		return false
	}

	isApps, inDomain := appSets || s.isApps, cookie.InDomain(is.Domain, s.req.Host)
	// Behind a proxy that changes Host, a Domain that looks wrong may be right.
	main := !isApps && (inDomain || !s.hasSpare) && !s.mayBeWithheld() && !is.podsSet()
	spare, ofSpare := s.spareName(), s.spareAttributes()
	if s.crossSite && !ofSpare.anySite && !s.hasSpare && !appSets {
		spare = is.names.first
	}
	if !due && !main && s.from == spare {
		return false
	}
	now := time.Now()
	value := text.View(s.seal(choice, now))
	if main {
		s.setCookie(h, is.Name, value, now, attributes{domain: is.Domain, path: is.Path})
	}
	if !main || !inDomain || wantsSpare || s.hasSpare {
		if isApps {
			value = text.View(s.req.Join(value, appMark))
		}
		s.setCookie(h, spare, value, now, ofSpare)
	}
	return true
}

// seal returns a value for the exchange's session on its pod.
func (s *Session) seal(choice *affinity.Choice, now time.Time) []byte {
	is, held := s.issuer, &s.held
	if s.Mode == affinity.Carried {
		held.Key, held.Ticket = s.Key, choice.Ticket
	} else if pod := choice.Member.ID(); pod != held.Ticket.Pod { // the application's value has chosen
		held.Ticket = affinity.Ticket{Pod: pod, Placed: max(now.UnixMicro(), held.Ticket.Placed+1)}
	}
	if held.Key == (affinity.Key{}) {
		held.Key = is.NewKey()
	}
	if held.Sealed = now.UnixMilli(); held.Started == 0 {
		held.Started = held.Sealed
	}
	start := len(s.req.Buf)
	s.req.Buf = is.seal.Append(s.req.Buf, s.scratch, *held)
	return s.req.Since(start)
}

// attributes are those in which a spare may differ from its cookie.
type attributes struct {
	domain, path string
	anySite      bool
}

func (s *Session) spareAttributes() attributes {
	is := s.issuer
	a := attributes{path: is.Path, anySite: is.anySite && (s.req.Secure || s.browser)}
	if is.names.wide || !inPath(is.Path, s.req.Raw) {
		a.path = "/"
	}
	if cookie.InDomain(is.Domain, s.req.Host) {
		a.domain = is.Domain
	}
	return a
}

// setCookie clears the cookie if the value is empty.
func (s *Session) setCookie(h *message.Header, name, value string, now time.Time, a attributes) {
	start := len(s.req.Buf)
	if s.req.Join(name, "=", value); value == "" {
		s.req.Join("; Max-Age=0")
	} else {
		s.appendExpiry(now, time.Duration(s.held.Sealed-s.held.Started)*time.Millisecond)
	}
	s.appendAttributes(a)
	h.Add(text.Bytes("Set-Cookie"), s.req.Since(start))
}

// Withdraw makes the client drop Limpet's cookies for a session that has been lost.
func (s *Session) Withdraw(h *message.Header) {
	is := s.issuer
	if is == nil || is.inHeader {
		return
	}
	if s.hasMain {
		s.setCookie(h, is.Name, "", s.req.Start, attributes{domain: is.Domain, path: is.Path})
	}
	if s.hasSpare {
		a := s.spareAttributes()
		if s.setCookie(h, s.spareName(), "", s.req.Start, a); a.path != "/" {
			a.path = "/"
			s.setCookie(h, s.spareName(), "", s.req.Start, a)
		}
	}
}

func (s *Session) appendExpiry(now time.Time, age time.Duration) {
	is := s.issuer
	capped := func(d time.Duration) time.Duration {
		if is.Lifetime > 0 {
			d = min(d, is.Lifetime-age)
		}
		return (d + time.Second - 1).Truncate(time.Second)
	}
	if is.Expires > 0 {
		s.req.Buf = now.Add(capped(is.Expires)).UTC().AppendFormat(append(s.req.Buf, "; Expires="...), http.TimeFormat)
	}
	if is.MaxAge > 0 {
		s.req.Join("; Max-Age=")
		s.req.Number(int64(capped(is.MaxAge) / time.Second))
	}
}

func (s *Session) appendAttributes(a attributes) {
	is := s.issuer
	if a.domain != "" {
		s.req.Join("; Domain=", a.domain)
	}
	if a.path != "" {
		s.req.Join("; Path=", a.path)
	}
	if is.Secure || is.SecureOnTLS && s.req.Secure || a.anySite {
		s.req.Join("; Secure")
	}
	if is.HTTPOnly {
		s.req.Join("; HttpOnly")
	}
	if a.anySite {
		s.req.Join("; SameSite=None")
	} else if is.SameSite != "" && (!is.ConditionalSameSite || is.SameSite != "None" || !s.mistakesSameSiteNone()) {
		s.req.Join("; SameSite=", is.SameSite)
	}
	if is.Partitioned {
		s.req.Join("; Partitioned")
	}
}
