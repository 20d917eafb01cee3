package netfilter

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// A Rule is statements that run in order, until one does not match.
type Rule []Statement

// A Statement is one of the types below. Its String is nft's syntax.
type Statement interface{ fmt.Stringer }

// A Field is a part of a packet, by its name in nft.
type Field string

// The fields that do not depend on the family.
const (
	L4Proto  Field = "meta l4proto"
	DestPort Field = "th dport"
	Priority Field = "meta priority"
)

const (
	source4, dest4 Field = "ip saddr", "ip daddr"
	source6, dest6 Field = "ip6 saddr", "ip6 daddr"
)

func (f Family) header() string {
	if f == IPv4 {
		return "ip"
	}
	return "ip6"
}

// Source is the field that holds the source address.
func (f Family) Source() Field { return Field(f.header() + " saddr") }

// Dest is the field that holds the destination address.
func (f Family) Dest() Field { return Field(f.header() + " daddr") }

// A Lookup finds the concatenation of fields in a set, and matches if it is there.
type Lookup struct {
	Key []Field
	Set string
}

func (l Lookup) String() string { return l.text("") }

func (l Lookup) text(operator string) string {
	return fmt.Sprintf("%s %s@%s", join(l.Key, " . ", func(f Field) string { return string(f) }), operator, l.Set)
}

// Dispatch goes to the chain that a map gives.
type Dispatch Lookup

func (d Dispatch) String() string { return Lookup(d).text("vmap ") }

// LoadPriority sets [Priority] to what a map gives.
type LoadPriority Lookup

func (l LoadPriority) String() string { return "meta priority set " + Lookup(l).text("map ") }

// DNAT sends the connection to the address and port that a map gives.
type DNAT struct {
	Family Family
	To     Lookup
}

func (d DNAT) String() string { return "dnat " + d.Family.header() + " to " + d.To.text("map ") }

// HashPriority sets [Priority] to a hash of a field, from Offset to below Offset+Modulus.
type HashPriority struct {
	Of                    Field
	Modulus, Seed, Offset uint32
}

func (h HashPriority) String() string {
	return fmt.Sprintf("meta priority set jhash %s mod %d seed %#x offset %d", h.Of, h.Modulus, h.Seed, h.Offset)
}

// ClearPriority sets [Priority] to zero.
type ClearPriority struct{}

func (ClearPriority) String() string { return "meta priority set none" }

// HasPriority matches unless [Priority] is zero.
type HasPriority struct{}

func (HasPriority) String() string { return "meta priority != none" }

// Remember maps a field to [Priority] in a dynamic map, and matches unless the map
// is full. An element that is there keeps its value, and gets the new timeout.
type Remember struct {
	Set     string
	Key     Field
	Timeout time.Duration
}

func (r Remember) String() string {
	return fmt.Sprintf("update @%s { %s timeout %s : meta priority }", r.Set, r.Key, durationText(r.Timeout))
}

// Forget takes a field out of a dynamic map.
type Forget struct {
	Set string
	Key Field
}

func (f Forget) String() string {
	return fmt.Sprintf("delete @%s { %s : meta priority }", f.Set, f.Key)
}

// InPrefix matches an address within a prefix or, with Not, outside it.
type InPrefix struct {
	Field  Field
	Prefix netip.Prefix
	Not    bool
}

func (p InPrefix) String() string {
	if p.Not {
		return fmt.Sprintf("%s != %s", p.Field, p.Prefix.Masked())
	}
	return fmt.Sprintf("%s %s", p.Field, p.Prefix.Masked())
}

// OnNode matches if the source address or, with Dest, the destination is this host's.
type OnNode struct{ Dest bool }

func (o OnNode) String() string {
	if o.Dest {
		return "fib daddr type local"
	}
	return "fib saddr type local"
}

// SetLabel sets one of a connection's 128 label bits.
type SetLabel uint8

func (l SetLabel) String() string { return fmt.Sprintf("ct label set %d", uint8(l)) }

// HasLabel matches a connection with that label bit.
type HasLabel uint8

func (l HasLabel) String() string { return fmt.Sprintf("ct label %d", uint8(l)) }

// Count adds the packet to a named counter.
type Count string

func (c Count) String() string { return `counter name "` + string(c) + `"` }

// Goto continues in a chain, and does not come back.
type Goto string

func (g Goto) String() string { return "goto " + string(g) }

// Masquerade gives the connection this host's address and a random port as its source.
type Masquerade struct{}

func (Masquerade) String() string { return "masquerade fully-random" }

func (r Rule) String() string {
	return join(r, " ", Statement.String)
}

func join[T any](items []T, separator string, text func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = text(item)
	}
	return strings.Join(parts, separator)
}

func durationText(d time.Duration) string {
	var b strings.Builder
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
		if n := int64(d / unit.size); n > 0 {
			fmt.Fprintf(&b, "%d%s", n, unit.name)
		}
		d %= unit.size
	}
	return b.String()
}
