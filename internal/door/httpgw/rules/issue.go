package rules

import (
	"net/http"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/session/cookie"
)

func (x *Exchange) age(unixMilli int64) time.Duration {
	return time.Duration(x.start.UnixMilli()-unixMilli) * time.Millisecond
}

// issue gives the client a new value if its own is missing, wrong or getting old.
// It never writes over the application's cookie, nor over one that may be withheld.
func (x *Exchange) issue(status int, h *message.Header) {
	is, c := x.backend.issuer, &x.session
	appSets := x.learnFromApp(*h)
	due := x.choice.Member.ID() != c.held.Ticket.Pod || c.held.Retired || !c.ownScope || is.refresh > 0 && x.age(c.held.Sealed) >= is.refresh
	if is.inHeader {
		if !due || appSets || c.isApps {
			return
		}
		setField(h, is.Name, x.seal(time.Now()))
	} else if !x.setCookies(h, due, appSets) {
		return
	}
	if status != http.StatusSwitchingProtocols {
		x.keepFromSharedCaches(h)
	}
}

// setCookies writes the cookie, a spare, both or neither, and reports whether it wrote any.
func (x *Exchange) setCookies(h *message.Header, due, appSets bool) bool {
	is, c := x.backend.issuer, &x.session
	// The spare is set from the start if some requests will have no other: a login's
	// callback, or one outside the cookie's path.
	wantsSpare := is.anySite && c.browser || is.names.wide
	switch {
	case appSets:
		due = due || !c.marked
	case c.hasSpare:
		due = due || !c.spareAgrees || c.isApps && !c.marked
	case c.mode == affinity.Pinned && x.choice.Reason == affinity.ReasonPinned && !x.navigates():
		return false // the client keeps the application's cookie alone
	case wantsSpare:
		due = due || x.navigates()
	}
	if !due && c.from == is.Name {
		return false
	}

	isApps, inDomain := appSets || c.isApps, cookie.InDomain(is.Domain, x.host)
	// Behind a proxy that changes Host, a Domain that looks wrong may be right.
	main := !isApps && (inDomain || !c.hasSpare) && !x.mayBeWithheld(is, &c.jar) && !x.podsSet(is)
	spare, ofSpare := x.spareName(is, &c.jar), x.spareAttributes()
	if c.crossSite && !ofSpare.anySite && !c.hasSpare && !appSets {
		spare = is.names.first
	}
	if !due && !main && c.from == spare {
		return false
	}
	now := time.Now()
	value := view(x.seal(now))
	if main {
		x.setCookie(h, is.Name, value, now, attributes{domain: is.Domain, path: is.Path})
	}
	if !main || !inDomain || wantsSpare || c.hasSpare {
		if isApps {
			value = view(x.join(value, appMark))
		}
		x.setCookie(h, spare, value, now, ofSpare)
	}
	return true
}

// seal returns a value for the exchange's session on its pod.
func (x *Exchange) seal(now time.Time) []byte {
	is, s := x.backend.issuer, &x.session.held
	if x.session.mode == affinity.Carried {
		s.Key, s.Ticket = x.session.key, x.choice.Ticket
	} else if pod := x.choice.Member.ID(); pod != s.Ticket.Pod { // the application's value has chosen
		s.Ticket = affinity.Ticket{Pod: pod, Placed: max(now.UnixMicro(), s.Ticket.Placed+1)}
	}
	if s.Key == (affinity.Key{}) {
		s.Key = is.newKey()
	}
	if s.Sealed = now.UnixMilli(); s.Started == 0 {
		s.Started = s.Sealed
	}
	start := len(x.buf)
	x.buf = is.seal.Append(x.buf, &x.scratch, *s)
	return x.since(start)
}

// attributes are those in which a spare may differ from its cookie.
type attributes struct {
	domain, path string
	anySite      bool
}

func (x *Exchange) spareAttributes() attributes {
	is := x.backend.issuer
	a := attributes{path: is.Path, anySite: is.anySite && (x.secure || x.session.browser)}
	if is.names.wide || !inPath(is.Path, x.raw) {
		a.path = "/"
	}
	if cookie.InDomain(is.Domain, x.host) {
		a.domain = is.Domain
	}
	return a
}

