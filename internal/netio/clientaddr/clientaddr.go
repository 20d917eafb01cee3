// Package clientaddr says who a connection's client is: the peer, unless the operator
// trusts the peer to name another. It also says when that address may be a proxy's.
package clientaddr

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Trusted is the proxies that may name a client.
type Trusted []netip.Prefix

// ParseTrusted reads addresses and CIDR ranges.
func ParseTrusted(values []string) (Trusted, error) {
	var trusted Trusted
	for _, v := range values {
		prefix, err := ParseRange(v)
		if err != nil {
			return nil, err
		}
		trusted = append(trusted, prefix)
	}
	return trusted, nil
}

// ParseRange reads one address or CIDR range. IPv4-mapped IPv6 becomes IPv4.
func ParseRange(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = canonical(addr)
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, fmt.Errorf("%.60q is not an address or a range such as 10.0.0.0/8", s)
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), nil
}

// Contains reports whether addr is a trusted proxy.
func (t Trusted) Contains(addr netip.Addr) bool {
	addr = canonical(addr)
	return slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// AddrOf returns a TCP or UDP address in the form that keys and ranges use.
func AddrOf(addr net.Addr) netip.AddrPort {
	var ap netip.AddrPort
	switch a := addr.(type) {
	case *net.TCPAddr:
		ap = a.AddrPort()
	case *net.UDPAddr:
		ap = a.AddrPort()
	}
	return netip.AddrPortFrom(canonical(ap.Addr()), ap.Port())
}

func canonical(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
