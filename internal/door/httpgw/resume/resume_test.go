package resume

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

var modern = tls.ConnectionState{Version: tls.VersionTLS13, ServerName: "a.test"}

func ticketsAt(keys *cookie.Keys, pair *tls.Certificate, now time.Time) *Tickets {
	t := New(keys, func(string) []*tls.Certificate { return []*tls.Certificate{pair} })
	t.now = func() time.Time { return now }
	return t
}

func issue(t process.T, by *Tickets) []byte {
	// A server's session of TLS 1.3 with a secret of one byte, as crypto/tls writes it.
	session, err := tls.ParseSessionState(slices.Concat([]byte{3, 4, 1, 0x13, 1}, make([]byte, 8), []byte{1, 7}, make([]byte, 11)))
	process.Check(t, err)
	ticket, err := by.Wrap(modern, session)
	process.Check(t, err)
	return ticket
}

func opens(t process.T, at *Tickets, ticket []byte) bool {
	session, err := at.Unwrap(ticket, modern)
	process.Check(t, err)
	return session != nil
}

func TestATicketLastsADayAndOutlastsAClocksSkew(t *testing.T) {
	keys, pair := cookie.Random(), &certs.NewCA(t).Issue("a.test").Certificate
	for _, issued := range []time.Time{time.Unix(1800000000, 0), time.Unix(1800003599, 0)} { // an hour's two ends
		ticket := issue(t, ticketsAt(keys, pair, issued))
		for after, want := range map[time.Duration]bool{-2 * time.Hour: false, -time.Hour: true, 0: true, 24 * time.Hour: true, 25 * time.Hour: false} {
			if got := opens(t, ticketsAt(keys, pair, issued.Add(after)), ticket); got != want {
				t.Errorf("after %v, it opens: %v", after, got)
			}
		}
	}
}

func TestNoByteOfATicketCanChange(t *testing.T) {
	tickets := ticketsAt(cookie.Random(), &certs.NewCA(t).Issue("a.test").Certificate, time.Now())
	ticket := issue(t, tickets)
	for i := range ticket {
		changed := slices.Clone(ticket)
		if changed[i] ^= 1; opens(t, tickets, changed) || opens(t, tickets, ticket[:i]) {
			t.Errorf("it opens with byte %d changed, or cut there", i)
		}
	}
}

func TestTheSecretOpensNothingWithoutThePrivateKey(t *testing.T) {
	keys, leaf := cookie.Random(), certs.NewCA(t).Issue("a.test").Certificate.Certificate
	for name, newKey := range map[string]func() (any, error){
		"ECDSA":   func() (any, error) { return certs.NewCA(t).PrivateKey, nil },
		"RSA":     func() (any, error) { return rsa.GenerateKey(rand.Reader, 1024) },
		"Ed25519": func() (any, error) { _, key, err := ed25519.GenerateKey(nil); return key, err },
	} {
		var holders [2]*Tickets
		for i := range holders {
			key, err := newKey()
			process.Check(t, err)
			holders[i] = ticketsAt(keys, &tls.Certificate{Certificate: leaf, PrivateKey: key}, time.Now())
		}
		if ticket := issue(t, holders[0]); !opens(t, holders[0], ticket) || opens(t, holders[1], ticket) {
			t.Errorf("with %s, the key does not decide who opens a ticket", name)
		}
	}
}
