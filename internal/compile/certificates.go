package compile

import (
	"crypto/tls"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
	"limpet.dev/limpet/internal/snapshot"
)

// A CertificateCache remembers the key pairs of the Secrets in use. It changes no
// result. The zero value is ready; it is not safe for concurrent use.
type CertificateCache struct {
	parsed map[finding.Ref]parsedSecret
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
}

// certificate returns a Secret's key pair, or nil after reporting why there is none.
func (b *builder) certificate(namespace, name string, at field) *tls.Certificate {
	fix := fmt.Sprintf("kubectl -n %s create secret tls %.253s --cert=FILE --key=FILE", namespace, name)
	secret, ok := b.secret(namespace, name)
	if !ok {
		b.fail(CodeBadCertificate, at, fmt.Sprintf("there is no Secret %.253q in namespace %s", name, namespace), fix)
		return nil
	}
	pair, err := b.opts.Certificates.parse(secret)
	if err != nil {
		b.fail(CodeBadCertificate, at, fmt.Sprintf("Secret %s has no usable tls.crt and tls.key: %v", name, err), "replace it: "+fix)
	}
	return pair
}

// ingressCertificates gives each host the certificate of its oldest Ingress that has one.
func (b *builder) ingressCertificates(ingresses []*ingress) {
	has := map[string]bool{}
	add := func(host string, pair *tls.Certificate) {
		if pair != nil && !has[host] {
			has[host] = true
			b.snapshot.Site.Certificates = append(b.snapshot.Site.Certificates, snapshot.Certificate{Host: host, Pair: pair})
		}
	}
	if ref := b.opts.DefaultCertificate; ref.Name != "" {
		add("", b.certificate(ref.Namespace, ref.Name, field{ref, "--default-certificate"}))
	}
	for _, in := range ingresses {
		for i, spec := range in.Spec.TLS {
			if spec.SecretName == "" { // asks for the default certificate
				continue
			}
			pair := b.certificate(in.Namespace, spec.SecretName, in.tlsField(i).child(".secretName"))
			hosts := in.tlsHosts(spec)
			if len(hosts) == 0 && b.mayCatchAll(in) {
				hosts = []string{""}
			}
			for _, text := range hosts {
				host, p := parseHost(text)
				if p != nil && len(spec.Hosts) > 0 {
					b.badValue(in.tlsField(i).child(".hosts"), p)
				}
				if p == nil && b.owns(in.object, host) {
					add(host, pair)
				}
			}
		}
	}
}
