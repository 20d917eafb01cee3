package native

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxWait     = 10 * time.Minute
	defaultWait = 30 * time.Second
)

// defaultPolicy has no affinity, and the cookie that the pool would have.
func defaultPolicy(pool string) snapshot.Policy {
	sum := sha256.Sum256([]byte(pool))
	return snapshot.Policy{
		Timeout: affinity.DefaultTimeout,
		Cookie: snapshot.Cookie{
			Name: "limpet-" + hex.EncodeToString(sum[:5]), Path: "/", HTTPOnly: true, Idle: affinity.DefaultTimeout,
		},
	}
}

func parseOnFailure(text string) (p snapshot.Policy, bad *dialect.Problem) {
	word, deadline, hasDeadline := strings.Cut(text, ":")
	switch {
	case text == "move":
	case text == "fail":
		p.OnFailure = affinity.FailOnFailure
	case word == "wait":
		if p.OnFailure, p.Wait = affinity.WaitOnFailure, defaultWait; hasDeadline {
			deadline = strings.TrimSpace(deadline)
			if d, err := time.ParseDuration(deadline); err == nil && d == 0 {
				p.Wait = 0
			} else {
				p.Wait, bad = dialect.ParseDuration(deadline, maxWait)
			}
		}
	default:
		bad = dialect.UnknownWord(text, []string{"move", "fail", "wait:30s"})
	}
	return p, bad
}

var (
	parseOnMissingKey = dialect.OneOf(map[string]bool{"balance": false, "reject": true})
	parseEnds         = dialect.OneOf(map[string]bool{"timeout": false, "last-connection": true})
)
