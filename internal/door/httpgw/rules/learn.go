package rules

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxLearned bounds the pins that one response makes.
const maxLearned = 4

// prepareOpening has a request without a key count as a session, if its response may begin one.
func (x *Exchange) prepareOpening(ask *affinity.Request) {
	b := x.backend
	if ask.Mode != affinity.Keyless || x.source != nil || len(b.sources) == 0 {
		return
	}
	x.opens = b.AppHeaders || slices.ContainsFunc(b.sources, func(s source) bool { return x.learnsFrom(&s) })
	if x.opens && b.pool.Limited() {
		ask.Mode, ask.Key = affinity.Opening, affinity.RandomKey()
	}
}

// learnsFrom reports whether the response to this request may hand out a value at a source.
func (x *Exchange) learnsFrom(s *source) bool {
	if s.Handshake == snapshot.AnyResponse {
		return s.Learns()
	}
	if x.req.Method() != http.MethodGet || x.source != nil && x.source.Preset == s.Preset {
		return false
	}
	return s.Handshake != snapshot.EngineIOHandshake || x.isEngineIO()
}

// A learner finds the keys that a response's head hands out.
type learner struct{ *backend }

func newLearner(b *backend) responseStage {
	return whenResponding(b.learns || b.AppHeaders, learner{b})
}

func (l learner) respond(x *Exchange, status int, h *message.Header) {
	x.lasting = status == http.StatusSwitchingProtocols || isEventStream(*h)
	for i := range l.sources {
		source := &l.sources[i]
		if source.Kind != snapshot.LearnHeader && source.Kind != snapshot.LearnCookie {
			continue
		}
		if source.Preset != "" {
			if id, _ := h.Get(source.Name); status/100 == 2 { // an MCP server repeats an id that it does not know in its refusal
				x.learnHandshake(id, source)
			}
			continue
		}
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
	key := x.backend.pool.KeyOf(text.Bytes(value), true)
	if !x.cameByPinOf(key) && !slices.Contains(x.learned, key) && (setCookie == "" || !deletes(setCookie)) {
		if x.learned = append(x.learned, key); len(x.learned) == 1 {
			x.beforeSending(x.pinLearned)
		}
	}
}

func (x *Exchange) cameByPinOf(key affinity.Key) bool {
	return key == x.session.Key && x.choice.Reason != affinity.ReasonUnpinned
}

// learnHandshake is learn for the id that a protocol's handshake has handed out.
func (x *Exchange) learnHandshake(id []byte, s *source) {
	if len(id) == 0 || len(id) > request.MaxKey {
		return
	}
	b, key := x.backend, x.backend.pool.KeyOf(id, true)
	if x.cameByPinOf(key) {
		return
	}
	x.beforeSending(func(ctx context.Context) Step {
		if _, taken := b.pool.Lookup(key); taken { // it is not this response's to end
			return next
		}
		timeout := b.Policy.Timeout
		if s.Handshake == snapshot.EngineIOHandshake {
			timeout = b.engineIOTimeout()
		}
		if x.pin(ctx, timeout, true, key) && s.End == snapshot.EndsWithResponse {
			x.ending = &affinity.Request{Key: key, Mode: affinity.Learned, Handshake: true}
		}
		return next
	})
}

// deletes reports whether a Set-Cookie line removes its cookie, as a logout does.
func deletes(line string) bool {
	c, err := http.ParseSetCookie(line)
	return err == nil && (c.MaxAge < 0 || c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()))
}

func (x *Exchange) pinLearned(ctx context.Context) Step {
	x.pin(ctx, x.backend.Policy.Timeout, false, x.learned...)
	x.learned = x.learned[:0]
	return next
}

// pin makes the pins of keys that the pod has handed out, and reports whether it has any of them.
func (x *Exchange) pin(ctx context.Context, timeout time.Duration, handshake bool, keys ...affinity.Key) bool {
	r := x.retry.Request
	if r.Timeout, r.Handshake = timeout, handshake; x.session.Issued() {
		r.Timeout = x.backend.issuer.PinTimeout
	}
	first, ok := x.backend.pool.LearnFrom(ctx, r, x.Member, keys...)
	if ok {
		x.joinSession(first, handshake)
	}
	return ok
}

// joinSession makes a request that had no session a part of the one that its response has
// begun. That response may be the session's long-lived stream.
func (x *Exchange) joinSession(key affinity.Key, handshake bool) {
	b, r := x.backend, &x.retry.Request
	if x.choice.Reason != affinity.ReasonBalanced && x.choice.Reason != affinity.ReasonUnpinned || x.joined {
		return
	}
	b.pool.Finish(*r)
	x.opens, x.joined, x.session.Key = false, true, key
	// An answer that only names a room is not the room's first connection, and so not its last.
	if *r = b.Policy.Request(key, affinity.Learned); !x.lasting {
		r.Linger = 0
	}
	r.Handshake = handshake
	x.rehold()
}

func isEventStream(h message.Header) bool { return mediaType(h) == "text/event-stream" }

// mediaType returns Content-Type in lower case, without its parameters.
func mediaType(h message.Header) string {
	value, _ := h.Get("Content-Type")
	kind, _ := text.Cut(text.View(value), ';')
	return strings.ToLower(text.Trim(kind))
}
