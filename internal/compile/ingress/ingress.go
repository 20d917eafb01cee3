// Package ingress reads the Ingress API itself: classes, hosts, paths, backends and
// certificates. Annotations are left to the other dialects.
package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Claim adds the Ingresses of the classes, or all, to the model, with the hosts that they ask for.
func Claim(m *ir.Model, classes []string, all bool) {
	weAreDefault := slices.ContainsFunc(classes, func(name string) bool {
		class, ok := objects.IngressClass.Get(m.Set, "", name)
		return ok && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
	})
	for _, object := range objects.Ingress.All(m.Set) {
		if class := objects.ClassOf(object); all || slices.Contains(classes, class) || class == "" && weAreDefault {
			in := &ir.Ingress{Ingress: object, Annotations: dialect.Annotated(objects.Ingress.RefOf(object), object.Annotations), Claims: map[string]*ir.Claim{}}
			m.Ingresses = append(m.Ingresses, in)
			claimHosts(m, in)
		}
	}
}

// claimHosts claims those that rules name. A host under tls is no claim.
func claimHosts(m *ir.Model, in *ir.Ingress) {
	add := func(c *ir.Claim) {
		if in.Claims[c.Host] == nil {
			in.Claims[c.Host], m.Claims = c, append(m.Claims, c)
		}
	}
	for i, rule := range in.Spec.Rules {
		if host, p := dialect.ParseHost(rule.Host); p == nil {
			add(&ir.Claim{Host: host, By: in.Ingress, At: ruleField(in, i).Child(".host")})
		}
	}
	if in.Spec.DefaultBackend != nil {
		add(&ir.Claim{By: in.Ingress, At: defaultBackendField(in), Fallback: true})
	}
}

func ruleField(in *ir.Ingress, i int) dialect.Field {
	return dialect.At(in.Object, fmt.Sprintf("spec.rules[%d]", i))
}

func defaultBackendField(in *ir.Ingress) dialect.Field {
	return dialect.At(in.Object, "spec.defaultBackend")
}

// Route gives each Ingress its certificates, and its paths on the hosts that it has won.
func Route(m *ir.Model) {
	for _, in := range m.Ingresses {
		addRules(m, in)
		addDefaultBackend(m, in)
		in.Certificates = listedCertificates(m, in)
	}
}

func addRules(m *ir.Model, in *ir.Ingress) {
	named := map[string]bool{}
	for i, rule := range in.Spec.Rules {
		host, p := dialect.ParseHost(rule.Host)
		if p != nil {
			m.BadValue(ruleField(in, i).Child(".host"), p)
		}
		if p != nil || !in.Owns(host) {
			continue
		}
		if !named[host] {
			named[host], in.Hosts = true, append(in.Hosts, host)
		}
		if rule.HTTP == nil {
			continue
		}
		for j, path := range rule.HTTP.Paths {
			r := &ir.Path{
				Route: ir.Route{Host: host}, Ingress: in, At: ruleField(in, i).Child(fmt.Sprintf(".http.paths[%d]", j)),
				Path: cmp.Or(path.Path, "/"), PathType: dialect.OrZero(path.PathType),
			}
			if match, ok := pathMatch(m, r); ok {
				in.Paths = append(in.Paths, withBackend(m, r, match, path.Backend, r.At.Child(".backend")))
			}
		}
	}
}

func addDefaultBackend(m *ir.Model, in *ir.Ingress) {
	if in.Spec.DefaultBackend == nil {
		return
	}
	hosts, at := in.Hosts, defaultBackendField(in)
	switch {
	case !in.Owns("") && len(in.Spec.Rules) == 0:
		m.Fail(dialect.CodeHostTaken, at, "namespace "+in.Claims[""].LostTo.Namespace()+" already gets the requests that match no host",
			"add a rule with a host, or have Limpet started with --shared-hosts '*'")
	case in.Owns("") && !slices.Contains(hosts, ""):
		hosts = append([]string{""}, hosts...)
	}
	for _, host := range hosts {
		r := &ir.Path{Route: ir.Route{Host: host, Fallback: true}, Ingress: in, At: at, Path: "/", PathType: networkingv1.PathTypePrefix}
		in.Paths = append(in.Paths, withBackend(m, r, snapshot.Match{Path: "/"}, *in.Spec.DefaultBackend, at))
	}
}

