package dialect

import (
	"fmt"
	"iter"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ParseHost returns a rule's host in lower case. The API server checks hosts,
// but nothing checks a file's.
func ParseHost(text string) (string, *Problem) {
	host := strings.ToLower(strings.TrimSuffix(text, "."))
	if text != "" && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
		return "", Bad(fmt.Sprintf("%.80q is not a host name", text), "write one such as shop.example.com or *.example.com, without a port")
	}
	return host, nil
}

// DescribeHost names a host, also the empty one, for a finding.
func DescribeHost(host string) string {
	if host == "" {
		return "rules without a host"
	}
	return host
}

// ParentOf returns the host without its first label.
func ParentOf(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return parent
}

// WildcardOver returns the wildcard that stands for the host's first label.
func WildcardOver(host string) string { return "*." + ParentOf(host) }

// Covers reports whether every request for host is one for pattern. A wildcard
// stands for one label or more, and the empty name for every host.
func Covers(pattern, host string) bool {
	suffix, wildcard := strings.CutPrefix(pattern, "*")
	return pattern == "" || pattern == host || wildcard && strings.HasSuffix(host, suffix)
}

// Coverers yields every pattern that covers host, narrowest first.
func Coverers(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(host) && host != "" {
			_, parent, ok := strings.Cut(strings.TrimPrefix(host, "*."), ".")
			if host = ""; ok {
				host = "*." + parent
			}
		}
	}
}
