package cookie

import (
	"slices"
	"strings"
)

// IsBalancerName reports whether a cookie's name is the default of one of the
// dialects, which no user has chosen.
func IsBalancerName(name string) bool {
	return strings.HasPrefix(name, "limpet-") || strings.HasPrefix(name, "INGRESSCOOKIE") || strings.HasPrefix(name, "GCLB")
}

// IsFrameworkName reports whether a name is that of a common framework's session
// cookie. Some of these take any value that they are sent for a session id.
func IsFrameworkName(name string) bool {
	return slices.Contains([]string{"JSESSIONID", "PHPSESSID", "connect.sid", "ASP.NET_SessionId", "laravel_session", "sessionid"}, name)
}

// InDomain reports whether browsers take a cookie with that Domain, which may be
// empty, from a host in lower case.
func InDomain(domain, host string) bool {
	domain = strings.TrimPrefix(domain, ".")
	i := len(host) - len(domain)
	return domain == "" || i >= 0 && strings.EqualFold(host[i:], domain) && (i == 0 || host[i-1] == '.')
}
