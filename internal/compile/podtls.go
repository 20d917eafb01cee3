package compile

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// nginxUpstreamName is the name that ingress-nginx verifies when it is given none.
const nginxUpstreamName = "upstream_balancer"

// proxySSL reads the proxy-ssl annotations. They hold for a route's canary too.
func (x *nginxIngress) proxySSL() {
	if !slices.ContainsFunc([]string{"secret", "verify", "verify-depth", "name", "server-name", "protocols"}, func(name string) bool { return x.given("proxy-ssl-" + name) }) {
		return
	}
	onOff := oneOf(map[string]bool{"on": true, "off": false})
	s := snapshot.TLSSettings{Verify: guardValue(x, "proxy-ssl-verify", false, onOff)}
	s.MaxIntermediates = int(max(guardValue(x, "proxy-ssl-verify-depth", 1, wholeNumber(0, 100)), 1))
	versions := guardValue(x, "proxy-ssl-protocols", []uint16{0}, parseTLSVersions)
	s.MinVersion, s.MaxVersion = slices.Min(versions), slices.Max(versions)
	s = guardValue(x, "proxy-ssl-secret", s, func(text string) (snapshot.TLSSettings, *problem) { return x.withProxySecret(s, text) })
	name := guardValue(x, "proxy-ssl-name", "", parseServerName)
	sendName := nginxValue(x, "proxy-ssl-server-name", false, onOff)

	for _, r := range x.routes {
		for i := range r.rule.Backends {
			backend := &r.rule.Backends[i]
			if s.Names = []string{name}; name == "" {
				s.Names = x.namesOf(backend)
			}
			if sendName {
				s.ServerName = s.Names[0]
			}
			if backend.TLS = snapshot.NewClientTLS(s); s.Verify && !backend.Protocol.HasTLS() && backend.Status == 0 && !r.passthrough && x.closed == "" {
				x.close(nginxPrefix+"proxy-ssl-verify", "the pods would get plain text, which cannot be verified",
					"add "+nginxPrefix+"backend-protocol: HTTPS or GRPCS, or remove this")
			}
		}
	}
}

// namesOf returns the names that a backend's pods may have in their certificate.
func (b *builder) namesOf(backend *snapshot.Backend) []string {
	switch s := b.serviceOf(backend); {
	case s == nil:
		return []string{nginxUpstreamName}
	case s.ExternalName != "":
		return []string{strings.TrimSuffix(s.ExternalName, "."), nginxUpstreamName}
	default:
		name := s.Name + "." + s.Namespace + ".svc"
		return []string{name, name + ".cluster.local", nginxUpstreamName}
	}
}

// serviceOf returns nil for a Pod backend, and for a closed one.
func (b *builder) serviceOf(backend *snapshot.Backend) *service {
	namespace, name, _ := strings.Cut(backend.Pool, "/")
	return b.services[objects.Service.Ref(namespace, name)]
}

// withProxySecret adds the client certificate and the CA that a Secret has.
func (x *nginxIngress) withProxySecret(s snapshot.TLSSettings, text string) (snapshot.TLSSettings, *problem) {
	ref, p := x.localRef(string(objects.Secret), text)
	if p != nil {
		return s, p
	}
	secret, ok := x.secret(ref.Namespace, ref.Name)
	hasPair := ok && len(secret.Data[corev1.TLSCertKey])+len(secret.Data[corev1.TLSPrivateKeyKey]) > 0
	if hasPair {
		var err error
		if s.Certificate, err = x.opts.Certificates.parse(secret); err != nil {
			return s, badValue(fmt.Sprintf("Secret %s has no usable tls.crt and tls.key: %v", ref.Name, err), "replace them, or remove both")
		}
	}
	if s.Verify || !hasPair {
		ca, p := x.caBundle(ref)
		s.CAs = []*snapshot.CABundle{ca}
		return s, p
	}
	return s, nil
}

// localRef reads NAME or NAMESPACE/NAME, where the namespace must be the Ingress's.
func (x *nginxIngress) localRef(kind, text string) (finding.Ref, *problem) {
	namespace := x.object.Namespace
	ref := finding.Ref{Kind: kind, Namespace: namespace, Name: strings.TrimPrefix(text, namespace+"/")}
	if strings.Contains(ref.Name, "/") {
		return ref, badValue(fmt.Sprintf("%.120q is in another namespace", text), fmt.Sprintf("copy the %s to %s, and name that", kind, namespace))
	}
	return ref, nil
}

var serverNameForm = regexp.MustCompile(`^(\*\.)?[a-z0-9_.-]{1,253}$`)

func parseServerName(text string) (string, *problem) {
	if name := strings.ToLower(text); serverNameForm.MatchString(name) {
		return name, nil
	}
	return "", badValue(fmt.Sprintf("%.60q is not a host name", text), "write one that the pods' certificate has, without variables")
}

// parseTLSVersions leaves out the versions that Limpet never speaks.
func parseTLSVersions(text string) (versions []uint16, _ *problem) {
	parse := oneOf(map[string]uint16{"SSLv2": 0, "SSLv3": 0, "TLSv1": 0, "TLSv1.1": 0, "TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13})
	for word := range strings.FieldsSeq(text) {
		version, p := parse(word)
		if p != nil {
			return nil, p
		}
		if version != 0 {
			versions = append(versions, version)
		}
	}
	if versions == nil {
		return nil, badValue("Limpet speaks no version before TLSv1.2", "add TLSv1.2 or TLSv1.3")
	}
	return versions, nil
}

// applyTLSPolicies holds Ingresses, and their subrequests, to the BackendTLSPolicies of
// their Services, unless they verify with a CA of their own.
func (b *builder) applyTLSPolicies(routes []*route, plan *gatewayapi.Plan) {
	apply := func(rule *snapshot.Rule) {
		for i := 0; rule != nil && i < len(rule.Backends); i++ {
			backend := &rule.Backends[i]
			if s, own := b.serviceOf(backend), backend.TLS.Settings(); s != nil && (!own.Verify || own.CAs == nil) {
				plan.ApplyTLSPolicy(objects.Service.RefOf(s.object), backend, http.StatusServiceUnavailable)
			}
		}
	}
	for _, r := range routes {
		if r.passthrough {
			continue
		}
		apply(r.rule)
		if g := r.rule.Filters.Guard; g != nil && g.External != nil {
			apply(g.External.Rule)
		}
	}
}
