package rules

import (
	"net/netip"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// identify finds who the client is, and drops what an untrusted peer says of that
// before any rule can read it.
func (x *Exchange) identify() {
	conn := x.req.Conn
	x.client, x.secure = conn.Peer.Addr().Unmap().WithZone(""), conn.TLS
	x.trusted = x.router.rules.opts.Trusted.Contains(x.client)
	x.req.Header = slices.DeleteFunc(x.req.Header, func(f message.Field) bool {
		// CGI and its heirs read an underscore as a dash, and Proxy as HTTP_PROXY.
		return isProxyClaim(view(f.Name)) && (!x.trusted || slices.Contains(f.Name, '_')) || f.Is("Proxy")
	})
	if !x.trusted {
		return
	}
	if list, ok := x.fieldValue("X-Forwarded-Proto"); ok {
		_, proto := cutLast(list)
		x.secure = strings.EqualFold(proto, "https") || strings.EqualFold(proto, "wss")
	}
	hops, _ := x.fieldValue("X-Forwarded-For")
	for hops != "" && x.router.rules.opts.Trusted.Contains(x.client) {
		var hop string
		if hops, hop = cutLast(hops); hop == "" {
			continue
		}
		addr, ok := parseHop(hop)
		if !ok {
			return // nothing to its left can be believed
		}
		x.client = addr
	}
}

func isProxyClaim(name string) bool {
	const prefix = "x-forwarded-"
	if name == "" || message.Lower(name[0]) != 'x' {
		return len(name) == len("forwarded") && sameName(name, "forwarded")
	}
	return len(name) > len(prefix) && sameName(name[:len(prefix)], prefix) || sameName(name, "x-real-ip") || sameName(name, "x-scheme")
}

// sameName compares header names as a CGI program sees them.
func sameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if p, q := message.Lower(a[i]), message.Lower(b[i]); p != q && (p != '_' || q != '-') && (p != '-' || q != '_') {
			return false
		}
	}
	return true
}

// parseHop reads an address, which some balancers write with a port.
func parseHop(hop string) (netip.Addr, bool) {
	if inner, bracketed := strings.CutPrefix(hop, "["); bracketed {
		hop, _ = cut(inner, ']')
	} else if strings.Count(hop, ":") == 1 {
		hop, _ = cut(hop, ':')
	}
	addr, err := netip.ParseAddr(hop)
	return addr.Unmap().WithZone(""), err == nil
}

func (x *Exchange) scheme() string {
	if x.secure {
		return "https"
	}
	return "http"
}

// publicPort is the port in the client's URL. The socket's says nothing, behind
// a Service or a load balancer.
func (x *Exchange) publicPort() string {
	switch {
	case x.port != "":
		return x.port
	case x.secure:
		return "443"
	}
	return "80"
}

// clientText formats the client's address, which on one connection rarely changes.
func (x *Exchange) clientText() []byte {
	if x.client != x.formatted.addr {
		x.formatted.addr, x.formatted.text = x.client, x.client.AppendTo(x.formatted.text[:0])
	}
	return x.formatted.text
}

func (x *Exchange) addForwarded() {
	h := &x.req.Header
	client := x.clientText()
	hops := client
	if x.trusted {
		before, _ := x.fieldValue("X-Forwarded-For")
		start := len(x.buf)
		if before != "" {
			x.join(before, ", ")
		}
		x.buf = x.req.Conn.Peer.Addr().Unmap().WithZone("").AppendTo(x.buf)
		hops = x.since(start)
		h.Del("X-Forwarded-For")
		h.Del("X-Real-IP")
	}
	h.Add(bytesOf("X-Forwarded-For"), hops)
	h.Add(bytesOf("X-Real-IP"), client)
	x.addUnlessForwarded("X-Forwarded-Proto", x.scheme())
	x.addUnlessForwarded("X-Forwarded-Host", x.authority)
	x.addUnlessForwarded("X-Forwarded-Port", x.publicPort())
}

func (x *Exchange) addUnlessForwarded(name, value string) {
	if x.trusted {
		if _, ok := x.req.Header.Get(name); ok {
			return
		}
	}
	x.req.Header.Add(bytesOf(name), bytesOf(value))
}
