package affinity

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
)

// A Key identifies a session within a pool. It is a digest, because the values
// behind keys are often secrets: the first 16 bytes of SHA-256 over one byte
// that names the key's space, then the value.
type Key [16]byte

// These bytes are part of every stored pin and of placement. They never change.
const (
	spaceAddr    = 'a'
	spaceValue   = 'v'
	spaceLearned = 'l'
)

// AddrKey returns the key of a client address. An IPv4-mapped IPv6 address
// equals its IPv4 address, and zones are ignored.
func AddrKey(addr netip.Addr) Key {
	b := addr.As16()
	return digest(spaceAddr, b[:])
}

// ValueKey returns the key of a value, such as a room, whether a request names it
// or a pod hands it out.
func ValueKey(value []byte) Key { return digest(spaceValue, value) }

// LearnedKey returns the key under which earlier releases pin a value that a pod
// hands out. See [Pool.KeyOf].
func LearnedKey(value []byte) Key { return digest(spaceLearned, value) }

// RandomKey returns the key of a new session in mode [Carried] or [Opening].
func RandomKey() Key {
	var k Key
	_, _ = rand.Read(k[:]) // documented never to fail
	return k
}

// ticketMark ends the keys of sessions in mode [Carried], wherever they are kept.
// A store so holds them like any other pin, and no digest can be taken for one.
const ticketMark = "\x00ticket\x00"

// ofTicket keeps the half of the key that placement reads.
func (k Key) ofTicket() Key {
	copy(k[8:], ticketMark)
	return k
}

func (k Key) isOfTicket() bool { return string(k[8:]) == ticketMark }

// SameSession reports whether two keys name one session. A [Store] keeps only half of
// the key of a session in mode [Carried], and a [Move] may have it in that form.
func (k Key) SameSession(other Key) bool {
	return k == other || k.ofTicket() == other || k == other.ofTicket()
}

func digest(space byte, value []byte) Key {
	var sum [sha256.Size]byte
	var short [128]byte
	short[0] = space
	if n := copy(short[1:], value); n == len(value) {
		sum = sha256.Sum256(short[:1+n])
	} else {
		h := sha256.New()
		h.Write(short[:1])
		h.Write(value)
		h.Sum(sum[:0])
	}
	return Key(sum[:len(Key{})])
}

// String returns the key as 32 hexadecimal digits.
func (k Key) String() string { return hex.EncodeToString(k[:]) }

// ParseKey reads what [Key.String] writes.
func ParseKey(s string) (Key, error) {
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(Key{}) {
		return Key{}, fmt.Errorf("%.40q is not a key digest: want 32 hexadecimal digits", s)
	}
	return Key(b), nil
}
