package rules

import (
	"context"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxLearned bounds the pins that one response makes.
const maxLearned = 4

// A learner finds the keys that a response hands out.
type learner struct{ *snapshot.Policy }

func newLearner(b *backend) responseStage {
	return whenResponding(b.Pod == nil && (b.Policy.Has(snapshot.LearnHeader) || b.Policy.Has(snapshot.LearnCookie)), learner{&b.Policy})
}

func (l learner) respond(x *Exchange, _ int, h *message.Header) {
	for _, source := range l.Sources {
		for _, f := range *h {
			switch {
			case source.Kind == snapshot.LearnHeader && f.Is(source.Name):
				x.learn(text.View(f.Value), "")
			case source.Kind == snapshot.LearnCookie && f.Is("Set-Cookie"):
				pair, _ := text.Cut(text.View(f.Value), ';')
				if name, value := request.CutCookie(pair); name == source.Name {
					x.learn(value, text.View(f.Value))
				}
			}
		}
	}
}

// learn has a value pinned before the client sees it, unless its Set-Cookie line, if any, removes it.
func (x *Exchange) learn(value, setCookie string) {
	if value == "" || len(value) > request.MaxKey || len(x.learned) == maxLearned {
		return
	}
	key := affinity.LearnedKey(text.Bytes(value))
	pinned := key == x.session.Key && x.choice.Reason != affinity.ReasonUnpinned
	if !pinned && !slices.Contains(x.learned, key) && (setCookie == "" || !deletes(setCookie)) {
		if x.learned = append(x.learned, key); len(x.learned) == 1 {
			x.beforeSending(x.pinLearned)
		}
	}
}

// deletes reports whether a Set-Cookie line removes its cookie, as a logout does.
func deletes(line string) bool {
	c, err := http.ParseSetCookie(line)
	return err == nil && (c.MaxAge < 0 || c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()))
}

func (x *Exchange) pinLearned(ctx context.Context) Step {
	b, timeout := x.backend, x.backend.Policy.Timeout
	if x.session.Issued() {
		timeout = b.issuer.PinTimeout
	}
	for _, key := range x.learned {
		if b.pool.Learn(ctx, key, x.Member, timeout) && x.retry.Request.Mode == affinity.Keyless {
			// The response that opens a session may be its long-lived stream.
			x.retry.Request = b.Policy.Request(key, affinity.Learned)
			x.session.Key, x.session.Mode = key, affinity.Learned
			x.rehold()
		}
	}
	x.learned = x.learned[:0]
	return next
}
