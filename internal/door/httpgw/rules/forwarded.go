package rules

import (
	"net/netip"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A sender is what a request shows of where it came from, besides the client's address.
type sender struct {
	// named and forwards are as in [clientaddr.Source]. garbled says that a trusted proxy gave no address where one belongs.
	named, forwards, garbled bool
	// sentFor and sentRealIP are X-Forwarded-For and X-Real-IP as they came, believed or not.
	sentFor, sentRealIP string
	reported            bool // a doubt about the address
	oneForwardedFor     bool
}

// identify finds who the client is, and drops what an untrusted peer says of that
// before any rule can read it.
func (x *Exchange) identify() {
	conn := x.req.Conn
	x.client, x.secure, x.named = conn.Peer.Addr().Unmap().WithZone(""), conn.TLS, conn.Named
	x.trusted = x.router.rules.opts.Trusted.Contains(x.client)
	x.req.Header = slices.DeleteFunc(x.req.Header, func(f message.Field) bool {
		if !isProxyClaim(view(f.Name)) {
			return f.Is("Proxy") // CGI and its heirs read it as HTTP_PROXY
		}
		switch x.forwards = !x.trusted; {
		case f.Is("X-Real-IP"):
			x.sentRealIP = view(f.Value)
		case !x.trusted && f.Is("X-Forwarded-Proto"):
			x.saysSecure = namesTLS(view(f.Value))
		case !f.Is("X-Forwarded-For"):
		case x.sentFor == "":
			x.sentFor = view(f.Value)
		default:
			x.sentFor = x.extend(x.sentFor, view(f.Value))
		}
		return !x.trusted || f.HasOddName()
	})
	if !x.trusted {
		return
	}
	if list, ok := x.fieldValue("X-Forwarded-Proto"); ok {
		x.secure = namesTLS(list)
	}
	hops := x.sentFor
	for hops != "" && x.router.rules.opts.Trusted.Contains(x.client) {
		var hop string
		if hops, hop = cutLast(hops); hop == "" {
			continue
		}
		addr, ok := parseHop(hop)
		if x.garbled = !ok; x.garbled {
			return // nothing to its left can be believed
		}
		x.client, x.named, x.forwards = addr, true, hops != ""
	}
}

// extend adds a line to a header's list. It copies the list only the first time.
func (x *Exchange) extend(list, line string) string {
	start := len(x.buf)
	if strings.HasSuffix(view(x.buf), list) {
		start -= len(list)
	} else {
		x.join(list)
	}
	x.join(",", line)
	return view(x.since(start))
}

func (x *Exchange) doubt() clientaddr.Doubt {
	if x.garbled {
		return clientaddr.Unnamed
	}
	opts := &x.router.rules.opts
	return clientaddr.Clients{Trusted: opts.Trusted, Direct: opts.Direct}.Judge(clientaddr.Source{Addr: x.client, Named: x.named, Forwards: x.forwards})
}

// useClient is called by whatever relies on the client's address, and reports whether that is known.
func (x *Exchange) useClient() bool {
	doubt := x.doubt()
	if !x.reported {
		x.reported = true
		x.router.rules.doubts.Report(doubt, x.client, x.rule.owner)
	}
	return doubt.Known()
}

// claimedClient is for a key that names a forwarding header, or else none. Unless a
// trusted proxy has named the client, it returns that header as it came: like any
// other, it then picks a pod and grants nothing. If it is empty the key is the address.
func (x *Exchange) claimedClient(header string) (claimed string) {
	switch header {
	case "X-Forwarded-For":
		claimed = x.sentFor
	case "X-Real-IP":
		claimed = x.sentRealIP
	}
	if claimed != "" && (!x.named || !x.doubt().Known()) {
		return claimed
	}
	x.useClient()
	return ""
}

// clientKey is the key of a source of kind ClientIP.
func (x *Exchange) clientKey(source snapshot.Source) affinity.Key {
	if claimed := x.claimedClient(source.Name); claimed != "" {
		return affinity.ValueKey(bytesOf(claimed))
	}
	return affinity.AddrKey(x.client)
}

const originalForwardedFor = "X-Original-Forwarded-For"

// filterHeader drops what the rule keeps from its guard and its pods alike.
func (x *Exchange) filterHeader() {
	filters := &x.rule.Filters
	if x.oneForwardedFor = filters.OneForwardedFor; !filters.PlainHeaderNames && !filters.OneForwardedFor {
		return
	}
	for i := len(x.req.Header) - 1; i >= 0; i-- { // few requests lose any, and DeleteFunc would copy each
		if f := &x.req.Header[i]; filters.PlainHeaderNames && f.HasOddName() && !x.rule.keysOn(f) ||
			filters.OneForwardedFor && sameName(view(f.Name), originalForwardedFor) {
			x.req.Header = slices.Delete(x.req.Header, i, i+1)
		}
	}
}

// keysOn reports whether the rule's affinity asks for the field by name.
func (r *rule) keysOn(f *message.Field) bool {
	for i := range r.Backends {
		policy := &r.Backends[i].Policy
		for _, s := range policy.Sources {
			if (s.Kind == snapshot.Header || s.Kind == snapshot.LearnHeader) && f.Is(s.Name) {
				return true
			}
		}
	}
	return false
}

// namesTLS reads the value of X-Forwarded-Proto.
func namesTLS(list string) bool {
	_, proto := cutLast(list)
	return strings.EqualFold(proto, "https") || strings.EqualFold(proto, "wss")
}

func isProxyClaim(name string) bool {
	const prefix = "x-forwarded-"
	if name == "" || message.Lower(name[0]) != 'x' {
		return len(name) == len("forwarded") && sameName(name, "forwarded")
	}
	return len(name) > len(prefix) && sameName(name[:len(prefix)], prefix) || sameName(name, "x-real-ip") || sameName(name, "x-scheme")
}

// sameName compares header names as a CGI program may see them, with all punctuation alike.
func sameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if p, q := message.Lower(a[i]), message.Lower(b[i]); p != q && (message.IsAlphanumeric(p) || message.IsAlphanumeric(q)) {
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
	if x.trusted && !x.oneForwardedFor {
		before, _ := x.fieldValue("X-Forwarded-For")
		start := len(x.buf)
		if before != "" {
			x.join(before, ", ")
		}
		x.buf = x.req.Conn.Peer.Addr().Unmap().WithZone("").AppendTo(x.buf)
		hops = x.since(start)
	}
	if x.oneForwardedFor && x.sentFor != "" {
		h.Add(bytesOf(originalForwardedFor), bytesOf(x.sentFor))
	}
	if x.trusted {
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
