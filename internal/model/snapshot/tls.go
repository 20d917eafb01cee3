package snapshot

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// TLSSettings say how the gateway, as a client, speaks TLS to a pod or an auth service.
type TLSSettings struct {
	// ServerName, if set, is sent as SNI. It plays no part in verification.
	ServerName string
	// Verify asks for a certificate that has one of Names or URIs, from one of CAs or,
	// without any, from a CA that the system trusts.
	Verify      bool
	Names, URIs []string
	CAs         []*CABundle
	// MaxIntermediates, if set, bounds the certificates between the server's and the CA's.
	MaxIntermediates int
	// Certificate, if set, is shown to a server that asks for one.
	Certificate *tls.Certificate
	// MinVersion and MaxVersion are as in [tls.Config].
	MinVersion, MaxVersion uint16
}

// A CABundle is the certificates of some CAs, with a digest of their text.
type CABundle struct {
	Pool   *x509.CertPool
	Digest [sha256.Size]byte
}

// A ClientTLS is settings that no longer change. A nil one encrypts, and verifies nothing.
type ClientTLS struct {
	settings TLSSettings
	id       TLSID
}

// A TLSID is equal for equal settings, in any snapshot. Only those may share connections.
type TLSID [sha256.Size]byte

// NewClientTLS fixes the settings.
func NewClientTLS(s TLSSettings) *ClientTLS {
	h := sha256.New()
	fmt.Fprintf(h, "%q %t %q %q %d %d %d", s.ServerName, s.Verify, s.Names, s.URIs, s.MaxIntermediates, s.MinVersion, s.MaxVersion)
	for _, ca := range s.CAs {
		fmt.Fprintf(h, " ca %x", ca.Digest)
	}
	if s.Certificate != nil {
		fmt.Fprintf(h, " client %x", s.Certificate.Certificate)
	}
	return &ClientTLS{s, TLSID(h.Sum(nil))}
}

// Settings returns a copy, whose slices must not be written to.
func (t *ClientTLS) Settings() TLSSettings {
	if t == nil {
		return TLSSettings{}
	}
	return t.settings
}

// ID identifies the settings.
func (t *ClientTLS) ID() TLSID {
	if t == nil {
		return TLSID{}
	}
	return t.id
}

// HasTLS reports whether the protocol is encrypted.
func (p BackendProtocol) HasTLS() bool { return p == HTTP1TLS || p == H2TLS }

// WithTLS returns the same version of HTTP, encrypted.
func (p BackendProtocol) WithTLS() BackendProtocol {
	if p == H2C || p == H2TLS {
		return H2TLS
	}
	return HTTP1TLS
}
