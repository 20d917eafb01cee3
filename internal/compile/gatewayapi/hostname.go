package gatewayapi

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

func checkHost(field, host string, wildcard bool) *problem {
	name, example := host, "app.example.com"
	if wildcard {
		name, example = strings.TrimPrefix(host, "*."), example+" or *.example.com"
	}
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return nil
	}
	return invalid(field, fmt.Sprintf("%.256q is not a host name", host), "write a lower-case name without a port, such as "+example)
}

// covers reports whether every request for host is one for pattern. A wildcard
// stands for one label or more, and the empty name for every host.
func covers(pattern, host string) bool {
	suffix, wildcard := strings.CutPrefix(pattern, "*")
	return pattern == "" || pattern == host || wildcard && strings.HasSuffix(host, suffix)
}

// coverers yields every pattern that covers host, narrowest first.
func coverers(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(host) && host != "" {
			_, parent, ok := strings.Cut(strings.TrimPrefix(host, "*."), ".")
			if host = ""; ok {
				host = "*." + parent
			}
		}
	}
}

// intersect returns the hosts that a route serves on a listener.
func intersect(listener string, route []string) []string {
	if len(route) == 0 {
		return []string{listener}
	}
	var hosts []string
	for _, host := range route {
		if covers(host, listener) {
			host = listener
		}
		if covers(listener, host) && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
