package nginx

import (
	"net/netip"
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// An accessRule is an allow or a deny. Its range is not valid for all.
type accessRule struct {
	allows bool
	prefix netip.Prefix
}

func (s *snippet) readAccess(b *block, d *directive) *dialect.Problem {
	rule := accessRule{allows: d.name == "allow"}
	if d.args[0] != "all" {
		prefix, err := clientaddr.ParseRange(d.args[0])
		if err != nil {
			return dialect.Bad("cannot be used: "+err.Error(), "write an address, a range such as 10.0.0.0/8, or all")
		}
		rule.prefix, s.readsAddress = prefix.Masked(), true
	}
	s.restricts, b.access = s.restricts || !rule.allows, append(b.access, rule)
	return nil
}

// addressLists are access rules, in which the first match counts, as a guard's lists, in which a deny does.
type addressLists struct {
	allow, deny []netip.Prefix
	// all is the rule for every other address, if there is one.
	all *accessRule
}

// maxRanges bounds what a block's denies become when the earlier allows are cut out of them.
const maxRanges = 4096

var errRanges = dialect.Bad("the allow and deny rules make more than 4096 ranges", "put each deny before the allows that it overlaps, or end with deny all")

func listsOf(rules []accessRule) (l *addressLists, p *dialect.Problem) {
	if rules == nil {
		return nil, nil
	}
	l = new(addressLists)
	for _, rule := range rules {
		switch {
		case !rule.prefix.IsValid():
			l.all = &rule
			return l, nil
		case rule.allows:
			l.allow = append(l.allow, rule.prefix)
		default:
			if l.deny = appendWithout(l.deny, rule.prefix, l.allow); len(l.deny) > maxRanges {
				return nil, errRanges
			}
		}
	}
	return l, nil
}

// appendWithout appends the parts of a range that are in none of the holes.
func appendWithout(list []netip.Prefix, p netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	holes = slices.DeleteFunc(slices.Clone(holes), func(hole netip.Prefix) bool { return !hole.Overlaps(p) })
	switch {
	case len(holes) == 0:
		return append(list, p)
	case len(list) > maxRanges, slices.ContainsFunc(holes, func(hole netip.Prefix) bool { return hole.Bits() <= p.Bits() }):
		return list
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	list = appendWithout(list, netip.PrefixFrom(p.Addr(), p.Bits()+1), holes)
	return appendWithout(list, netip.PrefixFrom(upper, p.Bits()+1), holes)
}

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// hasOtherWay reports whether an allowed address would spare a client the guard's other checks.
func hasOtherWay(g *snapshot.Guard) bool {
	return g != nil && g.AnyOne && (g.Basic != nil || g.External != nil)
}

// after returns a guard that has these lists after its own deny list. Its own allow list leaves them nothing to decide.
func (l *addressLists) after(own *snapshot.Guard) *snapshot.Guard {
	g := dialect.OrZero(own)
	if l == nil || g.Allow != nil {
		return own
	}
	g.Deny = joined(g.Deny, l.deny)
	switch deniesRest := l.all != nil && !l.all.allows; {
	case deniesRest && l.allow == nil:
		g.Deny = everyone
	case deniesRest, l.all == nil && hasOtherWay(own):
		g.Allow = l.allow
	case hasOtherWay(own):
		g.Allow = everyone
	case len(l.deny) == 0:
		return own
	}
	return &g
}
