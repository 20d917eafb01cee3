package rules

import (
	"net/netip"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// LogsIn reports whether a request's header has credentials for its whole connection.
func LogsIn(h message.Header) bool {
	for i := range h {
		if h[i].Is("Authorization") && isConnectionScheme(text.View(h[i].Value)) {
			return true
		}
	}
	return false
}

// ContinuesLogin reports whether a WWW-Authenticate value is the next step of such a
// login, and not just the offer of one.
func ContinuesLogin(challenges []byte) bool {
	for challenge := range strings.SplitSeq(text.View(challenges), ",") {
		if scheme, token := text.Cut(text.Trim(challenge), ' '); token != "" && isConnectionScheme(scheme) {
			return true
		}
	}
	return false
}

var connectionSchemes = []string{"NTLM", "Nego", "Kerberos"} // Nego starts Negotiate and Nego2

// isConnectionScheme asks for no space after the name, since not every server does.
func isConnectionScheme(s string) bool {
	return slices.ContainsFunc(connectionSchemes, func(scheme string) bool {
		return len(s) >= len(scheme) && strings.EqualFold(s[:len(scheme)], scheme)
	})
}

// Sender returns the client's address, and whether its connection may carry other users'
// requests too. Browsers leave HTTP/2 to log in a connection, and proxies do not.
func (x *Exchange) Sender() (client netip.Addr, shared bool) {
	_, via := x.req.Head.Header.Get("Via")
	return x.req.Client, x.req.Trusted || x.req.Doubt() != clientaddr.NoDoubt || via || x.req.Head.Proto == "HTTP/2.0"
}

// Prefer makes m the Member of a forwarded request that has no session, if m can serve
// it. It reports whether m is the Member.
func (x *Exchange) Prefer(m *affinity.Member) bool {
	if x.choice.Reason == affinity.ReasonBalanced && x.backend.pool.Member(m.ID()) == m && serves(m) {
		x.turnTo(affinity.Choice{Member: m, Reason: affinity.ReasonBalanced})
	}
	return x.Member == m
}
