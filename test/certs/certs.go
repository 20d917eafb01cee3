// Package certs issues certificates for tests.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"limpet.dev/limpet/test/process"
)

// A Pair is a certificate, with those of its intermediate issuers, and its key.
type Pair struct {
	tls.Certificate
	// CertPEM and KeyPEM are what a Secret holds.
	CertPEM, KeyPEM string

	t    process.T
	root bool
}

// NewCA returns a root that nobody trusts yet.
func NewCA(t process.T) *Pair {
	t.Helper()
	return (&Pair{t: t, root: true}).Intermediate()
}

// Intermediate returns a CA that p has signed.
func (p *Pair) Intermediate() *Pair {
	p.t.Helper()
	return p.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "CA " + rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
}

// Issue returns a certificate for host names, addresses and URIs, fit for servers and clients.
func (p *Pair) Issue(names ...string) *Pair {
	p.t.Helper()
	c := &x509.Certificate{Subject: pkix.Name{CommonName: names[0]}}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			c.IPAddresses = append(c.IPAddresses, ip)
		} else if u, err := url.Parse(name); err == nil && strings.Contains(name, "://") {
			c.URIs = append(c.URIs, u)
		} else {
			c.DNSNames = append(c.DNSNames, name)
		}
	}
	return p.sign(c)
}

func (p *Pair) sign(c *x509.Certificate) *Pair {
	p.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	process.Check(p.t, err)
	c.NotBefore, c.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signed := &Pair{t: p.t, root: p.Leaf == nil}
	issuer, issuerKey := p.Leaf, p.PrivateKey
	if signed.root {
		issuer, issuerKey = c, key
	}
	der, err := x509.CreateCertificate(rand.Reader, c, issuer, key.Public(), issuerKey)
	process.Check(p.t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	process.Check(p.t, err)
	signed.CertPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	signed.KeyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	if !p.root {
		signed.CertPEM += p.CertPEM
	}
	signed.Certificate, err = tls.X509KeyPair([]byte(signed.CertPEM), []byte(signed.KeyPEM))
	process.Check(p.t, err)
	return signed
}

// Secret returns the manifest of a Secret with the pair, and with the CA if there is one.
func (p *Pair) Secret(name string, ca *Pair) string {
	data := fmt.Sprintf("tls.crt: %q, tls.key: %q", p.CertPEM, p.KeyPEM)
	if ca != nil {
		data += fmt.Sprintf(", ca.crt: %q", ca.CertPEM)
	}
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s}}\n", name, data)
}

// ConfigMap returns the manifest of a ConfigMap that has the certificate as ca.crt.
func (p *Pair) ConfigMap(name string) string {
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {ca.crt: %q}}\n", name, p.CertPEM)
}
