// Package resume seals and opens the tickets with which clients resume TLS sessions. A ticket
// is good only for the server name that it was issued for, while that has the same certificates.
//
// A TLS 1.3 ticket opens on every replica, and after a restart. It is the number of its hour, in
// four bytes, and then AES-256-GCM's nonce, ciphertext and tag. The key is HKDF-SHA-256 of the
// replicas' secret, the hour, the name, and the certificates with their private keys. So the
// secret alone lets nobody pass for the server, and since a resumed handshake still has a key
// exchange, no secret opens recorded traffic.
//
// A TLS 1.2 ticket crosses the network in the clear, and holds the keys of its session. It is
// sealed under crypto/tls's own keys, which are random, rotate, and end with the process.
package resume

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"slices"
	"time"

	"limpet.dev/limpet/internal/session/cookie"
)

const (
	// A TLS 1.3 ticket opens this many hours after its own, and one before it, where the clock is behind.
	lifetimeHours = 24
	hourSize      = 4
)

// Tickets are those of one set of hosts. They are safe for concurrent use.
type Tickets struct {
	secrets      [][]byte // the first seals
	certificates func(serverName string) []*tls.Certificate
	local        tls.Config // only for its keys
	now          func() time.Time
}

// New returns tickets for the hosts whose certificates that function finds.
func New(keys *cookie.Keys, certificates func(serverName string) []*tls.Certificate) *Tickets {
	return &Tickets{secrets: keys.Derive("limpet tls ticket 1"), certificates: certificates, now: time.Now}
}

// Wrap is for [tls.Config.WrapSession].
func (t *Tickets) Wrap(conn tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
	host := t.digest(conn.ServerName)
	if conn.Version < tls.VersionTLS13 {
		session.Extra = [][]byte{host}
		return t.local.EncryptTicket(conn, session)
	}
	plain, err := session.Bytes()
	if err != nil {
		return nil, err
	}
	hour := binary.BigEndian.AppendUint32(nil, t.hour())
	aead, err := newAEAD(t.secrets[0], host, hour)
	if err != nil {
		return nil, err
	}
	return aead.Seal(hour, nil, plain, nil), nil
}

// Unwrap is for [tls.Config.UnwrapSession]. A ticket that does not open is no error: the client gets a full handshake.
func (t *Tickets) Unwrap(ticket []byte, conn tls.ConnectionState) (*tls.SessionState, error) {
	if len(ticket) < hourSize {
		return nil, nil
	}
	if conn.Version < tls.VersionTLS13 {
		session, err := t.local.DecryptTicket(ticket, conn)
		if session == nil || len(session.Extra) != 1 || !slices.Equal(session.Extra[0], t.digest(conn.ServerName)) {
			return nil, err
		}
		return session, nil
	}
	if age := int64(t.hour()) - int64(binary.BigEndian.Uint32(ticket)); age < -1 || age > lifetimeHours {
		return nil, nil
	}
	host := t.digest(conn.ServerName)
	for _, secret := range t.secrets {
		aead, err := newAEAD(secret, host, ticket[:hourSize])
		if err != nil {
			return nil, err
		}
		if plain, err := aead.Open(nil, nil, ticket[hourSize:], nil); err == nil {
			session, _ := tls.ParseSessionState(plain) // another release of Go may have made it
			return session, nil
		}
	}
	return nil, nil
}

func (t *Tickets) hour() uint32 { return uint32(t.now().Unix() / 3600) }

// digest stands for a name and its certificates, and only those who have their private keys know it.
func (t *Tickets) digest(serverName string) []byte {
	h := sha256.New()
	add := func(b []byte) {
		h.Write(binary.BigEndian.AppendUint32(nil, uint32(len(b))))
		h.Write(b)
	}
	add([]byte(serverName))
	for _, c := range t.certificates(serverName) {
		if c != nil {
			add(c.Certificate[0])
			add(privateBytes(c))
		}
	}
	return h.Sum(nil)
}

func privateBytes(c *tls.Certificate) []byte {
	switch key := c.PrivateKey.(type) {
	case *rsa.PrivateKey:
		return key.D.Bytes()
	case ed25519.PrivateKey:
		return key
	case *ecdsa.PrivateKey:
		if b, err := key.Bytes(); err == nil {
			return b
		}
	}
	return []byte(rand.Text()) // so the ticket never opens
}

func newAEAD(secret, host, hour []byte) (cipher.AEAD, error) {
	key, err := hkdf.Expand(sha256.New, secret, string(host)+string(hour), 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
