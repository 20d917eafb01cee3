package compile

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

type parsedCA struct {
	object objects.Object
	bundle *snapshot.CABundle // nil if there is no certificate
}

// caBundle returns the CAs in a ConfigMap or Secret, which is then in use.
func (b *builder) caBundle(ref finding.Ref) (*snapshot.CABundle, *problem) {
	b.secrets[ref] = true
	var object objects.Object
	var text func() []byte
	create := "secret generic"
	if ref.Kind == string(objects.ConfigMap) {
		create = "configmap"
		if m, ok := objects.ConfigMap.Get(b.set, ref.Namespace, ref.Name); ok {
			object, text = m, func() []byte { return []byte(m.Data[objects.CAKey]) }
		}
	} else if s, ok := objects.Secret.Get(b.set, ref.Namespace, ref.Name); ok {
		object, text = s, func() []byte { return s.Data[objects.CAKey] }
	}
	fix := fmt.Sprintf("kubectl -n %s create %s %.253s --from-file=%s", ref.Namespace, create, ref.Name, objects.CAKey)
	if object == nil {
		return nil, missing(ref, fmt.Sprintf("there is no %s %.253q with a %s in namespace %s", ref.Kind, ref.Name, objects.CAKey, ref.Namespace), fix)
	}
	cache := b.opts.Certificates
	if cache.cas[ref].object != object {
		if cache.cas == nil {
			cache.cas = map[finding.Ref]parsedCA{}
		}
		cache.cas[ref] = parsedCA{object, parseCAs(text())}
	}
	if bundle := cache.cas[ref].bundle; bundle != nil {
		return bundle, nil
	}
	return nil, badValue(fmt.Sprintf("%s %s has no PEM certificate in %s", ref.Kind, ref.Name, objects.CAKey), "put the CA's certificate there")
}

func parseCAs(text []byte) *snapshot.CABundle {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil
	}
	return &snapshot.CABundle{Pool: pool, Digest: sha256.Sum256(text)}
}

func (b gatewayCore) CABundle(ref, object finding.Ref, path string) (*snapshot.CABundle, *finding.Finding) {
	bundle, p := b.caBundle(ref)
	if p == nil {
		return bundle, nil
	}
	return nil, b.failWith(CodeBadCertificate, field{object, path}, p)
}
