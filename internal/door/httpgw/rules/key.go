package rules

import (
	"net/http"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/sticky"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// key finds the request's session.
type key struct{ *backend }

func newKey(b *backend) stage { return key{b} }

func (b key) run(x *Exchange) Step {
	if refused := x.readSession(b.backend, &x.session); refused != nil {
		return x.refuse(refused, nil)
	}
	if b.rule.weight == 0 && !x.anyWeight && !b.has(&x.session) {
		return closed{http.StatusInternalServerError, "every backend has weight 0"}.run(x)
	}
	return next
}

// has reports whether the session has begun on this backend.
func (b key) has(s *sticky.Session) bool {
	if s.Mode == affinity.Carried || s.Mode == affinity.Keyless {
		return s.Ticket.Pod != 0
	}
	_, pinned := b.pool.Lookup(s.Key)
	return pinned
}

// readSession fills in an empty session from the first of the policy's sources that the request has.
func (x *Exchange) readSession(b *backend, s *sticky.Session) *refusal {
	if s.Mode = affinity.Keyless; b.pool == nil || b.Pod != nil {
		return nil
	}
	for _, source := range b.Policy.Sources {
		switch source.Kind {
		case snapshot.ClientIP:
			s.Mode, s.Key = affinity.Pinned, x.req.ClientKey(source)
			return nil
		case snapshot.IssuedCookie, snapshot.IssuedHeader:
			b.issuer.Read(s, &x.req, &x.scratch)
			return nil
		}
		value := x.req.Value(source)
		if source.Kind == snapshot.Composed {
			value = x.req.Compose(b.Policy.Template)
		}
		switch {
		case value == "":
			continue
		case len(value) > request.MaxKey:
			return keyTooLong
		case source.Kind == snapshot.LearnHeader || source.Kind == snapshot.LearnCookie:
			s.Mode, s.Key = affinity.Learned, affinity.LearnedKey(text.Bytes(value))
		default:
			s.Mode, s.Key = affinity.Pinned, affinity.ValueKey(text.Bytes(value))
		}
		return nil
	}
	return nil
}
