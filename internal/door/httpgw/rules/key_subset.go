package rules

import (
	"encoding/binary"
	"math/rand/v2"

	"limpet.dev/limpet/affinity"
)

// A subset turns a key into one of so many, at random. Each is placed and pinned like any
// other, so a key keeps its pods through a scale-up.
type subset uint64

func newSubset(b *backend) stage { return when(b.Policy.Subset > 1, subset(b.Policy.Subset)) }

func (size subset) run(x *Exchange) Step {
	if s := &x.session; s.Mode == affinity.Pinned {
		s.Key = nthOfSubset(s.Key, rand.Uint64N(uint64(size)))
	}
	return next
}

func nthOfSubset(key affinity.Key, n uint64) affinity.Key {
	binary.BigEndian.PutUint64(key[:], binary.BigEndian.Uint64(key[:])+n)
	return key
}
