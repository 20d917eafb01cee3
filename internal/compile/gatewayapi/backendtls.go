package gatewayapi

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// The limits of the CRD.
const (
	maxCARefs   = 8
	maxAltNames = 5
)

type tlsPolicySpec struct {
	gatewayv1.BackendTLSPolicySpec
	// TargetRef is v1alpha2's. Such a policy has no validation, so it closes its target.
	TargetRef *gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:"targetRef"`
}

// A tlsPolicy is a BackendTLSPolicy. It is read, and its CAs are fetched, only once a
// route leads to one of its Services: until then it may be meant for another controller.
type tlsPolicy struct {
	backendPolicy
	spec    tlsPolicySpec
	unknown []*problem
	read    bool
	// settings is nil if the policy cannot be honoured.
	settings   *snapshot.ClientTLS
	unresolved fault
}

// tlsPolicies are oldest first.
type tlsPolicies struct {
	all       []*tlsPolicy
	byService map[finding.Ref][]*tlsPolicy
}

func (p *Plan) readTLSPolicies() {
	p.tlsPolicies.byService = map[finding.Ref][]*tlsPolicy{}
	for _, s := range p.subjects(objects.BackendTLSPolicy) {
		t := &tlsPolicy{backendPolicy: backendPolicy{subject: s}}
		t.spec, t.unknown, _ = decode[tlsPolicySpec](s)
		if t.spec.TargetRef != nil {
			t.spec.TargetRefs = append(t.spec.TargetRefs, *t.spec.TargetRef)
		}
		p.tlsPolicies.all = append(p.tlsPolicies.all, t)
		targets := 0
		for _, target := range t.spec.TargetRefs {
			service, ok := t.service(target.LocalPolicyTargetReference)
			if !ok {
				continue
			}
			if targets++; !slices.Contains(p.tlsPolicies.byService[service], t) {
				p.tlsPolicies.byService[service] = append(p.tlsPolicies.byService[service], t)
			}
		}
		if targets == 0 && p.fromFiles {
			fail(s, "", invalid("spec.targetRefs", "the policy names no Service", `add one, with group "" and kind Service`))
		}
	}
}

// tlsPolicyFor returns the oldest policy that names this port, or with no port the whole Service.
func (p *Plan) tlsPolicyFor(service finding.Ref, port string) *tlsPolicy {
	for _, t := range p.tlsPolicies.byService[service] {
		for _, target := range t.spec.TargetRefs {
			if s, ok := t.service(target.LocalPolicyTargetReference); ok && s == service && string(or(target.SectionName, "")) == port {
				return t
			}
		}
	}
	return nil
}

// ApplyTLSPolicies holds Ingresses, and their subrequests, to the BackendTLSPolicies of
// their Services, unless they verify with a CA of their own.
func (p *Plan) ApplyTLSPolicies() {
	apply := func(rule *snapshot.Rule) {
		for i := 0; rule != nil && i < len(rule.Backends); i++ {
			backend := &rule.Backends[i]
			if s, own := p.model.Services.Of(backend), backend.TLS.Settings(); s != nil && (!own.Verify || own.CAs == nil) {
				p.enforceTLSPolicy(s.Object, backend, http.StatusServiceUnavailable)
			}
		}
	}
	for _, r := range p.model.Paths() {
		if r.Passthrough {
			continue
		}
		apply(r.Rule)
		if g := r.Rule.Filters.Guard; g != nil && g.External != nil {
			apply(g.External.Rule)
		}
	}
}

// enforceTLSPolicy makes a backend speak the TLS that its Service's policy asks for, if it has
// one, and keeps its client certificate. If that cannot be done, the backend answers status.
func (p *Plan) enforceTLSPolicy(service finding.Ref, b *snapshot.Backend, status int) {
	for _, t := range p.tlsPolicies.byService[service] {
		t.readOnce()
	}
	object, exists := objects.Service.Get(p.model.Set, service.Namespace, service.Name)
	if !exists || b.Status != 0 || len(p.tlsPolicies.byService[service]) == 0 {
		return
	}
	switch t := cmp.Or(p.tlsPolicyFor(service, portName(object, b.Port)), p.tlsPolicyFor(service, "")); {
	case t == nil:
	case t.settings == nil:
		b.Status, b.Cause = status, t.ref.String()+" cannot be honoured"
	default:
		own, s := b.TLS.Settings(), t.settings.Settings()
		s.Certificate, s.MinVersion, s.MaxVersion = own.Certificate, own.MinVersion, own.MaxVersion
		b.Protocol, b.TLS = b.Protocol.WithTLS(), snapshot.NewClientTLS(s)
	}
}

// portName returns the Service's name for a target's port, which for an ExternalName is :NUMBER.
func portName(service *corev1.Service, port string) string {
	for _, p := range service.Spec.Ports {
		if port == fmt.Sprint(":", cmp.Or(p.TargetPort.IntVal, p.Port)) {
			return p.Name
		}
	}
	return port
}

// applyTLSPolicy also notes that the route's Gateways are ancestors of the Service's policies.
func (r *route) applyTLSPolicy(service finding.Ref, b *snapshot.Backend) {
	for _, t := range r.plan.tlsPolicies.byService[service] {
		t.reachedBy(r)
	}
	open := b.Status == 0
	if r.plan.enforceTLSPolicy(service, b, r.errorStatus()); open && b.Status != 0 {
		r.degraded.add(fault{"InvalidBackendTLSPolicy", fmt.Sprintf("%s, so requests for %s get %d; see its status", b.Cause, service, b.Status)})
	}
}

func (t *tlsPolicy) readOnce() {
	if t.read {
		return
	}
	t.read = true
	t.readValidation()
	if len(t.spec.Options) > 0 {
		t.degraded.add(t.ignore(policyOptions, "spec.options"))
	}
	settleTargets(&t.backendPolicy, t.spec.TargetRefs, t.checkTarget)
}

// checkTarget says why the policy does not govern the target, if so.
func (t *tlsPolicy) checkTarget(field string, target gatewayv1.LocalPolicyTargetReferenceWithSectionName) fault {
	service, f := t.target(field, target.LocalPolicyTargetReference)
	if service == nil {
		return f
	}
	ref, port := objects.Service.RefOf(service), string(or(target.SectionName, ""))
	if port != "" && !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == port }) {
		return fail(t.subject, gatewayv1.PolicyReasonTargetNotFound, invalid(field+".sectionName", fmt.Sprintf("%s has no port named %.64q", ref, port), "name one of its ports, or none for all"))
	}
	if older := t.plan.tlsPolicyFor(ref, port); older != t {
		return fail(t.subject, gatewayv1.PolicyReasonConflicted, &problem{CodeConflict, field,
			fmt.Sprintf("%s is older, and has the same target", older.ref), "remove the target from one of the two policies"})
	}
	return fault{}
}

func (t *tlsPolicy) readValidation() {
	const field = "spec.validation"
	reject := func(p *problem) {
		if p != nil {
			p.cause += ", so the policy's targets get no requests"
			t.refused.add(fail(t.subject, gatewayv1.PolicyReasonInvalid, p))
		}
	}
	for _, u := range t.unknown {
		if strings.HasPrefix(u.field, field) { // it may have been meant to narrow what is accepted
			u.cause = "Limpet does not know this field"
			reject(u)
		} else {
			t.degraded.add(t.warn(u))
		}
	}
	v := t.spec.Validation
	s := snapshot.TLSSettings{Verify: true, ServerName: string(v.Hostname)}
	reject(checkHost(field+".hostname", s.ServerName, false))
	if len(v.SubjectAltNames) == 0 {
		s.Names = []string{s.ServerName}
	}
	size := cmp.Or(tooMany(field+".subjectAltNames", len(v.SubjectAltNames), maxAltNames), tooMany(field+".caCertificateRefs", len(v.CACertificateRefs), maxCARefs))
	if reject(size); size != nil {
		return
	}
	for i, name := range v.SubjectAltNames {
		reject(addAltName(&s, index(field+".subjectAltNames", i), name))
	}
	switch known := or(v.WellKnownCACertificates, ""); {
	case (known == "") == (len(v.CACertificateRefs) == 0):
		reject(invalid(field, "it needs either caCertificateRefs or wellKnownCACertificates", "give one of the two"))
	case known == "":
		if s.CAs = t.readCAs(field+".caCertificateRefs", v.CACertificateRefs); s.CAs == nil {
			t.refused.add(because(gatewayv1.BackendTLSPolicyReasonNoValidCACertificate, t.unresolved))
		}
	case known != gatewayv1.WellKnownCACertificatesSystem:
		reject(notOneOf(field+".wellKnownCACertificates", known, string(gatewayv1.WellKnownCACertificatesSystem)))
	}
	if t.refused.none() {
		t.settings = snapshot.NewClientTLS(s)
	}
}

func addAltName(s *snapshot.TLSSettings, field string, name gatewayv1.SubjectAltName) *problem {
	switch name.Type {
	case gatewayv1.HostnameSubjectAltNameType:
		s.Names = append(s.Names, string(name.Hostname))
		return checkHost(field+".hostname", string(name.Hostname), true)
	case gatewayv1.URISubjectAltNameType:
		u, err := url.Parse(string(name.URI))
		if err != nil || u.Scheme == "" || len(name.URI) > maxName {
			return invalid(field+".uri", fmt.Sprintf("%.64q is not an absolute URI of up to %d bytes", name.URI, maxName), "write one such as spiffe://example.com/ns/shop/sa/web")
		}
		s.URIs = append(s.URIs, u.String())
		return nil
	}
	return notOneOf(field+".type", name.Type, string(gatewayv1.HostnameSubjectAltNameType), string(gatewayv1.URISubjectAltNameType))
}

// readCAs returns those that can be read.
func (t *tlsPolicy) readCAs(field string, refs []gatewayv1.LocalObjectReference) (cas []*snapshot.CABundle) {
	for i, ref := range refs {
		if ref.Group != "" || string(ref.Kind) != string(objects.ConfigMap) && string(ref.Kind) != string(objects.Secret) {
			t.unresolved.add(fail(t.subject, gatewayv1.BackendTLSPolicyReasonInvalidKind, otherCAs.at(index(field, i), ref.Kind, ref.Group)))
			continue
		}
		ca, p := t.plan.model.Secrets.CABundle(t.ref, finding.Ref{Kind: string(ref.Kind), Namespace: t.ref.Namespace, Name: string(ref.Name)})
		if p != nil {
			failed := t.plan.model.FailWith(dialect.CodeBadCertificate, dialect.At(t.ref, index(field, i)), p)
			t.unresolved.add(faultOf(gatewayv1.BackendTLSPolicyReasonInvalidCACertificateRef, *failed))
			continue
		}
		cas = append(cas, ca)
	}
	return cas
}

func (t *tlsPolicy) status(controller string) *gatewayv1.PolicyStatus {
	s := t.backendPolicy.status(controller)
	for i := range s.Ancestors {
		s.Ancestors[i].Conditions = append(s.Ancestors[i].Conditions, holds(t.subject, gatewayv1.BackendTLSPolicyConditionResolvedRefs, t.unresolved))
	}
	return s
}
