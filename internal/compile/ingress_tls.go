package compile

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/model/snapshot"
)

// assignCertificates gives each host a certificate from the namespace that serves it: that of
// the oldest Ingress that lists it, then a listener's, then one listed for its wildcard.
func (b *builder) assignCertificates(ingresses []*ingress, ofListeners []snapshot.Certificate) {
	site := &b.snapshot.Site
	given := map[string][]*tls.Certificate{}
	give := func(c snapshot.Certificate) {
		given[c.Host], site.Certificates = append(given[c.Host], c.Pair), append(site.Certificates, c)
	}
	if ref := b.opts.DefaultCertificate; ref.Name != "" {
		if pair := b.certificate(ref.Namespace, ref.Name, field{ref, "--default-certificate"}); pair != nil {
			give(snapshot.Certificate{Pair: pair})
		}
	}

	listed := map[hostKey]*tls.Certificate{}
	for _, in := range ingresses {
		for _, c := range b.listedCertificates(in) {
			if key := (hostKey{in.Namespace, c.Host}); listed[key] == nil {
				listed[key] = c.Pair
			}
			switch server, foreign := b.otherServer(in, c.Host); {
			case !foreign && given[c.Host] == nil:
				give(c.Certificate)
			case foreign && c.Host != "" && c.Host[0] != '*' && b.owns(in.object, c.Host): // else its rule has the finding
				b.warn(CodeHostTaken, c.at, fmt.Sprintf("the certificate is not used for %s, which namespace %s serves", c.Host, server),
					"add a rule for the host, or remove it from tls.hosts")
			}
		}
	}
	wildcards := maps.Clone(given)
	for _, c := range ofListeners {
		give(c)
	}

	// A host that has none yet takes its own namespace's wildcard, and never another's.
	for _, at := range b.servedHosts(ingresses) {
		own, inherited := listed[hostKey{at.namespace, wildcardOver(at.host)}], wildcards[wildcardOver(at.host)]
		switch {
		case given[at.host] != nil, at.host == "", strings.HasPrefix(at.host, "*"), slices.Contains(inherited, own):
		case own != nil:
			give(snapshot.Certificate{Host: at.host, Pair: own})
		case inherited == nil || b.shared(at.host):
		case given[""] == nil:
			give(snapshot.Certificate{Host: at.host})
		default:
			for _, pair := range given[""] {
				give(snapshot.Certificate{Host: at.host, Pair: pair})
			}
		}
	}
}

type listedCertificate struct {
	snapshot.Certificate
	at field
}

// listedCertificates returns what an Ingress's spec.tls asks for, as far as its Secrets are usable.
func (b *builder) listedCertificates(in *ingress) (all []listedCertificate) {
	for i, spec := range in.Spec.TLS {
		if spec.SecretName == "" { // asks for the default certificate
			continue
		}
		pair, at := b.certificate(in.Namespace, spec.SecretName, in.tlsField(i).child(".secretName")), in.tlsField(i).child(".hosts")
		hosts := in.tlsHosts(spec)
		if len(hosts) == 0 && in.Spec.DefaultBackend != nil {
			hosts = []string{""}
		}
		for _, text := range hosts {
			host, p := parseHost(text)
			if p != nil && len(spec.Hosts) > 0 {
				b.badValue(at, p)
			}
			if p == nil && pair != nil {
				all = append(all, listedCertificate{snapshot.Certificate{Host: host, Pair: pair}, at})
			}
		}
	}
	return all
}

// otherServer returns the namespace that gets the requests for a host or a wildcard,
// if that is not the Ingress's. Names below a wildcard that have their own rules do not count.
func (b *builder) otherServer(in *ingress, host string) (namespace string, foreign bool) {
	if b.shared(host) {
		return "", false
	}
	claims := b.owners.on[host]
	for parent := parentOf(host); parent != "" && len(claims) == 0; parent = parentOf(parent) {
		claims = slices.DeleteFunc(slices.Clone(b.owners.on["*."+parent]), func(c claim) bool { return !c.anyDepth && parent != parentOf(host) })
	}
	if len(claims) == 0 {
		claims = b.owners.on[""]
	}
	for _, c := range claims {
		if c.at.object.Namespace != in.Namespace {
			return c.at.object.Namespace, true
		}
	}
	return "", false
}

// servedHosts lists the hosts of Ingresses, oldest first, and then those of routes.
func (b *builder) servedHosts(ingresses []*ingress) (all []hostKey) {
	for _, in := range ingresses {
		for _, host := range in.hosts {
			all = append(all, hostKey{in.Namespace, host})
		}
	}
	for _, host := range slices.Sorted(maps.Keys(b.owners.byHost)) {
		if c := b.owners.byHost[host]; c.route != nil {
			all = append(all, hostKey{c.at.object.Namespace, host})
		}
	}
	return all
}
