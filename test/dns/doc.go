// Package dns tests the DNS door behind a real CoreDNS, with real resolvers.
package dns
