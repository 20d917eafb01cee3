package resolve

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// certificates gives each host a certificate from the namespace that serves it: that of
// the oldest Ingress that lists it, then a listener's, then one listed for its wildcard,
// then one that an Ingress of the host lists for another name and that covers it.
func certificates(m *ir.Model, o *Owners, fallback finding.Ref, ofListeners []snapshot.Certificate) (all []snapshot.Certificate) {
	given := map[string][]*tls.Certificate{}
	give := func(c snapshot.Certificate) {
		given[c.Host], all = append(given[c.Host], c.Pair), append(all, c)
	}
	if fallback.Name != "" {
		if pair, _ := m.Secrets.Certificate(fallback.Namespace, fallback.Name, dialect.At(fallback, "--default-certificate")); pair != nil {
			give(snapshot.Certificate{Pair: pair})
		}
	}

	listed, serving := map[ir.HostKey]*tls.Certificate{}, map[ir.HostKey][]*ir.Ingress{}
	for _, in := range m.Ingresses {
		for _, host := range in.Hosts {
			if key := ir.KeyOf(in.Namespace, host); in.Certificates != nil {
				serving[key] = append(serving[key], in)
			}
		}
		for _, c := range in.Certificates {
			if key := ir.KeyOf(in.Namespace, c.Host); listed[key] == nil {
				listed[key] = c.Pair
			}
			switch server, foreign := o.otherServer(in, c.Host); {
			case !foreign && given[c.Host] == nil:
				give(c.Certificate)
			case foreign && c.Host != "" && c.Host[0] != '*' && in.Owns(c.Host): // else its rule has the finding
				m.Warn(dialect.CodeHostTaken, c.At, fmt.Sprintf("the certificate is not used for %s, which namespace %s serves", c.Host, server),
					"add a rule for the host, or remove it from tls.hosts")
			}
		}
	}
	wildcards := maps.Clone(given)
	for _, c := range ofListeners {
		give(c)
	}

	// A host that has none yet takes its own namespace's wildcard, and never another's.
	for _, at := range o.servedHosts(m.Ingresses) {
		own, inherited := listed[ir.KeyOf(at.Namespace, dialect.WildcardOver(at.Host))], wildcards[dialect.WildcardOver(at.Host)]
		switch {
		case given[at.Host] != nil, at.Host == "", strings.HasPrefix(at.Host, "*"), slices.Contains(inherited, own):
		case own != nil:
			give(snapshot.Certificate{Host: at.Host, Pair: own})
		case covering(serving[at], at.Host) != nil:
			give(snapshot.Certificate{Host: at.Host, Pair: covering(serving[at], at.Host)})
		case inherited == nil || o.shared(at.Host):
		case given[""] == nil:
			give(snapshot.Certificate{Host: at.Host})
		default:
			for _, pair := range given[""] {
				give(snapshot.Certificate{Host: at.Host, Pair: pair})
			}
		}
	}
	return all
}

func covering(ingresses []*ir.Ingress, host string) *tls.Certificate {
	for _, in := range ingresses {
		if pair := in.Covering(host); pair != nil {
			return pair
		}
	}
	return nil
}

// otherServer returns the namespace that gets the requests for a host or a wildcard,
// if that is not the Ingress's. Names below a wildcard that have their own rules do not count.
func (o *Owners) otherServer(in *ir.Ingress, host string) (namespace string, foreign bool) {
	if o.shared(host) {
		return "", false
	}
	claims := o.on[host]
	for parent := dialect.ParentOf(host); parent != "" && len(claims) == 0; parent = dialect.ParentOf(parent) {
		claims = slices.DeleteFunc(slices.Clone(o.on["*."+parent]), func(c claim) bool { return !c.AnyDepth && parent != dialect.ParentOf(host) })
	}
	if len(claims) == 0 {
		claims = o.on[""]
	}
	for _, c := range claims {
		if c.Namespace() != in.Namespace {
			return c.Namespace(), true
		}
	}
	return "", false
}

// servedHosts lists the hosts of Ingresses, oldest first, and then those of routes.
func (o *Owners) servedHosts(ingresses []*ir.Ingress) (all []ir.HostKey) {
	for _, in := range ingresses {
		for _, host := range in.Hosts {
			all = append(all, ir.KeyOf(in.Namespace, host))
		}
	}
	for _, host := range slices.Sorted(maps.Keys(o.byHost)) {
		if c := o.byHost[host]; c.ofGateway() {
			all = append(all, ir.KeyOf(c.Namespace(), host))
		}
	}
	return all
}
