// Package dialect holds what the Ingress dialects and Gateway API must say alike.
package dialect

import (
	"slices"
	"strings"

	"limpet.dev/limpet/internal/model/finding"
)

// The findings that both make.
const (
	CodeBadValue       finding.Code = "bad-value"
	CodeServiceMissing finding.Code = "service-missing"
	CodeUnsupported    finding.Code = "unsupported"
	CodeGuardClosed    finding.Code = "guard-not-enforced"
	CodeCookieClash    finding.Code = "cookie-name-clash"
)

var framing = []string{"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}

// Frames reports whether a header says where a message ends or what its connection
// does. An edit of one could make a pod see other requests than Limpet did.
func Frames(header string) bool { return slices.Contains(framing, strings.ToLower(header)) }

// CookiePrefix returns what browsers demand of a cookie with this name, in any
// letter case: Secure, and for hostOnly also the path / and no Domain.
func CookiePrefix(name string) (secure, hostOnly bool) {
	name = strings.ToLower(name)
	hostOnly = strings.HasPrefix(name, "__host-")
	return hostOnly || strings.HasPrefix(name, "__secure-"), hostOnly
}
