package clientaddr

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// DefaultDirect leaves out private addresses, from which balancers and nodes connect.
var DefaultDirect = []string{"public", "loopback"}

// A class is a set of kinds of address.
type class uint8

const (
	public class = 1 << iota
	loopback
	private
	everyClass = public | loopback | private
)

var (
	classWords     = map[string]class{"none": 0, "public": public, "loopback": loopback, "all": everyClass}
	loopbackRanges = mustParse("127.0.0.0/8", "::1")
	// privateRanges are those that the internet does not route, and that clusters use.
	privateRanges = mustParse("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16",
		"198.18.0.0/15", "240.0.0.0/4", "fc00::/7", "fe80::/10")
)

func mustParse(values ...string) Trusted {
	ranges, err := ParseTrusted(values)
	if err != nil {
		panic(err)
	}
	return ranges
}

// longest returns the length of the narrowest range that has all of p, or -1.
func (t Trusted) longest(p netip.Prefix) int {
	bits := -1
	for _, r := range t {
		if r.Bits() <= p.Bits() && r.Contains(p.Addr()) {
			bits = max(bits, r.Bits())
		}
	}
	return bits
}

// classOf takes a range for public unless all of it is of another kind.
func classOf(p netip.Prefix) class {
	switch {
	case loopbackRanges.longest(p) >= 0:
		return loopback
	case privateRanges.longest(p) >= 0:
		return private
	}
	return public
}

// Direct is the addresses that are clients' own, and no proxy's. The zero value is "all".
type Direct struct {
	// ranges are the operator's statement, and hold whatever a peer sends.
	ranges Trusted
	// without is what the words leave out. The words hold only for a peer that shows no sign of being a proxy.
	without class
}

// ParseDirect reads addresses, CIDR ranges and the words all, public, loopback and none.
func ParseDirect(values []string) (Direct, error) {
	d := Direct{without: everyClass}
	for _, v := range values {
		if c, isWord := classWords[strings.TrimSpace(v)]; isWord {
			d.without &^= c
			continue
		}
		prefix, err := ParseRange(v)
		if err != nil {
			return d, fmt.Errorf("%w, nor all, public, loopback or none", err)
		}
		d.ranges = append(d.ranges, prefix)
	}
	return d, nil
}

// Clients says how a door learns its clients' addresses.
type Clients struct {
	Trusted Trusted
	Direct  Direct
}

// Hidden reports whether the settings leave no way to know any client's address.
func (c Clients) Hidden() bool {
	return len(c.Trusted) == 0 && len(c.Direct.ranges) == 0 && c.Direct.without == everyClass
}

// MayKnow reports whether any address of the range can be known as a client's.
func (c Clients) MayKnow(p netip.Prefix) bool {
	if slices.ContainsFunc(c.Direct.ranges, p.Overlaps) {
		return true
	}
	return c.Trusted.longest(p) < 0 && (len(c.Trusted) > 0 || classOf(p)&c.Direct.without == 0)
}

// A Source is the last address that a door can follow a request back to.
type Source struct {
	Addr netip.Addr
	// Named says that a trusted proxy gave the address, and not the socket.
	Named bool
	// Forwards says that the address itself claimed to speak for another.
	Forwards bool
}

// A Doubt is a reason to think that an address is a proxy's.
type Doubt uint8

// The doubts.
const (
	NoDoubt Doubt = iota
	// Overruled is a sign of a proxy at an address that is taken for the client's all the same.
	Overruled
	// UntrustedProxy is a peer that names a client and may not.
	UntrustedProxy
	// NotDirect is a peer that names nobody, and is not among the direct clients.
	NotDirect
	// Unnamed is a trusted proxy that gives no client's address.
	Unnamed
	doubts
)

// Known reports whether the address may stand for the client in a guard.
func (d Doubt) Known() bool { return d <= Overruled }

// Judge says whether s is a client. What a peer sends can only count against that
// same request: nothing is remembered.
func (c Clients) Judge(s Source) Doubt {
	p := netip.PrefixFrom(s.Addr, s.Addr.BitLen())
	direct, trusted := c.Direct.ranges.longest(p), c.Trusted.longest(p)
	switch {
	case trusted > direct:
		return Unnamed
	case !s.Forwards && (direct >= 0 || s.Named || classOf(p)&c.Direct.without == 0):
		return NoDoubt
	case !s.Forwards:
		return NotDirect
	case direct >= 0, s.Named && classOf(p) == public: // such as an office's own proxy
		return Overruled
	}
	return UntrustedProxy
}
