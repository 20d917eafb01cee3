// Package sticky reads and issues Limpet's cookie, or the same value in a header, without
// ever writing over the application's cookie or over one that a browser has withheld.
package sticky

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// An Issuer hands out Limpet's cookie, or the same value in a header.
type Issuer struct {
	*snapshot.Cookie
	site     *Site
	backend  *snapshot.Backend
	pool     *affinity.Pool
	seal     *cookie.Seal
	inHeader bool
	// id is the pool and the name, and wellKnown says that the name is a framework's.
	id        string
	wellKnown bool
	names     *spareNames
	// anySite gives the spare SameSite=None, since the user has not chosen.
	anySite bool

	// former are the scopes that the backend may have had. scopes has those of
	// all the pool's backends, as true where one seals with it now.
	former []uint64
	scopes map[uint64]bool
	// port is part of each new session's key.
	port uint32

	// refresh is the age at which a value in use is replaced, or zero for never.
	refresh time.Duration
	// PinTimeout is that of the application's own values.
	PinTimeout time.Duration
	// nginxPods is an index of the pool, made when a cookie is to be adopted.
	nginxPods atomic.Pointer[nginxIndex]
}

// spareNames are the cookies that carry a session where the named cookie is not
// sent, or must not be written. The named one outranks them.
type spareNames struct {
	// Each scheme has its spare, since plain HTTP can neither read nor replace a Secure cookie.
	secure, plain string
	// first is for a request from which the spare may have been withheld too.
	first string
	// wide says that some route with this cookie is not within its path.
	wide bool
}

// A Site is what the issuers of one site share. Set its exported fields.
type Site struct {
	Keys *cookie.Keys
	// AppCookies has the id of each issuer whose cookie a pod has set itself. It outlives the site.
	AppCookies *sync.Map
	// HasTLS reports whether a host has a certificate other than the default.
	HasTLS func(host string) bool

	seals  map[[2]string]*cookie.Seal // by pool and scope
	scopes map[string]map[uint64]bool // by pool
	names  map[[3]string]*spareNames  // by pool, name and path
}

// Issuer returns that of a rule's backend.
func (c *Site) Issuer(r *snapshot.Rule, index int, pool *affinity.Pool) *Issuer {
	if c.seals == nil {
		c.seals, c.scopes, c.names = map[[2]string]*cookie.Seal{}, map[string]map[uint64]bool{}, map[[3]string]*spareNames{}
	}
	b := &r.Backends[index]
	policy := &b.Policy
	is := &Issuer{Cookie: &policy.Cookie, site: c, backend: b, pool: pool, inHeader: !policy.Has(snapshot.IssuedCookie), port: uint32(xxhash.Sum64String(b.Port))}
	is.id, is.wellKnown = b.Pool+" "+is.Name, cookie.IsFrameworkName(is.Name)
	is.anySite = is.SameSite == "" || policy.DefaultSameSite
	is.PinTimeout = max(policy.Timeout, is.MaxAge, is.Expires)
	for _, term := range []time.Duration{is.MaxAge, is.Expires, is.Idle} {
		slides := term > 0 && (is.Lifetime == 0 || term < is.Lifetime)
		if step := min(term/10, time.Hour); slides && (is.refresh == 0 || step < is.refresh) {
			is.refresh = step
		}
	}

	// A session must stay on its port too. Cookies in use are bound to these scopes.
	scope, former := is.Scope, policy.FormerScopes
	if slices.ContainsFunc(r.Backends, func(o snapshot.Backend) bool { return o.Pool == b.Pool && o.Port != b.Port }) && (r.Canary == nil || index > 0) {
		scope, former = scope+"\x00"+b.Port, append(slices.Clip(former), scope)
	}
	binding := [2]string{b.Pool, scope}
	if c.seals[binding] == nil {
		c.seals[binding] = c.Keys.For(b.Pool, scope)
	}
	if c.scopes[b.Pool] == nil {
		c.scopes[b.Pool] = map[uint64]bool{}
	}
	is.seal, is.scopes = c.seals[binding], c.scopes[b.Pool]
	is.scopes[is.seal.Scope()] = true
	for _, text := range former {
		sum := cookie.Scope(text)
		if is.former = append(is.former, sum); !is.scopes[sum] {
			is.scopes[sum] = false
		}
	}

	slot := [3]string{b.Pool, is.Name, is.Path}
	if c.names[slot] == nil {
		c.names[slot] = newSpareNames(is.Cookie)
	}
	is.names = c.names[slot]
	is.names.wide = is.names.wide || r.Match.PathKind != snapshot.PathRegex && !inPath(strings.TrimSuffix(is.Path, "/"), r.Match.Path)
	return is
}

func newSpareNames(c *snapshot.Cookie) *spareNames {
	stem := c.Name
	if len(c.Path) > 1 { // cookies of one name on two paths may both have their spares on /
		stem = fmt.Sprintf("%s-%08x", stem, uint32(xxhash.Sum64String(c.Path)))
	}
	return &spareNames{secure: stem + "-spare", plain: stem + "-http", first: stem + "-new"}
}

// NewKey returns a new session's key. It shows the session's port, for the day
// that its rule gets a second port of the same Service.
func (is *Issuer) NewKey() affinity.Key {
	key := affinity.RandomKey()
	binary.BigEndian.PutUint32(key[8:], is.port)
	return key
}

func (is *Issuer) madeKey(key affinity.Key) bool { return binary.BigEndian.Uint32(key[8:]) == is.port }