func pathMatch(m *ir.Model, r *ir.Path) (snapshot.Match, bool) {
	path := r.Path
	if !strings.HasPrefix(path, "/") {
		m.Fail(dialect.CodeBadValue, r.At.Child(".path"), fmt.Sprintf("%.60q does not start with a slash", path), fmt.Sprintf("write %.60q", "/"+path))
		return snapshot.Match{}, false
	}
	switch r.PathType {
	case networkingv1.PathTypeExact:
		return snapshot.Match{PathKind: snapshot.PathExact, Path: path}, true
	case networkingv1.PathTypePrefix, networkingv1.PathTypeImplementationSpecific, "":
		if strings.HasSuffix(path, "/*") { // as GKE and AWS write a prefix
			path = path[:len(path)-1]
		}
		return snapshot.Match{PathKind: snapshot.PathPrefix, Path: cmp.Or(strings.TrimRight(path, "/"), "/")}, true
	}
	m.BadValue(r.At.Child(".pathType"), dialect.UnknownWord(string(r.PathType), []string{"Exact", "ImplementationSpecific", "Prefix"}))
	return snapshot.Match{}, false
}

func withBackend(m *ir.Model, r *ir.Path, match snapshot.Match, spec networkingv1.IngressBackend, at dialect.Field) *ir.Path {
	var backend snapshot.Backend
	switch resource := spec.Resource; {
	case spec.Service != nil && spec.Service.Port.Name == "use-annotation":
		m.Fail(dialect.CodeBackendRefused, at, "the backend is an action of AWS ALB, which Limpet does not run", `remove the path; for a redirect to HTTPS, set limpet.dev/tls-redirect: "true"`)
		backend = ir.ClosedBackend("the route has no backend that Limpet can serve")
	case spec.Service != nil:
		port := ir.PortRef{Name: spec.Service.Port.Name, Number: spec.Service.Port.Number}
		backend, _ = m.Services.Backend(r.Ingress.Namespace, spec.Service.Name, port, at)
		if r.Service = m.Services.Get(r.Ingress.Namespace, spec.Service.Name); r.Service != nil {
			r.ServicePort, r.ProxyProtocol = r.Service.Port(port, affinity.TCP), r.Service.ProxyProtocol
		}
	case resource != nil && resource.Kind == string(objects.Pod) && resource.Name != "" &&
		(resource.APIGroup == nil || *resource.APIGroup == "" || *resource.APIGroup == "core"):
		backend = m.Services.PodBackend(r.Ingress.Object, resource.Name)
	default:
		m.Fail(dialect.CodeBackendRefused, at, "the backend is neither a Service nor a Pod", "write service: {name: NAME, port: {number: PORT}}, or resource: {kind: Pod, name: NAME}")
		backend = ir.ClosedBackend("the route has no backend that Limpet can serve")
	}
	r.Rule = &snapshot.Rule{Owner: r.Ingress.Object, Match: match, Backends: []snapshot.Backend{backend}, Timeouts: ir.DefaultTimeouts}
	// Even an Ingress without annotations may come from ingress-nginx, and its application may rely on these.
	r.Rule.Filters.PlainHeaderNames, r.Rule.Filters.OneForwardedFor = true, true
	return r
}

// listedCertificates returns what an Ingress's spec.tls asks for, as far as its Secrets are usable.
func listedCertificates(m *ir.Model, in *ir.Ingress) (all []ir.Certificate) {
	for i, spec := range in.Spec.TLS {
		if spec.SecretName == "" { // asks for the default certificate
			continue
		}
		entry := dialect.At(in.Object, fmt.Sprintf("spec.tls[%d]", i))
		pair, _ := m.Secrets.Certificate(in.Namespace, spec.SecretName, entry.Child(".secretName"))
		at := entry.Child(".hosts")
		hosts := in.TLSHosts(spec)
		if len(hosts) == 0 && in.Spec.DefaultBackend != nil {
			hosts = []string{""}
		}
		for _, text := range hosts {
			host, p := dialect.ParseHost(text)
			if p != nil && len(spec.Hosts) > 0 {
				m.BadValue(at, p)
			}
			if p == nil && pair != nil {
				all = append(all, ir.Certificate{Certificate: snapshot.Certificate{Host: host, Pair: pair}, At: at})
			}
		}
	}
	return all
}
