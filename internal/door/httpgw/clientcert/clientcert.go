// Package clientcert verifies the certificate that a client has shown, once for a connection.
package clientcert

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

// A Shown is a client's answer to a handshake that asked for its certificate. It is safe for concurrent use.
type Shown struct {
	chain     []*x509.Certificate
	verifying sync.Mutex
	last      atomic.Pointer[Verdict]
}

// A Verdict is what some settings make of a client's certificate.
type Verdict struct {
	// Err is nil for a valid certificate, and [ErrNone] if there is none.
	Err error
	// Result is SUCCESS, NONE or FAILED:reason. It and the rest are safe in a header.
	Result, Subject, Issuer string
	// PEM is the client's own certificate, with percent-escapes.
	PEM string

	id snapshot.TLSID
}

// Why a certificate is not valid.
var (
	ErrNone    = errors.New("the client has shown no certificate")
	errIssuer  = errors.New("unable to verify the certificate")
	errExpired = errors.New("certificate has expired")
	errTooDeep = errors.New("certificate chain too long")
	errRevoked = errors.New("certificate revoked")
	errNoCRL   = errors.New("unable to get a current CRL")
)

// None is the verdict on a client without a certificate.
var None = &Verdict{Err: ErrNone, Result: "NONE"}

// Set takes the handshake's certificates, before any other method is called.
func (s *Shown) Set(chain []*x509.Certificate) { s.chain = chain }

// Known returns the verdict if that takes no work, and else nil.
func (s *Shown) Known(auth *snapshot.ClientAuth) *Verdict {
	if len(s.chain) == 0 {
		return None
	}
	if v := s.last.Load(); v != nil && v.id == auth.ID {
		return v
	}
	return nil
}

// Verify checks signatures, which is too slow for an event loop.
func (s *Shown) Verify(auth *snapshot.ClientAuth, now time.Time) *Verdict {
	s.verifying.Lock() // the streams of one connection wait for the first
	defer s.verifying.Unlock()
	if v := s.Known(auth); v != nil {
		return v
	}
	leaf := s.chain[0]
	v := &Verdict{Err: verify(s.chain, auth, now), Result: "SUCCESS", Subject: formatName(leaf.RawSubject), Issuer: formatName(leaf.RawIssuer), id: auth.ID}
	if v.Err != nil {
		v.Result = "FAILED:" + v.Err.Error()
	}
	if text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}); text != nil {
		v.PEM = strings.ReplaceAll(url.QueryEscape(string(text)), "+", "%20")
	}
	s.last.Store(v)
	return v
}

// verify returns only its own errors: those of x509 quote the client's text.
func verify(shown []*x509.Certificate, auth *snapshot.ClientAuth, now time.Time) error {
	opts := x509.VerifyOptions{Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, c := range shown[1:] {
		opts.Intermediates.AddCert(c)
	}
	why := errIssuer
	for _, ca := range auth.CAs {
		opts.Roots = ca.Pool
		chains, err := shown[0].Verify(opts)
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
			why = errExpired
		}
		for _, chain := range chains {
			if why = checkChain(chain, auth, now); why == nil {
				return nil
			}
		}
	}
	return why
}

func checkChain(chain []*x509.Certificate, auth *snapshot.ClientAuth, now time.Time) error {
	if auth.MaxIntermediates > 0 && len(chain)-2 > auth.MaxIntermediates {
		return errTooDeep
	}
	for i := 1; i < len(chain) && len(auth.CRLs) > 0; i++ {
		if err := checkRevocation(chain[i-1], chain[i], auth.CRLs, now); err != nil {
			return err
		}
	}
	return nil
}

func checkRevocation(c, issuer *x509.Certificate, lists []*x509.RevocationList, now time.Time) error {
	err := errNoCRL
	for _, list := range lists {
		if !bytes.Equal(list.RawIssuer, c.RawIssuer) || list.CheckSignatureFrom(issuer) != nil {
			continue
		}
		if slices.ContainsFunc(list.RevokedCertificateEntries, func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(c.SerialNumber) == 0 }) {
			return errRevoked
		}
		if list.NextUpdate.IsZero() || now.Before(list.NextUpdate) {
			err = nil
		}
	}
	return err
}
