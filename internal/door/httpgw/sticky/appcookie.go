package sticky

import (
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/session/cookie"
)

// The cookie that a manifest names may be the application's own, since
// ingress-nginx hashes whatever value it finds there. Only traffic shows that.
// Limpet then pins the application's values, and keeps its own in the spare
// cookie, which holds the session on replicas that share no pins.

// followApp reads the values under the issuer's name that are not Limpet's.
func (s *Session) followApp() {
	is := s.issuer
	var first affinity.Key
	pinned := func(value string) bool {
		if len(value) > request.MaxKey || cookie.IsValue(value) || isNginxValue(value) {
			return false
		}
		key := is.pool.KeyOf(text.Bytes(value), true)
		if first == (affinity.Key{}) {
			first = key
		}
		pin, ok := s.issuer.pool.Lookup(key)
		if ok {
			s.Mode, s.Key, s.Ticket = affinity.Pinned, key, affinity.Ticket{Pod: affinity.IDOf(pin.Pod), Placed: -pin.Placed.UnixMicro()}
			s.match, s.isApps = matchApp, true
		}
		return ok
	}
	if is.inHeader {
		pinned(s.req.Field(is.Name))
		return
	}
	tried := 0
	for value := range s.req.Cookies(is.Name) {
		if tried++; tried > maxValues || pinned(value) {
			break
		}
	}
	if s.Mode == affinity.Pinned || first == (affinity.Key{}) {
		return
	}
	// Under a name that only balancers use, an unknown value is a broken one.
	if s.isApps = s.isApps || !cookie.IsBalancerName(is.Name) || is.podsSet(); s.isApps && s.match == noMatch {
		s.Mode, s.Key = affinity.Pinned, first
	}
}

// podsSet reports whether the issuer's name is one that its pods are known to set.
func (is *Issuer) podsSet() bool {
	if is.wellKnown {
		return true
	}
	_, seen := is.site.AppCookies.Load(is.id)
	return seen
}

// learnFromApp reports whether the response sets the issuer's cookie or header
// itself, and notes the values to be pinned.
func (s *Session) learnFromApp(h message.Header, learn func(value, line string)) (sets bool) {
	is := s.issuer
	for i := range h {
		if f := &h[i]; is.inHeader && f.Is(is.Name) && len(f.Value) > 0 && !cookie.IsValue(text.View(f.Value)) {
			sets = true
			learn(text.View(f.Value), "")
		} else if !is.inHeader && f.Is("Set-Cookie") {
			pair, _ := text.Cut(text.View(f.Value), ';')
			if name, value := request.CutCookie(pair); name == is.Name {
				sets = true
				learn(value, text.View(f.Value))
			}
		}
	}
	if sets && !is.podsSet() {
		is.site.AppCookies.Store(is.id, struct{}{})
	}
	return sets
}

// HideOwnValue takes Limpet's value out of a request that has the application's
// under the same name, from another path or domain: the pod might read the wrong one.
func (s *Session) HideOwnValue() {
	if !s.isApps || !s.hasOther || !s.hasMain {
		return
	}
	h := s.req.Head.Header
	for i := range h {
		if !h[i].Is("Cookie") {
			continue
		}
		start := len(s.req.Buf)
		for pair := range strings.SplitSeq(text.View(h[i].Value), ";") {
			if name, value := request.CutCookie(pair); name == s.issuer.Name && cookie.IsValue(value) {
				continue
			}
			if len(s.req.Buf) > start {
				s.req.Join("; ")
			}
			s.req.Join(text.Trim(pair))
		}
		h[i].Value = s.req.Since(start)
	}
	s.req.Head.Header.DelFunc(func(f *message.Field) bool { return f.Is("Cookie") && len(f.Value) == 0 })
}