// setCookie clears the cookie if the value is empty.
func (x *Exchange) setCookie(h *message.Header, name, value string, now time.Time, a attributes) {
	start := len(x.buf)
	if x.join(name, "=", value); value == "" {
		x.join("; Max-Age=0")
	} else {
		x.appendExpiry(now, time.Duration(x.session.held.Sealed-x.session.held.Started)*time.Millisecond)
	}
	x.appendAttributes(a)
	h.Add(bytesOf("Set-Cookie"), x.since(start))
}

// withdraw makes the client drop Limpet's cookies for a session that has been lost.
func (x *Exchange) withdraw(h *message.Header) {
	is, c := x.backend.issuer, &x.session
	if !c.issued || is.inHeader {
		return
	}
	if c.hasMain {
		x.setCookie(h, is.Name, "", x.start, attributes{domain: is.Domain, path: is.Path})
	}
	if c.hasSpare {
		a := x.spareAttributes()
		if x.setCookie(h, x.spareName(is, &c.jar), "", x.start, a); a.path != "/" {
			a.path = "/"
			x.setCookie(h, x.spareName(is, &c.jar), "", x.start, a)
		}
	}
}

func (x *Exchange) appendExpiry(now time.Time, age time.Duration) {
	is := x.backend.issuer
	capped := func(d time.Duration) time.Duration {
		if is.Lifetime > 0 {
			d = min(d, is.Lifetime-age)
		}
		return (d + time.Second - 1).Truncate(time.Second)
	}
	if is.Expires > 0 {
		x.buf = now.Add(capped(is.Expires)).UTC().AppendFormat(append(x.buf, "; Expires="...), http.TimeFormat)
	}
	if is.MaxAge > 0 {
		x.join("; Max-Age=")
		x.number(int64(capped(is.MaxAge) / time.Second))
	}
}

func (x *Exchange) appendAttributes(a attributes) {
	is := x.backend.issuer
	if a.domain != "" {
		x.join("; Domain=", a.domain)
	}
	if a.path != "" {
		x.join("; Path=", a.path)
	}
	if is.Secure || is.SecureOnTLS && x.secure || a.anySite {
		x.join("; Secure")
	}
	if is.HTTPOnly {
		x.join("; HttpOnly")
	}
	if a.anySite {
		x.join("; SameSite=None")
	} else if is.SameSite != "" && (!is.ConditionalSameSite || is.SameSite != "None" || !x.mistakesSameSiteNone()) {
		x.join("; SameSite=", is.SameSite)
	}
	if is.Partitioned {
		x.join("; Partitioned")
	}
}

// keepFromSharedCaches stops a cache from giving one session to all its clients.
// The browser's own cache keeps the directives that the pod gave.
func (x *Exchange) keepFromSharedCaches(h *message.Header) {
	start := len(x.buf)
	x.join("private")
	for _, f := range *h {
		if !f.Is("Cache-Control") {
			continue
		}
		for rest := view(f.Value); rest != ""; {
			var directive string
			directive, rest = cutDirective(rest)
			name, _ := cut(directive, '=')
			if name != "" && !strings.EqualFold(name, "public") && !strings.EqualFold(name, "private") && !strings.EqualFold(name, "s-maxage") {
				x.join(", ", directive)
			}
		}
	}
	// Caches that know these fields let them overrule Cache-Control.
	for _, name := range [...]string{"CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Surrogate-Control", "X-Accel-Expires"} {
		h.Del(name)
	}
	setField(h, "Cache-Control", x.since(start))
}

// cutDirective takes the first element off a list, where quotes may hold commas.
func cutDirective(list string) (directive, rest string) {
	quoted := false
	for i := range len(list) {
		if list[i] == '"' {
			quoted = !quoted
		} else if list[i] == ',' && !quoted {
			return trim(list[:i]), list[i+1:]
		}
	}
	return trim(list), ""
}
