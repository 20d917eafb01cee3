// Package cookie seals and opens the value of Limpet's cookie: a session and the
// ticket that names its pod, unreadable and unforgeable without the secret.
//
// A value is the digit 1, then unpadded base64url of AES-256-GCM's nonce,
// ciphertext and tag. The key is HKDF-SHA-256 of the secret, and the associated
// data is the pool's name. The plaintext, big-endian, is:
//
//	16  session key       8  ticket's pod      6  start, in Unix milliseconds
//	 8  XXH64 of scope    8  ticket's time     6  time of sealing, likewise
//	                      8  ticket's version
//
// with the columns in order from left to right.
package cookie

import (
	"encoding/base64"
	"encoding/binary"
	"strings"

	"github.com/cespare/xxhash/v2"

	"limpet.dev/limpet/affinity"
)

const (
	version   = '1'
	plainLen  = 60
	sealedLen = 12 + plainLen + 16

	// Len is the length of every value.
	Len = 1 + (sealedLen*8+5)/6
)

var encoding = base64.RawURLEncoding.Strict()

// A Session is what a value carries.
type Session struct {
	Key    affinity.Key
	Ticket affinity.Ticket
	// Started and Sealed are when the session began and when this value was
	// made, in Unix milliseconds.
	Started, Sealed int64
	// Retired is set by opening, if the value is under a secret other than the first.
	Retired bool
}

// A Seal makes and opens the values of one pool and scope.
type Seal struct {
	keys  *Keys
	pool  []byte
	scope uint64
}

// For returns the seal of a pool, named namespace/name, and a scope within it.
func (k *Keys) For(pool, scope string) *Seal {
	return &Seal{keys: k, pool: []byte(pool), scope: Scope(scope)}
}

// Scope returns a scope as values carry it.
func Scope(text string) uint64 { return xxhash.Sum64String(text) }

// Scope returns the one in which the seal makes values.
func (s *Seal) Scope() uint64 { return s.scope }

// IsValue reports whether text has the form of a value, whoever sealed it.
func IsValue(text string) bool {
	return len(text) == Len && text[0] == version && !strings.ContainsFunc(text, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
	})
}

// Open returns the session in a value that was sealed for the pool, in any scope.
// It is for tools that explain a cookie; it does not say whether the session has ended.
func (k *Keys) Open(pool, value string) (Session, bool) {
	value, _, _ = strings.Cut(value, ".") // a spare cookie may have a mark there
	s, _, ok := k.open(new(Scratch), []byte(pool), []byte(value))
	return s, ok
}

// Scratch is the memory that lets a [Seal] work without allocating. It remembers
// the last value opened, which a connection mostly sends again. The zero value
// is ready; it is not safe for concurrent use.
type Scratch struct {
	sealed [sealedLen]byte
	plain  [plainLen]byte

	seal    *Seal
	value   [Len]byte
	session Session
	scope   uint64
}

// Append appends a new value for the session to dst.
func (s *Seal) Append(dst []byte, w *Scratch, session Session) []byte {
	b := append(w.plain[:0], session.Key[:]...)
	b = binary.BigEndian.AppendUint64(b, s.scope)
	b = binary.BigEndian.AppendUint64(b, uint64(session.Ticket.Pod))
	b = binary.BigEndian.AppendUint64(b, uint64(session.Ticket.Placed))
	b = binary.BigEndian.AppendUint64(b, session.Ticket.Version)
	b = appendUint48(appendUint48(b, session.Started), session.Sealed)
	return encoding.AppendEncode(append(dst, version), s.keys.aeads[0].Seal(w.sealed[:0], nil, b, s.pool))
}

// Open returns the session in a value, if this seal made it.
func (s *Seal) Open(w *Scratch, value []byte) (Session, bool) {
	if session, scope, ok := s.OpenAny(w, value); ok && scope == s.scope {
		return session, true
	}
	return Session{}, false
}

// OpenAny returns the session in a value that was sealed for the seal's pool, and
// the scope in which it was.
func (s *Seal) OpenAny(w *Scratch, value []byte) (session Session, scope uint64, ok bool) {
	if w.seal == s && len(value) == Len && sameValue(&w.value, (*[Len]byte)(value)) {
		return w.session, w.scope, true
	}
	if session, scope, ok = s.keys.open(w, s.pool, value); ok {
		w.seal, w.value, w.session, w.scope = s, [Len]byte(value), session, scope
	}
	return session, scope, ok
}

// sameValue takes the same time wherever two values differ: behind a front proxy
// one connection carries many clients' cookies. It is subtle.ConstantTimeCompare
// by words, at an eighth of the cost.
func sameValue(a, b *[Len]byte) bool {
	word := func(b []byte) uint64 { return binary.NativeEndian.Uint64(b) } // a method value is not inlined
	diff := word(a[Len-8:]) ^ word(b[Len-8:])
	for i := 0; i < Len-8; i += 8 {
		diff |= word(a[i:]) ^ word(b[i:])
	}
	return diff == 0
}

func (k *Keys) open(w *Scratch, pool, value []byte) (s Session, scope uint64, ok bool) {
	if len(value) != Len || value[0] != version {
		return s, 0, false
	}
	if n, err := encoding.Decode(w.sealed[:], value[1:]); err != nil || n != sealedLen {
		return s, 0, false
	}
	for i, aead := range k.aeads {
		b, err := aead.Open(w.plain[:0], nil, w.sealed[:], pool)
		if err != nil {
			continue
		}
		word := binary.BigEndian.Uint64
		return Session{
			Key:     affinity.Key(b[:16]),
			Ticket:  affinity.Ticket{Pod: affinity.PodID(word(b[24:])), Placed: int64(word(b[32:])), Version: word(b[40:])},
			Started: uint48(b[48:]),
			Sealed:  uint48(b[54:]),
			Retired: i > 0,
		}, word(b[16:]), true
	}
	return s, 0, false
}

func appendUint48(b []byte, v int64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(v>>32)), uint32(v))
}

func uint48(b []byte) int64 {
	return int64(binary.BigEndian.Uint16(b))<<32 | int64(binary.BigEndian.Uint32(b[2:]))
}
