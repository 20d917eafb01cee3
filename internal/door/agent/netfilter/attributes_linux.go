package netfilter

import (
	"encoding/binary"
	"iter"
	"strings"

	"golang.org/x/sys/unix"
)

// attributes are netlink attributes, or the value of one. Reading them allocates
// nothing, which counts in a conntrack table of a million flows.
type attributes []byte

// all yields each attribute's type and value, up to the first that is malformed.
func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		for len(a) >= unix.NLA_HDRLEN {
			size, kind := int(binary.NativeEndian.Uint16(a)), binary.NativeEndian.Uint16(a[2:])
			if size < unix.NLA_HDRLEN || size > len(a) || !yield(kind&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER), a[unix.NLA_HDRLEN:size]) {
				return
			}
			a = a[min(len(a), size+padding(size)):]
		}
	}
}

// get follows a path of nested attributes. It returns nil if one is missing.
func (a attributes) get(path ...uint16) attributes {
	for _, want := range path {
		var found attributes
		for kind, value := range a.all() {
			if kind == want {
				found = value
				break
			}
		}
		a = found
	}
	return a
}

// number reads a big-endian integer of any size.
func (a attributes) number() (n uint64) {
	for _, b := range a {
		n = n<<8 | uint64(b)
	}
	return n
}

func (a attributes) text() string { return strings.TrimSuffix(string(a), "\x00") }

func padding(size int) int { return -size & (unix.NLA_ALIGNTO - 1) }

// put appends an attribute. Callers keep values under netlink's 64 KiB.
func (a attributes) put(kind uint16, value []byte) attributes {
	a = binary.NativeEndian.AppendUint16(a, uint16(unix.NLA_HDRLEN+len(value)))
	a = binary.NativeEndian.AppendUint16(a, kind)
	return append(append(a, value...), make([]byte, padding(len(value)))...)
}

func (a attributes) putNested(kind uint16, value attributes) attributes {
	return a.put(kind|unix.NLA_F_NESTED, value)
}

func (a attributes) putText(kind uint16, s string) attributes {
	return a.put(kind, append([]byte(s), 0))
}

func (a attributes) putUint32(kind uint16, n uint32) attributes {
	return a.put(kind, binary.BigEndian.AppendUint32(nil, n))
}

// none starts a list of attributes.
var none attributes
