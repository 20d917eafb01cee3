package compile

import (
	"crypto/tls"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A CertificateCache remembers the key pairs and CAs that are in use. It changes no
// result. The zero value is ready; it is not safe for concurrent use.
type CertificateCache struct {
	parsed map[finding.Ref]parsedSecret
	cas    map[finding.Ref]parsedCA
}

type parsedSecret struct {
	secret *corev1.Secret
	pair   *tls.Certificate
	err    error
}

func (c *CertificateCache) parse(secret *corev1.Secret) (*tls.Certificate, error) {
	ref := objects.Secret.RefOf(secret)
	p := c.parsed[ref]
	if p.secret != secret {
		pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		if p = (parsedSecret{secret: secret, err: err}); err == nil {
			p.pair = &pair
		}
		if c.parsed == nil {
			c.parsed = map[finding.Ref]parsedSecret{}
		}
		c.parsed[ref] = p
	}
	return p.pair, p.err
}

func (c *CertificateCache) keep(used map[finding.Ref]bool) {
	maps.DeleteFunc(c.parsed, func(ref finding.Ref, _ parsedSecret) bool { return !used[ref] })
	maps.DeleteFunc(c.cas, func(ref finding.Ref, _ parsedCA) bool { return !used[ref] })
}

// certificate returns a Secret's key pair, or nil after reporting why there is none.
func (b *builder) certificate(namespace, name string, at field) *tls.Certificate {
	fix := fmt.Sprintf("kubectl -n %s create secret tls %.253s --cert=FILE --key=FILE", namespace, name)
	secret, ok := b.secret(namespace, name)
	if !ok {
		b.failWith(CodeBadCertificate, at, missing(objects.Secret.Ref(namespace, name), fmt.Sprintf("there is no Secret %.253q in namespace %s", name, namespace), fix))
		return nil
	}
	pair, err := b.opts.Certificates.parse(secret)
	if err != nil {
		b.fail(CodeBadCertificate, at, fmt.Sprintf("Secret %s has no usable tls.crt and tls.key: %v", name, err), "replace it: "+fix)
	}
	return pair
}
