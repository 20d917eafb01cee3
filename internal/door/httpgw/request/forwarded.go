package request

import (
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// OriginalForwardedFor has the client's own list where X-Forwarded-For has one address.
const OriginalForwardedFor = "X-Original-Forwarded-For"

// AddForwarded tells the next server where the request came from.
func (r *Request) AddForwarded() {
	h := &r.Head.Header
	client := r.ClientText()
	hops := client
	if r.Trusted && !r.OneForwardedFor {
		before, _ := r.FieldList("X-Forwarded-For")
		start := len(r.Buf)
		if before != "" {
			r.Join(before, ", ")
		}
		r.Buf = r.Head.Conn.Peer.Addr().Unmap().WithZone("").AppendTo(r.Buf)
		hops = r.Since(start)
	}
	if r.OneForwardedFor && r.sentFor != "" {
		h.Add(text.Bytes(OriginalForwardedFor), text.Bytes(r.sentFor))
	}
	if r.Trusted {
		h.Del("X-Forwarded-For")
		h.Del("X-Real-IP")
	}
	sent, b := len(*h), text.Bytes
	*h = append(*h,
		message.Field{Name: b("X-Forwarded-For"), Value: hops},
		message.Field{Name: b("X-Real-IP"), Value: client},
		message.Field{Name: b("X-Forwarded-Proto"), Value: b(r.Scheme())},
		message.Field{Name: b("X-Forwarded-Host"), Value: b(r.Authority)},
		message.Field{Name: b("X-Forwarded-Port"), Value: b(r.publicPort())})
	if r.Trusted { // what such a proxy says stands
		own := (*h)[sent:]
		own.DelFunc(func(f *message.Field) bool { return (*h)[:sent].Has(text.View(f.Name)) })
		*h = (*h)[:sent+len(own)]
	}
}

// publicPort is the port in the client's URL. The socket's says nothing, behind
// a Service or a load balancer.
func (r *Request) publicPort() string {
	switch {
	case r.Port != "":
		return r.Port
	case r.Secure:
		return "443"
	}
	return "80"
}
