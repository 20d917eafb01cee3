package gatewayapi_test

import (
	"fmt"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/certs"
)

func tlsPolicy(name, target, validation string) string {
	return api("BackendTLSPolicy", name, fmt.Sprintf(`targetRefs: [{group: "", kind: Service, %s}], validation: {hostname: %s.test, %s}`, target, name, validation))
}

func TestWhichTLSPolicyGoverns(t *testing.T) {
	const system, whole, port = "wellKnownCACertificates: System", "name: web", "name: web, sectionName: http"
	ca := object("v1", "ConfigMap", "ca", fmt.Sprintf("data: {ca.crt: %q}", certs.NewCA(t).CertPEM))
	closed := "r limpet.dev/Degraded=True InvalidBackendTLSPolicy"
	for name, c := range map[string]struct {
		policies     []string
		ports, fault []string
	}{
		"the Service's": {[]string{tlsPolicy("a", whole, system)}, []string{"a.test", "a.test"}, nil},
		"a port's":      {[]string{tlsPolicy("a", port, system)}, []string{"a.test", "plain"}, nil},
		"the narrower":  {[]string{tlsPolicy("a", whole, system), tlsPolicy("b", port, system)}, []string{"b.test", "a.test"}, nil},
		"the older": {[]string{tlsPolicy("b", whole, system), tlsPolicy("a", whole, system)}, []string{"b.test", "b.test"},
			[]string{"a Accepted=False Conflicted"}},
		"no such port": {[]string{tlsPolicy("a", "name: web, sectionName: htp", system)}, []string{"plain", "plain"},
			[]string{"a Accepted=False TargetNotFound"}},
		"a broken one, even over a sound one": {
			[]string{tlsPolicy("a", whole, system), tlsPolicy("b", port, "caCertificateRefs: [{kind: ConfigMap, name: absent}]")}, []string{"500", "a.test"},
			[]string{closed, "b Accepted=False NoValidCACertificate", "b ResolvedRefs=False InvalidCACertificateRef"}},
		"one CA of two": {[]string{tlsPolicy("a", whole, "caCertificateRefs: [{kind: Bundle, name: ca}, {kind: ConfigMap, name: ca}]")}, []string{"a.test", "a.test"},
			[]string{"a ResolvedRefs=False InvalidKind"}},
		"no CA":      {[]string{tlsPolicy("a", whole, "")}, []string{"500", "500"}, []string{closed, "a Accepted=False Invalid"}},
		"unknown CA": {[]string{tlsPolicy("a", whole, "wellKnownCACertificates: Mine")}, []string{"500", "500"}, []string{closed, "a Accepted=False Invalid"}},
		"v1alpha2's shape": {[]string{api("BackendTLSPolicy", "a", "targetRef: {kind: Service, name: web}, tls: {hostname: a.test}")}, []string{"500", "500"},
			[]string{closed, "a Accepted=False Invalid"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := build(t, append(c.policies, ca, gateway("edge", plain), route("r", "{backendRefs: [{name: web, port: 80}, {name: web, port: 81}]}"))...)
			var ports []string
			for _, b := range rules(r)[0].Backends {
				switch s := b.TLS.Settings(); {
				case b.Status != 0:
					ports = append(ports, fmt.Sprint(b.Status))
				case b.Protocol == snapshot.HTTP1TLS && s.Verify:
					ports = append(ports, s.ServerName)
				default:
					ports = append(ports, "plain")
				}
			}
			equal(t, "ports", ports, c.ports)
			equal(t, "faults", faults(r), c.fault)
		})
	}
}

func TestATLSPolicyThatNoRouteNeedsIsLeftAlone(t *testing.T) {
	r := build(t, gateway("edge", plain), route("r", "{"+toWeb+"}"), service("theirs"),
		tlsPolicy("a", "name: theirs", "caCertificateRefs: [{kind: ConfigMap, name: absent}]"))
	if len(r.Findings)+len(r.Secrets)+len(faults(r)) > 0 {
		t.Errorf("findings %v, fetched %v, faults %v", r.Findings, r.Secrets, faults(r))
	}
}
