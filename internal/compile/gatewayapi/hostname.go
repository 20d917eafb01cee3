package gatewayapi

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/compile/dialect"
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

// intersect returns the hosts that a route serves on a listener.
func intersect(listener string, route []string) []string {
	if len(route) == 0 {
		return []string{listener}
	}
	var hosts []string
	for _, host := range route {
		if dialect.Covers(host, listener) {
			host = listener
		}
		if dialect.Covers(listener, host) && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
