package rules

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strings"
	"sync"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/htpasswd"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A passwordCheck is HTTP's Basic authentication.
type passwordCheck struct {
	*snapshot.BasicAuth
	// decoy is a hash to try for unknown users, who would otherwise be refused sooner.
	decoy string
}

func newPasswordCheck(r *rule) stage {
	g := r.Filters.Guard
	if g == nil || g.Basic == nil {
		return nil
	}
	c := &passwordCheck{BasicAuth: g.Basic}
	for _, c.decoy = range g.Basic.Users {
		break
	}
	return orLater(g, c, g.External != nil)
}

func (c *passwordCheck) run(x *Exchange) Step {
	scheme, encoded := text.Cut(x.req.Field("Authorization"), ' ')
	decoded, err := base64.StdEncoding.DecodeString(text.Trim(encoded))
	user, password, ok := strings.Cut(text.View(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") || len(password) > htpasswd.MaxPassword {
		return c.challenge(x)
	}
	hash, known := c.Users[user]
	if !known {
		hash = c.decoy
	}
	passwords := &x.router.rules.passwords
	if passwords.has(hash, password) && known {
		return next
	}
	return x.wait(func(ctx context.Context) Step {
		select { // guessers must not take every core from other routes
		case passwords.hashing <- struct{}{}:
			defer func() { <-passwords.hashing }()
		case <-ctx.Done():
			return x.refuse(clientLeft, nil)
		}
		if !htpasswd.Matches(hash, password) || !known {
			return c.challenge(x)
		}
		passwords.add(hash, password)
		return next
	})
}

func (c *passwordCheck) challenge(x *Exchange) Step {
	x.refuse(unauthorized, nil)
	x.addReplyField("WWW-Authenticate", c.Challenge)
	return Reply
}

// maxPasswords bounds what a long run of changed Secrets leaves behind.
const maxPasswords = 1 << 16

// passwords remembers, for a stored hash, a digest of the password that matched it,
// so that only a user's first request pays for the hash, whatever the rule or snapshot.
type passwords struct {
	// hashing has a slot for each password that may be hashed at one time.
	hashing chan struct{}

	mu   sync.RWMutex
	good map[string][sha256.Size]byte
}

func (p *passwords) has(hash, password string) bool {
	digest := sha256.Sum256(text.Bytes(password))
	p.mu.RLock()
	good := p.good[hash]
	p.mu.RUnlock()
	return subtle.ConstantTimeCompare(good[:], digest[:]) == 1
}

func (p *passwords) add(hash, password string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.good == nil || len(p.good) == maxPasswords {
		p.good = map[string][sha256.Size]byte{}
	}
	p.good[strings.Clone(hash)] = sha256.Sum256(text.Bytes(password)) // a part of its Secret would keep the whole
}
