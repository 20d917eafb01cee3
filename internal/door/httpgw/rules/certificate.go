package rules

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"time"

	"limpet.dev/limpet/internal/session/cookie"
)

// Certificate returns the certificate for a handshake's server name: the first
// of that name's that the client supports, else the site's default, else a
// self-signed one, so that a client can at least be told what is wrong.
func (r *Router) Certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	pairs := r.named(hello.ServerName)
	if pairs == nil {
		return r.rules.selfSigned()
	}
	if len(pairs) > 1 {
		for _, pair := range pairs {
			if hello.SupportsCertificate(pair) == nil {
				return pair, nil
			}
		}
	}
	return pairs[0], nil
}

// Certificates returns all that [Router.Certificate] chooses among for a server name.
func (r *Router) Certificates(serverName string) []*tls.Certificate {
	if pairs := r.named(serverName); pairs != nil {
		return pairs
	}
	if pair, err := r.rules.selfSigned(); err == nil {
		return []*tls.Certificate{pair}
	}
	return nil
}

func (r *Router) named(serverName string) []*tls.Certificate {
	pairs := r.certificates.Find(strings.ToLower(strings.TrimSuffix(serverName, ".")))
	if len(pairs) == 0 || pairs[0] == nil {
		return nil
	}
	return pairs
}

// Keys returns the secrets that the replicas share.
func (r *Rules) Keys() *cookie.Keys { return r.opts.Cookies }

// hasTLS reports whether a host has a certificate other than the default.
func (r *Router) hasTLS(host string) bool {
	own, fallback := r.certificates.Find(host), r.certificates.Find("")
	return len(own) > 0 && (len(fallback) == 0 || &own[0] != &fallback[0])
}

func selfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Limpet default certificate"},
		DNSNames:    []string{"limpet.invalid"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
