package rules

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/cookie"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/snapshot"
)

// maxValues bounds how many values of one name a request has opened.
const maxValues = 8

// An issuer hands out Limpet's cookie, or the same value in a header.
type issuer struct {
	*snapshot.Cookie
	seal     *cookie.Seal
	inHeader bool
	// refresh is the age at which a value in use is replaced, or zero for never.
	refresh time.Duration
	// nginxPods is an index of the pool, made when a cookie is to be adopted.
	nginxPods atomic.Pointer[nginxIndex]
}

func newIssuer(policy *snapshot.Policy, seal *cookie.Seal) *issuer {
	is := &issuer{Cookie: &policy.Cookie, seal: seal, inHeader: !policy.Has(snapshot.IssuedCookie)}
	for _, term := range []time.Duration{is.MaxAge, is.Expires, is.Idle} {
		slides := term > 0 && (is.Lifetime == 0 || term < is.Lifetime)
		if step := min(term/10, time.Hour); slides && (is.refresh == 0 || step < is.refresh) {
			is.refresh = step
		}
	}
	return is
}

// carried returns the session of the request's first valid value. A client keeps
// one cookie per path and domain, and only one of them is replaced when a session
// moves, so a newer value of the same session outranks it.
func (x *Exchange) carried(b *backend) claim {
	c, tried := claim{mode: affinity.Carried}, 0
	consider := func(value string) {
		if len(value) != cookie.Len || tried == maxValues {
			return
		}
		tried++
		s, ok := b.issuer.seal.Open(&x.scratch, bytesOf(value))
		if !ok || x.hasEnded(b, &s) {
			return
		}
		newer := s.Ticket.Placed > c.ticket.Placed || s.Ticket.Placed == c.ticket.Placed && s.Sealed > c.sealed
		if c.ticket.Pod == 0 || s.Key == c.key && newer {
			c.key, c.ticket, c.started, c.sealed, c.reissue = s.Key, s.Ticket, s.Started, s.Sealed, s.Retired
		}
	}
	if b.issuer.inHeader {
		value, _ := x.req.Header.Get(b.issuer.Name)
		consider(view(value))
		return c
	}
	for value := range x.cookies(b.issuer.Name) {
		consider(value)
	}
	if c.ticket.Pod == 0 && b.issuer.Adopt != nil {
		return x.adopt(b)
	}
	return c
}

func (x *Exchange) age(unixMilli int64) time.Duration {
	return time.Duration(x.start.UnixMilli()-unixMilli) * time.Millisecond
}

// hasEnded errs towards life: a value may be up to one refresh older than its last use.
func (x *Exchange) hasEnded(b *backend, s *cookie.Session) bool {
	is := b.issuer
	return is.Lifetime > 0 && x.age(s.Started) >= is.Lifetime ||
		is.Idle > 0 && x.age(s.Sealed) > is.Idle+is.refresh && !b.pool.Carries(s.Key)
}

// issue gives the client a new value if its own is missing, wrong or getting old.
func (x *Exchange) issue(status int, h *message.Header) {
	is, c := x.backend.issuer, &x.session
	if x.choice.Ticket.Pod == c.ticket.Pod && !c.reissue && (is.refresh == 0 || x.age(c.sealed) < is.refresh) {
		return
	}
	now := time.Now()
	s := cookie.Session{Key: c.key, Ticket: x.choice.Ticket, Started: c.started, Sealed: now.UnixMilli()}
	if s.Started == 0 {
		s.Started = s.Sealed
	}
	start := len(x.buf)
	if is.inHeader {
		x.buf = is.seal.Append(x.buf, &x.scratch, s)
		setField(h, is.Name, x.since(start))
	} else {
		x.buf = is.seal.Append(append(append(x.buf, is.Name...), '='), &x.scratch, s)
		x.appendExpiry(now, time.Duration(s.Sealed-s.Started)*time.Millisecond)
		x.appendAttributes()
		h.Add(bytesOf("Set-Cookie"), x.since(start))
	}
	if status != http.StatusSwitchingProtocols {
		x.keepFromSharedCaches(h)
	}
}

// withdraw makes the client drop a cookie whose session has been lost.
func (x *Exchange) withdraw(h *message.Header) {
	if x.session.mode != affinity.Carried || x.backend.issuer.inHeader {
		return
	}
	start := len(x.buf)
	x.join(x.backend.issuer.Name, "=; Max-Age=0")
	x.appendAttributes()
	h.Add(bytesOf("Set-Cookie"), x.since(start))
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

func (x *Exchange) appendAttributes() {
	is := x.backend.issuer
	if is.Domain != "" {
		x.join("; Domain=", is.Domain)
	}
	if is.Path != "" {
		x.join("; Path=", is.Path)
	}
	if is.Secure || is.SecureOnTLS && x.secure {
		x.join("; Secure")
	}
	if is.HTTPOnly {
		x.join("; HttpOnly")
	}
	if is.SameSite != "" && (!is.ConditionalSameSite || is.SameSite != "None" || !x.mistakesSameSiteNone()) {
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
