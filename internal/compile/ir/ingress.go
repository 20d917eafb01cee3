package ir

import (
	"crypto/tls"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// An Ingress is one of our classes.
type Ingress struct {
	*networkingv1.Ingress
	dialect.Annotations
	// Claims are by host. Hosts are those that its rules name and that it has won.
	Claims map[string]*Claim
	Hosts  []string
	Paths  []*Path
	// Certificates are what spec.tls asks for, as far as its Secrets are usable.
	Certificates []Certificate
}

// Owns is false if the Ingress has claimed the host and lost it.
func (in *Ingress) Owns(host string) bool {
	return in.Claims[host] == nil || in.Claims[host].LostTo == nil
}

// A Certificate is one that an Ingress lists for a host.
type Certificate struct {
	snapshot.Certificate
	At dialect.Field
}

// A Path is the route of one path or default backend of an Ingress, with what annotations need to know of it.
type Path struct {
	Route
	Ingress *Ingress
	At      dialect.Field
	// Path and PathType are as written; PathType is empty if it was left out.
	Path     string
	PathType networkingv1.PathType
	// Service and ServicePort are nil unless the backend is a Service that has them.
	Service     *Service
	ServicePort *corev1.ServicePort
	// Passthrough routes the host by SNI instead.
	Passthrough bool
	// ProxyProtocol is the version of a passthrough's PROXY header.
	ProxyProtocol uint8
	// Guarded says that the rule restricts access, which a passthrough cannot enforce.
	Guarded bool
}

// HostKey returns the path's host and namespace.
func (r *Path) HostKey() HostKey { return HostKey{r.Ingress.Namespace, r.Host} }

// Paths returns those of all Ingresses, oldest first.
func (m *Model) Paths() (all []*Path) {
	for _, in := range m.Ingresses {
		all = append(all, in.Paths...)
	}
	return all
}

// IsExact reports whether the path was written as Exact.
func (r *Path) IsExact() bool { return r.PathType == networkingv1.PathTypeExact }

// ACMEPath starts the paths of ACME's challenges.
const ACMEPath = "/.well-known/acme-challenge"

// IsACME reports whether the path is for ACME's challenges, which are spared TLS redirects and auth, as in ingress-nginx.
func (r *Path) IsACME() bool { return strings.HasPrefix(r.Path, ACMEPath) }

// TLSHosts returns an entry's hosts as written. One that lists none is for those of the rules.
func (in *Ingress) TLSHosts(spec networkingv1.IngressTLS) (hosts []string) {
	if len(spec.Hosts) > 0 {
		return spec.Hosts
	}
	for _, rule := range in.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	return hosts
}

// Covering returns the first of the Ingress's certificates that has the host among its own names, or nil.
func (in *Ingress) Covering(host string) *tls.Certificate {
	for _, c := range in.Certificates {
		if c.Pair.Leaf != nil && c.Pair.Leaf.VerifyHostname(host) == nil {
			return c.Pair
		}
	}
	return nil
}
