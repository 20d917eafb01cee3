// Package netfilter describes one nftables table, prints it as nft would read it,
// and talks to the kernel's nftables and conntrack over netlink.
//
// It covers only what the node agent needs. Everything that it can send has a
// text form, so that a dry run shows the real thing and nft can list and restore it.
package netfilter

import (
	"encoding/binary"
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
)

// A Table is the contents of a table of the inet family, or a part of them.
type Table struct {
	Counters []string
	Sets     []Set
	Chains   []Chain
}

// A Chain is a list of rules. With a hook it is a base chain of type nat.
type Chain struct {
	Name     string
	Hook     Hook
	Priority int32
	Rules    []Rule
}

// A Hook is a place in a packet's path, by its name in nft.
type Hook string

// The hooks that a base chain can have.
const (
	Prerouting  Hook = "prerouting"
	Output      Hook = "output"
	Postrouting Hook = "postrouting"
)

// A Set is a set or, if it has a Value, a map.
type Set struct {
	Name       string
	Key, Value []Type
	Kind       SetKind
	Elements   []Element
}

// SetKind says how a set's elements come and match.
type SetKind uint8

const (
	// Exact elements match one key.
	Exact SetKind = iota
	// Interval elements match a range of [Token] keys.
	Interval
	// Dynamic elements are added by packets and expire. [Diff] leaves them alone.
	Dynamic
)

// MaxDynamic is how many elements the kernel lets packets add to a [Dynamic] set.
// Asking for a size would allocate its buckets at once: a megabyte for each set.
const MaxDynamic = 65535

// An Element is an entry of a set.
type Element struct {
	Key Data
	// Last is the end of an [Interval] element, inclusive.
	Last Data
	// Value is the name of the chain to go to, if the map holds verdicts.
	Value Data
	// Comment is for people. It is cut to size and to harmless characters.
	Comment string
	// Life is how long a [Dynamic] element has left.
	Life time.Duration
}

// A Type is a data type, by the number that nft gives it.
type Type uint32

// The types in use. A Token is what nft calls a classid: the type of [Priority].
const (
	Verdict Type = 1
	Addr4   Type = 7
	Addr6   Type = 8
	Proto   Type = 12
	Port    Type = 13
	Token   Type = 23
)

// size is that of the type in a register.
func (t Type) size() int {
	if t == Addr6 {
		return 16
	}
	return 4
}

// Data is a concatenation of values as the kernel holds them. Join them with +.
type Data string

// AddrData is an [Addr4] or [Addr6].
func AddrData(a netip.Addr) Data { return Data(a.AsSlice()) }

// PortData is a [Port].
func PortData(p uint16) Data { return Data([]byte{byte(p >> 8), byte(p), 0, 0}) }

// TokenData is a [Token].
func TokenData(t uint32) Data { return Data(binary.NativeEndian.AppendUint32(nil, t)) }

// IANA's protocol numbers.
const (
	protoTCP = 6
	protoUDP = 17
)

// ProtoData is a [Proto], for TCP or UDP.
func ProtoData(p affinity.Protocol) Data {
	if p == affinity.UDP {
		return Data([]byte{protoUDP, 0, 0, 0})
	}
	return Data([]byte{protoTCP, 0, 0, 0})
}

// Addr reads an [Addr4] or [Addr6].
func (d Data) Addr() netip.Addr {
	a, _ := netip.AddrFromSlice([]byte(d))
	return a
}

// Token reads a [Token]. It is zero for anything else.
func (d Data) Token() uint32 {
	if len(d) != 4 {
		return 0
	}
	return binary.NativeEndian.Uint32([]byte(d))
}

// A Family is an IP version.
type Family uint8

// The families.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// FamilyOf returns the family of an address.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4
	}
	return IPv6
}

// Type is that of the family's addresses.
func (f Family) Type() Type {
	if f == IPv4 {
		return Addr4
	}
	return Addr6
}

// A Flow is a TCP or UDP entry of the conntrack table.
type Flow struct {
	Protocol affinity.Protocol
	// Client called Called, and Server answers: they differ after a translation.
	Client, Called, Server netip.AddrPort
	// Open is set for UDP, and for TCP while either side can still send.
	Open bool
	// handle is the attributes that name this very entry to the kernel.
	handle []byte
}
