package rules

import (
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// The cookie that a manifest names may be the application's own, since
// ingress-nginx hashes whatever value it finds there. Only traffic shows that.
// Limpet then pins the application's values, and keeps its own in the spare
// cookie, which holds the session on replicas that share no pins.

// followApp reads the values under the issuer's name that are not Limpet's.
func (x *Exchange) followApp(b *backend, c *claim) {
	is := b.issuer
	var first affinity.Key
	pinned := func(value string) bool {
		if len(value) > MaxKey || cookie.IsValue(value) || isNginxValue(value) {
			return false
		}
		key := affinity.LearnedKey(bytesOf(value))
		if first == (affinity.Key{}) {
			first = key
		}
		pin, ok := b.pool.Lookup(key)
		if ok {
			c.mode, c.key, c.ticket = affinity.Pinned, key, affinity.Ticket{Pod: affinity.IDOf(pin.Pod), Placed: -pin.Placed.UnixMicro()}
			c.match, c.isApps = matchApp, true
		}
		return ok
	}
	if is.inHeader {
		pinned(x.field(is.Name))
		return
	}
	tried := 0
	for value := range x.cookies(is.Name) {
		if tried++; tried > maxValues || pinned(value) {
			break
		}
	}
	if c.mode == affinity.Pinned || first == (affinity.Key{}) {
		return
	}
	// Under a name that only balancers use, an unknown value is a broken one.
	if c.isApps = c.isApps || !cookie.IsBalancerName(is.Name) || x.podsSet(is); c.isApps && c.match == noMatch {
		c.mode, c.key = affinity.Pinned, first
	}
}

// podsSet reports whether the issuer's name is one that its pods are known to set.
func (x *Exchange) podsSet(is *issuer) bool {
	if is.wellKnown {
		return true
	}
	_, seen := x.router.rules.appCookies.Load(is.id)
	return seen
}

// learnFromApp reports whether the response sets the issuer's cookie or header
// itself, and notes the values to be pinned.
func (x *Exchange) learnFromApp(h message.Header) (sets bool) {
	is := x.backend.issuer
	for i := range h {
		if f := &h[i]; is.inHeader && f.Is(is.Name) && len(f.Value) > 0 && !cookie.IsValue(view(f.Value)) {
			sets = true
			x.learn(snapshot.LearnHeader, view(f.Value), *f)
		} else if !is.inHeader && f.Is("Set-Cookie") {
			pair, _ := cut(view(f.Value), ';')
			if name, value := cutCookie(pair); name == is.Name {
				sets = true
				x.learn(snapshot.LearnCookie, value, *f)
			}
		}
	}
	if sets && !x.podsSet(is) {
		x.router.rules.appCookies.Store(is.id, struct{}{})
	}
	return sets
}

// hideOwnValue takes Limpet's value out of a request that has the application's
// under the same name, from another path or domain: the pod might read the wrong one.
func (x *Exchange) hideOwnValue(cookieName string) {
	h := x.req.Header
	for i := range h {
		if !h[i].Is("Cookie") {
			continue
		}
		start := len(x.buf)
		for pair := range strings.SplitSeq(view(h[i].Value), ";") {
			if name, value := cutCookie(pair); name == cookieName && cookie.IsValue(value) {
				continue
			}
			if len(x.buf) > start {
				x.join("; ")
			}
			x.join(trim(pair))
		}
		h[i].Value = x.since(start)
	}
	x.req.Header = slices.DeleteFunc(h, func(f message.Field) bool { return f.Is("Cookie") && len(f.Value) == 0 })
}
