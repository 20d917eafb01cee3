package nginx

import (
	"crypto/tls"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

var podTLSSupport = dialect.Table{
	{Names: []string{"proxy-ssl-secret"}, Level: dialect.Different, Note: "From the Ingress's own namespace only. `ca.crt` and the key pair are each optional."},
	{Names: []string{"proxy-ssl-verify", "proxy-ssl-name"}, Level: dialect.Different, Note: "See [TLS to pods](pod-tls.md#ingress-nginx-annotations). A name must be a subject alternative name."},
	{Names: []string{"proxy-ssl-verify-depth", "proxy-ssl-server-name"}, Level: dialect.Supported},
	{Names: []string{"proxy-ssl-protocols"}, Level: dialect.Different, Note: "Never below TLS 1.2."},
}

// upstreamName is the name that ingress-nginx verifies when it is given none.
const upstreamName = "upstream_balancer"

// proxySSL reads the proxy-ssl annotations. They hold for a route's canary too.
func (x *reader) proxySSL() {
	if !slices.ContainsFunc([]string{"secret", "verify", "verify-depth", "name", "server-name", "protocols"}, func(name string) bool { return x.given("proxy-ssl-" + name) }) {
		return
	}
	onOff := dialect.OneOf(map[string]bool{"on": true, "off": false})
	s := snapshot.TLSSettings{Verify: guardValue(x, "proxy-ssl-verify", false, onOff)}
	s.MaxIntermediates = int(max(guardValue(x, "proxy-ssl-verify-depth", 1, dialect.WholeNumber(0, 100)), 1))
	versions := guardValue(x, "proxy-ssl-protocols", []uint16{0}, parseTLSVersions)
	s.MinVersion, s.MaxVersion = slices.Min(versions), slices.Max(versions)
	s = guardValue(x, "proxy-ssl-secret", s, func(text string) (snapshot.TLSSettings, *dialect.Problem) { return x.withProxySecret(s, text) })
	name := guardValue(x, "proxy-ssl-name", "", parseServerName)
	sendName := setting(x, "proxy-ssl-server-name", false, onOff)

	for _, r := range x.routes {
		for i := range r.Rule.Backends {
			backend := &r.Rule.Backends[i]
			if s.Names = []string{name}; name == "" {
				s.Names = x.namesOf(backend)
			}
			if sendName {
				s.ServerName = s.Names[0]
			}
			if backend.TLS = snapshot.NewClientTLS(s); s.Verify && !backend.Protocol.HasTLS() && backend.Status == 0 && !r.Passthrough && x.closed == "" {
				x.close(Prefix+"proxy-ssl-verify", "the pods would get plain text, which cannot be verified",
					"add "+Prefix+"backend-protocol: HTTPS or GRPCS, or remove this")
			}
		}
	}
}

// namesOf returns the names that a backend's pods may have in their certificate.
func (x *reader) namesOf(backend *snapshot.Backend) []string {
	switch s := x.Services.Of(backend); {
	case s == nil:
		return []string{upstreamName}
	case s.ExternalName != "":
		return []string{strings.TrimSuffix(s.ExternalName, "."), upstreamName}
	default:
		name := s.Name + "." + s.Namespace + ".svc"
		return []string{name, name + ".cluster.local", upstreamName}
	}
}

// withProxySecret adds the client certificate and the CA that a Secret has.
func (x *reader) withProxySecret(s snapshot.TLSSettings, text string) (snapshot.TLSSettings, *dialect.Problem) {
	ref, p := x.localRef(string(objects.Secret), text)
	if p != nil {
		return s, p
	}
	secret, ok := x.Secrets.Get(x.Object, ref.Namespace, ref.Name)
	hasPair := ok && len(secret.Data[corev1.TLSCertKey])+len(secret.Data[corev1.TLSPrivateKeyKey]) > 0
	if hasPair {
		var err error
		if s.Certificate, err = x.Secrets.KeyPair(secret); err != nil {
			return s, dialect.Bad(fmt.Sprintf("Secret %s has no usable tls.crt and tls.key: %v", ref.Name, err), "replace them, or remove both")
		}
	}
	if s.Verify || !hasPair {
		ca, p := x.Secrets.CABundle(x.Object, ref)
		s.CAs = []*snapshot.CABundle{ca}
		return s, p
	}
	return s, nil
}

// localRef reads NAME or NAMESPACE/NAME, where the namespace must be the Ingress's.
func (x *reader) localRef(kind, text string) (finding.Ref, *dialect.Problem) {
	namespace := x.Object.Namespace
	ref := finding.Ref{Kind: kind, Namespace: namespace, Name: strings.TrimPrefix(text, namespace+"/")}
	if strings.Contains(ref.Name, "/") {
		return ref, dialect.Bad(fmt.Sprintf("%.120q is in another namespace", text), fmt.Sprintf("copy the %s to %s, and name that", kind, namespace))
	}
	return ref, nil
}

var serverNameForm = regexp.MustCompile(`^(\*\.)?[a-z0-9_.-]{1,253}$`)

func parseServerName(text string) (string, *dialect.Problem) {
	if name := strings.ToLower(text); serverNameForm.MatchString(name) {
		return name, nil
	}
	return "", dialect.Bad(fmt.Sprintf("%.60q is not a host name", text), "write one that the pods' certificate has, without variables")
}

// parseTLSVersions leaves out the versions that Limpet never speaks.
func parseTLSVersions(text string) (versions []uint16, _ *dialect.Problem) {
	parse := dialect.OneOf(map[string]uint16{"SSLv2": 0, "SSLv3": 0, "TLSv1": 0, "TLSv1.1": 0, "TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13})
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
		return nil, dialect.Bad("Limpet speaks no version before TLSv1.2", "add TLSv1.2 or TLSv1.3")
	}
	return versions, nil
}
