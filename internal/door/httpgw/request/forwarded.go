package request

import "limpet.dev/limpet/internal/door/httpgw/text"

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
	h.Add(text.Bytes("X-Forwarded-For"), hops)
	h.Add(text.Bytes("X-Real-IP"), client)
	r.addUnlessForwarded("X-Forwarded-Proto", r.Scheme())
	r.addUnlessForwarded("X-Forwarded-Host", r.Authority)
	r.addUnlessForwarded("X-Forwarded-Port", r.publicPort())
}

func (r *Request) addUnlessForwarded(name, value string) {
	if r.Trusted {
		if _, ok := r.Head.Header.Get(name); ok {
			return
		}
	}
	r.Head.Header.Add(text.Bytes(name), text.Bytes(value))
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
