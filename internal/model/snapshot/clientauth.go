package snapshot

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"regexp"
)

// ClientAuthSettings say what a rule asks of its clients' certificates.
type ClientAuthSettings struct {
	Mode ClientAuthMode
	// CAs are those that may have issued one. Without any, no certificate is valid.
	CAs []*CABundle
	// MaxIntermediates, if set, bounds the certificates between the client's and the CA's.
	MaxIntermediates int
	// CRLs, if there are any, must have a current list from each issuer in the chain.
	CRLs []*x509.RevocationList
	// InHandshake fails the handshake of a client that would be refused, if the host's other rules agree.
	InHandshake bool

	// Subject, if set, must match the subject's name as RFC 4514 writes it.
	Subject *regexp.Regexp
	// ErrorPage, if set, is where a client without a valid certificate is sent.
	ErrorPage Template
	// TellPod names the client to the pod in headers, and SendCertificate adds its certificate.
	TellPod, SendCertificate bool
}

// ClientAuthMode says which clients pass.
type ClientAuthMode uint8

// The modes, from the strictest.
const (
	CertificateRequired  ClientAuthMode = iota
	CertificateOptional                 // one that is shown must be valid
	CertificateUnchecked                // all pass, and the pod may be told the verdict
)

// A ClientAuth is settings that no longer change.
type ClientAuth struct {
	ClientAuthSettings
	// ID is equal for settings that find the same certificates valid, in any snapshot.
	ID TLSID
}

// NewClientAuth fixes the settings.
func NewClientAuth(s ClientAuthSettings) *ClientAuth {
	h := sha256.New()
	fmt.Fprint(h, s.MaxIntermediates)
	for _, ca := range s.CAs {
		fmt.Fprintf(h, " ca %x", ca.Digest)
	}
	for _, list := range s.CRLs {
		fmt.Fprintf(h, " crl %x", sha256.Sum256(list.Raw))
	}
	return &ClientAuth{s, TLSID(h.Sum(nil))}
}
