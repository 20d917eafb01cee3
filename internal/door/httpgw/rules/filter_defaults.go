package rules

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// defaultHeaders adds the fields that applications behind ingress-nginx expect. It comes
// before the guard, so an auth service sees the same request id as the pod.
type defaultHeaders struct{ requestID, scheme bool }

func newDefaultHeaders(r *rule) stage {
	return when(r.Filters.RequestID || r.Filters.SchemeHeaders, defaultHeaders{r.Filters.RequestID, r.Filters.SchemeHeaders})
}

func (s defaultHeaders) run(x *Exchange) Step {
	const requestID, scheme, forwardedScheme = "X-Request-ID", "X-Scheme", "X-Forwarded-Scheme"
	h := &x.req.Head.Header
	if id, has := h.Get(requestID); s.requestID && len(id) == 0 {
		if has {
			h.Del(requestID)
		}
		var random [16]byte
		binary.LittleEndian.PutUint64(random[:], rand.Uint64())
		binary.LittleEndian.PutUint64(random[8:], rand.Uint64())
		start := len(x.req.Buf)
		x.req.Buf = hex.AppendEncode(x.req.Buf, random[:])
		h.Add(text.Bytes(requestID), x.req.Since(start))
	}
	if s.scheme {
		if x.req.Trusted || x.script.reroutes > 0 { // another peer's have gone already, but not an earlier rule's
			h.Del(scheme)
			h.Del(forwardedScheme)
		}
		h.Add(text.Bytes(scheme), text.Bytes(x.req.Scheme()))
		h.Add(text.Bytes(forwardedScheme), text.Bytes(x.req.Scheme()))
	}
	return next
}

// hsts replaces the pod's Strict-Transport-Security where TLS ends here.
type hsts string

func newHSTS(r *rule) responseStage {
	return whenResponding(r.Filters.HSTS != "", hsts(r.Filters.HSTS))
}

func (value hsts) respond(x *Exchange, _ int, h *message.Header) {
	if x.req.Head.Conn.TLS {
		h.Set("Strict-Transport-Security", text.Bytes(string(value)))
	}
}
