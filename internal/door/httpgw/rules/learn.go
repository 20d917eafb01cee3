package rules

import (
	"context"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxLearned bounds the pins that one response makes.
const maxLearned = 4

// findLearned notes the keys that a response hands out and that may have no pin.
func (x *Exchange) findLearned(h message.Header) {
	for _, source := range x.backend.Policy.Sources {
		for _, f := range h {
			switch {
			case source.Kind == snapshot.LearnHeader && f.Is(source.Name):
				x.learn(source.Kind, view(f.Value), f)
			case source.Kind == snapshot.LearnCookie && f.Is("Set-Cookie"):
				pair, _ := cut(view(f.Value), ';')
				if name, value := cutCookie(pair); name == source.Name {
					x.learn(source.Kind, value, f)
				}
			}
		}
	}
}

// learn notes a value that the field f hands out.
func (x *Exchange) learn(kind snapshot.SourceKind, value string, f message.Field) {
	if value == "" || len(value) > MaxKey || len(x.learned) == maxLearned {
		return
	}
	key := affinity.LearnedKey(bytesOf(value))
	pinned := key == x.session.key && x.choice.Reason != affinity.ReasonUnpinned
	if !pinned && !slices.Contains(x.learned, key) && (kind == snapshot.LearnHeader || !deletes(view(f.Value))) {
		x.learned = append(x.learned, key)
	}
}

// deletes reports whether a Set-Cookie line removes its cookie, as a logout does.
func deletes(line string) bool {
	c, err := http.ParseSetCookie(line)
	return err == nil && (c.MaxAge < 0 || c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()))
}

// Commit pins the keys that [Exchange.Response] found. It blocks on the pin store.
func (x *Exchange) Commit(ctx context.Context) {
	b, timeout := x.backend, x.backend.Policy.Timeout
	if x.session.issued {
		timeout = b.issuer.pinTimeout
	}
	for _, key := range x.learned {
		if b.pool.Learn(ctx, key, x.Member, timeout) && x.retry.Request.Mode == affinity.Keyless {
			// The response that opens a session may be its long-lived stream.
			x.retry.Request = b.Policy.Request(key, affinity.Learned)
			x.session.key, x.session.mode = key, affinity.Learned
			x.rehold()
		}
	}
	x.learned = x.learned[:0]
}
