package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

// ErrTLS marks a handshake that one side turned down. That says nothing of the
// server's health: the route's settings may be what is wrong.
var ErrTLS = errors.New("TLS was not agreed")

// Handshake speaks TLS over conn, for the protocol's version of HTTP. A timeout of zero
// is none. If it fails, the caller closes conn.
func Handshake(ctx context.Context, conn net.Conn, t *snapshot.ClientTLS, protocol snapshot.BackendProtocol, timeout time.Duration) (*tls.Conn, error) {
	s := t.Settings()
	config := &tls.Config{
		ServerName: s.ServerName, MinVersion: s.MinVersion, MaxVersion: s.MaxVersion, NextProtos: []string{"http/1.1"},
		// The built-in check knows only the one name that is sent as SNI.
		InsecureSkipVerify: true,
	}
	if protocol == snapshot.H2TLS {
		config.NextProtos = []string{"h2"}
	}
	if s.Verify {
		config.VerifyConnection = func(state tls.ConnectionState) error { return verify(&s, state.PeerCertificates) }
	}
	if s.Certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.Certificate, nil }
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	secure := tls.Client(conn, config)
	switch err := secure.HandshakeContext(ctx); {
	case err == nil:
		return secure, nil
	case ctx.Err() != nil || isCut(err):
		return nil, fmt.Errorf("TLS handshake: %w", err)
	default:
		return nil, fmt.Errorf("%w: %w", ErrTLS, err)
	}
}

func isCut(err error) bool {
	_, fromSocket := errors.AsType[*os.SyscallError](err)
	return fromSocket || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// verify checks the certificates that a server has shown, its own first.
func verify(s *snapshot.TLSSettings, shown []*x509.Certificate) error {
	leaf, options := shown[0], x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	for _, c := range shown[1:] {
		options.Intermediates.AddCert(c)
	}
	cas := s.CAs
	if len(cas) == 0 {
		cas = []*snapshot.CABundle{{}} // no pool stands for the system's
	}
	var chains [][]*x509.Certificate
	var failure error
	for _, ca := range cas {
		options.Roots = ca.Pool
		found, err := leaf.Verify(options)
		chains, failure = append(chains, found...), err
	}
	switch {
	case len(chains) == 0:
		return failure
	case s.MaxIntermediates > 0 && !slices.ContainsFunc(chains, func(c []*x509.Certificate) bool { return len(c)-2 <= s.MaxIntermediates }):
		return fmt.Errorf("the certificate has more than %d intermediate CAs", s.MaxIntermediates)
	case slices.ContainsFunc(s.Names, func(name string) bool { return leaf.VerifyHostname(name) == nil }),
		slices.ContainsFunc(leaf.URIs, func(u *url.URL) bool { return slices.Contains(s.URIs, u.String()) }):
		return nil
	}
	has := slices.Clone(leaf.DNSNames)
	for _, u := range leaf.URIs {
		has = append(has, u.String())
	}
	return fmt.Errorf("the certificate's subject alternative names are %q, and not one of %q", has, slices.Concat(s.Names, s.URIs))
}
