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
	var refused *refusal
	if x.source, refused = x.readSession(b.backend, &x.session); refused != nil {
		return x.refuse(refused, nil)
	}
	if x.source == nil && len(b.sources) > 0 && b.Policy.RejectMissing {
		return x.refuse(missingKey, nil)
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

// readSession fills in an empty session from the first of the backend's sources that the request has, and returns that.
func (x *Exchange) readSession(b *backend, s *sticky.Session) (*source, *refusal) {
	s.Mode = affinity.Keyless
	for i := range b.sources {
		source := &b.sources[i]
		switch source.Kind {
		case snapshot.ClientIP:
			s.Mode, s.Key = affinity.Pinned, x.req.ClientKey(&source.Source)
			return source, nil
		case snapshot.IssuedCookie, snapshot.IssuedHeader:
			b.issuer.Read(s, &x.req, &x.scratch)
			return source, nil
		}
		switch value := text.Bytes(x.value(b, source)); {
		case len(value) == 0:
			continue
		case len(value) > request.MaxKey:
			return source, keyTooLong
		case b.learns:
			s.Mode = source.Mode()
			s.Key = b.pool.KeyOf(value, s.Mode == affinity.Learned)
		default:
			s.Mode, s.Key = affinity.Pinned, affinity.ValueKey(value)
		}
		return source, nil
	}
	return nil, nil
}

// dependsOn reports whether some backend's key may come from a source that has yet to be
// read: the request has none that precedes it.
func (x *Exchange) dependsOn(unread func(*source) bool) bool {
	for _, b := range x.rule.backends {
		for i := range b.sources {
			s := &b.sources[i]
			if unread(s) {
				return true
			}
			if s.Kind == snapshot.ClientIP || s.Kind == snapshot.IssuedCookie || s.Kind == snapshot.IssuedHeader || x.value(b, s) != "" {
				break
			}
		}
	}
	return false
}
