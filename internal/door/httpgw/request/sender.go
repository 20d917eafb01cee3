package request

import (
	"net/netip"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// Clients says whose word for a client's address is taken, and hears when the address is in doubt.
type Clients struct {
	clientaddr.Clients
	Doubts *clientaddr.Reporter
	// SecureByPort takes a PROXY header that names port 443 for a sign that the proxy has ended TLS.
	SecureByPort bool
}

// A Sender is what a request shows of where it came from.
type Sender struct {
	Client  netip.Addr
	Trusted bool // the peer is a trusted proxy
	Secure  bool // the client used TLS, to us or to a trusted proxy
	// SaysSecure is an untrusted peer's word for that.
	SaysSecure bool
	// OneForwardedFor makes X-Forwarded-For the client's address alone.
	OneForwardedFor bool
	reported        bool // a doubt about the address
	// named and forwards are as in [clientaddr.Source]. garbled says that a trusted proxy gave no address where one belongs.
	named, forwards, garbled bool
	// sentFor and sentRealIP are X-Forwarded-For and X-Real-IP as they came, believed or not.
	sentFor, sentRealIP string
	sentProto           string // an untrusted peer's X-Forwarded-Proto
	clients             *Clients
}

// claimInitials start the names that identify acts on.
var claimInitials = text.NewSet("XxFfPpSs")

// identify finds who the client is, and drops what an untrusted peer says of that
// before any rule can read it.
func (r *Request) identify() {
	conn := r.Head.Conn
	r.Client, r.Secure, r.named = conn.Peer.Addr().Unmap().WithZone(""), conn.TLS, conn.Named
	r.Secure = r.Secure || conn.Named && r.clients.SecureByPort && conn.Local.Port() == 443
	r.Trusted = r.clients.Trusted.Contains(r.Client)
	r.Head.Header.DelFunc(func(f *message.Field) bool {
		if len(f.Name) == 0 || !claimInitials[f.Name[0]] {
			return false
		}
		if !isProxyClaim(text.View(f.Name)) {
			// CGI and its heirs read Proxy as HTTP_PROXY.
			return f.Is("Proxy") || !r.Trusted && NamesCertificate(f)
		}
		switch r.forwards = !r.Trusted; {
		case f.Is("X-Real-IP"):
			r.sentRealIP = text.View(f.Value)
		case !r.Trusted && f.Is("X-Forwarded-Proto"):
			r.SaysSecure, r.sentProto = namesTLS(text.View(f.Value)), text.View(f.Value)
		case !f.Is("X-Forwarded-For"):
		case r.sentFor == "":
			r.sentFor = text.View(f.Value)
		default:
			r.sentFor = r.extend(r.sentFor, text.View(f.Value))
		}
		return !r.Trusted || f.HasOddName()
	})
	if !r.Trusted {
		return
	}
	if list, ok := r.FieldList("X-Forwarded-Proto"); ok {
		r.Secure = namesTLS(list)
	}
	hops := r.sentFor
	for hops != "" && r.clients.Trusted.Contains(r.Client) {
		var hop string
		if hops, hop = text.CutLast(hops); hop == "" {
			continue
		}
		addr, ok := parseHop(hop)
		if r.garbled = !ok; r.garbled {
			return // nothing to its left can be believed
		}
		r.Client, r.named, r.forwards = addr, true, hops != ""
	}
}

// extend adds a line to a header's list. It copies the list only the first time.
func (r *Request) extend(list, line string) string {
	start := len(r.Buf)
	if strings.HasSuffix(text.View(r.Buf), list) {
		start -= len(list)
	} else {
		r.Join(list)
	}
	r.Join(",", line)
	return text.View(r.Since(start))
}

// Doubt says why Client may not be the client's address.
func (r *Request) Doubt() clientaddr.Doubt {
	if r.garbled {
		return clientaddr.Unnamed
	}
	return r.clients.Judge(clientaddr.Source{Addr: r.Client, Named: r.named, Forwards: r.forwards})
}

// UseClient is called by whatever relies on the client's address, and reports whether that is known.
func (r *Request) UseClient() bool {
	doubt := r.Doubt()
	if !r.reported {
		r.reported = true
		r.clients.Doubts.Report(doubt, r.Client, r.Route)
	}
	return doubt.Known()
}

// claimedClient is for a key that names a forwarding header, or else none. Unless a
// trusted proxy has named the client, it returns that header as it came: like any
// other, it then picks a pod and grants nothing. If it is empty the key is the address.
func (r *Request) claimedClient(header string) (claimed string) {
	switch header {
	case "X-Forwarded-For":
		claimed = r.sentFor
	case "X-Real-IP":
		claimed = r.sentRealIP
	}
	if claimed != "" && (!r.named || !r.Doubt().Known()) {
		return claimed
	}
	r.UseClient()
	return ""
}

// ClientKey is the key of a source of kind ClientIP.
func (r *Request) ClientKey(source *snapshot.Source) affinity.Key {
	if claimed := r.claimedClient(source.Name); claimed != "" {
		return affinity.ValueKey(text.Bytes(claimed))
	}
	return affinity.AddrKey(r.Client)
}

// namesTLS reads the value of X-Forwarded-Proto.
func namesTLS(list string) bool {
	_, proto := text.CutLast(list)
	return strings.EqualFold(proto, "https") || strings.EqualFold(proto, "wss")
}

func isProxyClaim(name string) bool {
	const prefix = "x-forwarded-"
	return len(name) > len(prefix) && message.SameName(name[:len(prefix)], prefix) ||
		message.SameName(name, "x-real-ip") || message.SameName(name, "x-scheme") || message.SameName(name, "forwarded")
}

// NamesCertificate reports whether a field is one in which pods are told of the client's certificate.
func NamesCertificate(f *message.Field) bool {
	const prefix = "ssl-client-"
	return len(f.Name) > len(prefix) && message.SameName(text.View(f.Name[:len(prefix)]), prefix)
}

// parseHop reads an address, which some balancers write with a port.
func parseHop(hop string) (netip.Addr, bool) {
	if inner, bracketed := strings.CutPrefix(hop, "["); bracketed {
		hop, _ = text.Cut(inner, ']')
	} else if strings.Count(hop, ":") == 1 {
		hop, _ = text.Cut(hop, ':')
	}
	addr, err := netip.ParseAddr(hop)
	return addr.Unmap().WithZone(""), err == nil
}

// ClientText formats the client's address, which on one connection rarely changes.
func (r *Request) ClientText() []byte {
	if r.Client != r.formatted.addr {
		r.formatted.addr, r.formatted.text = r.Client, r.Client.AppendTo(r.formatted.text[:0])
	}
	return r.formatted.text
}
