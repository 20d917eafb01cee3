package rules

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"sync"

	"limpet.dev/limpet/internal/htpasswd"
	"limpet.dev/limpet/internal/peer"
	"limpet.dev/limpet/internal/snapshot"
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
	return x.choose()
}

func (x *Exchange) deny(r *refusal, err error) verdict {
	x.refuse(r, err)
	return denied
}

func (x *Exchange) checkAddress(g *snapshot.Guard) verdict {
	if peer.Trusted(g.Deny).Contains(x.client) || len(g.Allow) > 0 && !peer.Trusted(g.Allow).Contains(x.client) {
		return x.deny(forbidden, nil)
	}
	return passed
}

// passwords remembers a digest of each user's last good password, so that only
// a user's first request pays for the hash.
type passwords struct {
	// decoy is hashed for unknown users, who would otherwise be refused sooner.
	decoy string

	mu   sync.RWMutex
	good map[string][sha256.Size]byte
}

func newPasswords(auth *snapshot.BasicAuth) *passwords {
	p := &passwords{good: map[string][sha256.Size]byte{}}
	for _, p.decoy = range auth.Users {
		break
	}
	return p
}

func (x *Exchange) checkPassword(g *snapshot.Guard) verdict {
	header, _ := x.req.Header.Get("Authorization")
	scheme, encoded := cut(view(header), ' ')
	decoded, err := base64.StdEncoding.DecodeString(trim(encoded))
	user, password, ok := strings.Cut(view(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") || len(password) > htpasswd.MaxPassword {
		return x.deny(unauthorized, nil)
	}
	p, digest := x.rule.passwords, sha256.Sum256(decoded)
	p.mu.RLock()
	good := p.good[user]
	p.mu.RUnlock()
	if x.basicPassed = subtle.ConstantTimeCompare(good[:], digest[:]) == 1; x.basicPassed {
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
	hash, known := g.Basic.Users[user]
	if !known {
		hash = p.decoy
	}
	if x.basicPassed = htpasswd.Matches(hash, password) && known; !x.basicPassed {
		return x.deny(unauthorized, nil)
	}
	p.mu.Lock()
	p.good[user] = digest
	p.mu.Unlock()
	return passed
}
