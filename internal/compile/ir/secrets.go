package ir

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Secrets reads Secrets and ConfigMaps, and notes which are in use so that a source loads them.
type Secrets struct {
	*CertificateCache
	report *dialect.Reporter
	// Reads lead from each object to those that it uses, whether they exist or not.
	Reads []dialect.Link
}

// NewSecrets takes a cache from earlier compiles, or nil.
func NewSecrets(r *dialect.Reporter, cache *CertificateCache) *Secrets {
	return &Secrets{CertificateCache: cmp.Or(cache, new(CertificateCache)), report: r}
}

func (all *Secrets) use(by, ref finding.Ref) {
	all.Reads = append(all.Reads, dialect.Link{From: by, To: ref})
}

// Get returns a Secret, which is then in use.
func (all *Secrets) Get(by finding.Ref, namespace, name string) (*corev1.Secret, bool) {
	all.use(by, objects.Secret.Ref(namespace, name))
	return objects.Secret.Get(all.report.Set, namespace, name)
}

// ConfigMap returns one that the operator has named, which is then in use.
func (all *Secrets) ConfigMap(ref finding.Ref) (*corev1.ConfigMap, bool) {
	all.use(ref, ref)
	return objects.ConfigMap.Get(all.report.Set, ref.Namespace, ref.Name)
}

// A CertificateCache remembers the key pairs and CAs that are in use. It changes no
// result. The zero value is ready; it is not safe for concurrent use.
type CertificateCache struct {
	parsed map[finding.Ref]parsedSecret
	cas    map[finding.Ref]parsedCA
}

// Retain drops all but these, which are sorted.
func (c *CertificateCache) Retain(used []finding.Ref) {
	unused := func(ref finding.Ref) bool {
		_, found := slices.BinarySearchFunc(used, ref, finding.Ref.Compare)
		return !found
	}
	maps.DeleteFunc(c.parsed, func(ref finding.Ref, _ parsedSecret) bool { return unused(ref) })
	maps.DeleteFunc(c.cas, func(ref finding.Ref, _ parsedCA) bool { return unused(ref) })
}

type parsedSecret struct {
	secret *corev1.Secret
	pair   *tls.Certificate
	err    error
}

// KeyPair parses a TLS Secret, unless it has before.
func (c *CertificateCache) KeyPair(secret *corev1.Secret) (*tls.Certificate, error) {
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

// NoSecret returns the problem of a Secret that does not exist.
func NoSecret(namespace, name, fix string) *dialect.Problem {
	return dialect.Missing(objects.Secret.Ref(namespace, name), fmt.Sprintf("there is no Secret %.253q in namespace %s", name, namespace), fix)
}

// Certificate returns a Secret's key pair, or the finding that it has reported at the field.
func (all *Secrets) Certificate(namespace, name string, at dialect.Field) (*tls.Certificate, *finding.Finding) {
	fix := fmt.Sprintf("kubectl -n %s create secret tls %.253s --cert=FILE --key=FILE", namespace, name)
	secret, ok := all.Get(at.Object, namespace, name)
	if !ok {
		return nil, all.report.FailWith(dialect.CodeBadCertificate, at, NoSecret(namespace, name, fix))
	}
	pair, err := all.KeyPair(secret)
	if err != nil {
		return nil, all.report.Fail(dialect.CodeBadCertificate, at, fmt.Sprintf("Secret %s has no usable tls.crt and tls.key: %v", name, err), "replace it: "+fix)
	}
	return pair, nil
}

type parsedCA struct {
	object objects.Object
	bundle *snapshot.CABundle // nil if there is no certificate
}

// CABundle returns the CAs in a ConfigMap or Secret, which is then in use.
func (all *Secrets) CABundle(by, ref finding.Ref) (*snapshot.CABundle, *dialect.Problem) {
	all.use(by, ref)
	var object objects.Object
	var text func() []byte
	create := "secret generic"
	if ref.Kind == string(objects.ConfigMap) {
		create = "configmap"
		if m, ok := objects.ConfigMap.Get(all.report.Set, ref.Namespace, ref.Name); ok && m.Data[objects.CAKey] != "" {
			object, text = m, func() []byte { return []byte(m.Data[objects.CAKey]) }
		}
	} else if s, ok := objects.Secret.Get(all.report.Set, ref.Namespace, ref.Name); ok {
		object, text = s, func() []byte { return s.Data[objects.CAKey] }
	}
	fix := fmt.Sprintf("kubectl -n %s create %s %.253s --from-file=%s", ref.Namespace, create, ref.Name, objects.CAKey)
	if object == nil {
		return nil, dialect.Missing(ref, fmt.Sprintf("there is no %s %.253q with a %s in namespace %s", ref.Kind, ref.Name, objects.CAKey, ref.Namespace), fix)
	}
	cache := all.CertificateCache
	if cache.cas[ref].object != object {
		if cache.cas == nil {
			cache.cas = map[finding.Ref]parsedCA{}
		}
		cache.cas[ref] = parsedCA{object, parseCAs(text())}
	}
	if bundle := cache.cas[ref].bundle; bundle != nil {
		return bundle, nil
	}
	return nil, dialect.Bad(fmt.Sprintf("%s %s has no PEM certificate in %s", ref.Kind, ref.Name, objects.CAKey), "put the CA's certificate there")
}

func parseCAs(text []byte) *snapshot.CABundle {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil
	}
	return &snapshot.CABundle{Pool: pool, Digest: sha256.Sum256(text)}
}
