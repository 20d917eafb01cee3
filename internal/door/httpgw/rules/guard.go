package rules

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"sync"

	"limpet.dev/limpet/internal/model/htpasswd"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A verdict is what one part of a guard says.
type verdict uint8

const (
	denied verdict = iota // the reply has been filled in
	passed
	undecided // the check has to block
)

// guard runs the rule's checks, the cheapest first, and goes on to choose a pod.
// It runs again from the start when it may block.
func (x *Exchange) guard() Step {
	g := x.rule.Filters.Guard
	checks := make([]func(*Exchange, *snapshot.Guard) verdict, 0, 3)
	// Where one check is enough, not being on a deny list is not that one.
	if len(g.Allow) > 0 || len(g.Deny) > 0 && (!g.AnyOne || g.Basic == nil && g.External == nil) {
		checks = append(checks, (*Exchange).checkAddress)
	}
	if g.Basic != nil {
		checks = append(checks, (*Exchange).checkPassword)
	}
	if g.External != nil {
		checks = append(checks, (*Exchange).checkExternally)
	}
	last := passed
	for _, check := range checks {
		if last = check(x, g); last == undecided {
			return Wait
		}
		if (last == passed) == g.AnyOne {
			break
		}
	}
	if last == denied {
		if g.Basic != nil && x.refused == unauthorized && !x.basicPassed {
			x.addReplyField("WWW-Authenticate", g.Basic.Challenge)
		}
		return Reply
	}
	x.refused, x.detail = nil, ""
	if g.Basic != nil {
		x.req.Header.Del("Authorization")
	}
	if g.External != nil {
		x.passAuthHeaders(g.External)
	}
	return x.admit()
}

func (x *Exchange) deny(r *refusal, err error) verdict {
	x.refuse(r, err)
	return denied
}

var clientUnknown = &refusal{403, "client-unknown", "this route is open only to some addresses, and the client's is not known"}

// checkAddress passes no proxy's address: it would stand for every client, also on a deny list.
func (x *Exchange) checkAddress(g *snapshot.Guard) verdict {
	if !x.useClient() {
		return x.deny(clientUnknown, nil)
	}
	if clientaddr.Trusted(g.Deny).Contains(x.client) || len(g.Allow) > 0 && !clientaddr.Trusted(g.Allow).Contains(x.client) {
		return x.deny(forbidden, nil)
	}
	return passed
}

// maxPasswords bounds what a long run of changed Secrets leaves behind.
const maxPasswords = 1 << 16

// passwords remembers, for a stored hash, a digest of the password that matched it,
// so that only a user's first request pays for the hash, whatever the rule or snapshot.
type passwords struct {
	mu   sync.RWMutex
	good map[string][sha256.Size]byte
}

func (p *passwords) has(hash string, digest [sha256.Size]byte) bool {
	p.mu.RLock()
	good := p.good[hash]
	p.mu.RUnlock()
	return subtle.ConstantTimeCompare(good[:], digest[:]) == 1
}

func (p *passwords) add(hash string, digest [sha256.Size]byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.good == nil || len(p.good) == maxPasswords {
		p.good = map[string][sha256.Size]byte{}
	}
	p.good[strings.Clone(hash)] = digest // a part of its Secret would keep the whole
}

func (x *Exchange) checkPassword(g *snapshot.Guard) verdict {
	header, _ := x.req.Header.Get("Authorization")
	scheme, encoded := cut(view(header), ' ')
	decoded, err := base64.StdEncoding.DecodeString(trim(encoded))
	user, password, ok := strings.Cut(view(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") || len(password) > htpasswd.MaxPassword {
		return x.deny(unauthorized, nil)
	}
	hash, known := g.Basic.Users[user]
	if !known {
		hash = x.rule.decoy
	}
	passwords, digest := &x.router.rules.passwords, sha256.Sum256(bytesOf(password))
	if x.basicPassed = passwords.has(hash, digest) && known; x.basicPassed {
		return passed
	}
	if x.ctx == nil {
		return undecided
	}

	select { // guessers must not take every core from other routes
	case x.router.rules.hashing <- struct{}{}:
		defer func() { <-x.router.rules.hashing }()
	case <-x.ctx.Done():
		return x.deny(clientLeft, nil)
	}
	if x.basicPassed = htpasswd.Matches(hash, password) && known; !x.basicPassed {
		return x.deny(unauthorized, nil)
	}
	passwords.add(hash, digest)
	return passed
}
