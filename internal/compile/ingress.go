package compile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// classAnnotation came before spec.ingressClassName, and outranks it.
const classAnnotation = "kubernetes.io/ingress.class"

// An ingress is an Ingress of our classes.
type ingress struct {
	*networkingv1.Ingress
	notes
	// hosts are those that its rules name and that it has won.
	hosts []string
}

// A route is one path of an Ingress on its way through the dialects.
type route struct {
	ingress *ingress
	at      field
	host    string
	// path and pathType are as written; pathType is empty if it was left out.
	path     string
	pathType networkingv1.PathType
	// fallback marks a default backend, which serves what no path of the host does.
	fallback bool
	rule     *snapshot.Rule
	// service and servicePort are nil unless the backend is a Service that has them.
	service     *service
	servicePort *corev1.ServicePort
	// passthrough routes the host by SNI instead.
	passthrough bool
	// guarded says that the rule restricts access, which a passthrough cannot enforce.
	guarded bool
}

func (r *route) isExact() bool { return r.pathType == networkingv1.PathTypeExact }

// ClassOf returns the class that an Ingress names, or "".
func ClassOf(object *networkingv1.Ingress) string {
	if name := object.Spec.IngressClassName; name != nil {
		return cmp.Or(object.Annotations[classAnnotation], *name)
	}
	return object.Annotations[classAnnotation]
}

// servedIngresses returns the Ingresses of our classes, oldest first.
func (b *builder) servedIngresses() []*ingress {
	classes := b.opts.IngressClasses
	everything := len(classes) == 0 && b.opts.FromFiles
	if len(classes) == 0 {
		classes = []string{DefaultClass}
	}
	weAreDefault := slices.ContainsFunc(classes, func(name string) bool {
		class, ok := objects.IngressClass.Get(b.set, "", name)
		return ok && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
	})
	b.result.Classes = objects.IngressClass.All(b.set)
	var served []*ingress
	for _, object := range objects.Ingress.All(b.set) {
		if class := ClassOf(object); everything || slices.Contains(classes, class) || class == "" && weAreDefault {
			in := &ingress{Ingress: object, notes: notes{objects.Ingress.RefOf(object), object.Annotations}}
			b.checkNames(in.notes)
			served = append(served, in)
			b.result.Ingresses = append(b.result.Ingresses, object)
		}
	}
	return served
}

func (in *ingress) ruleField(i int) field { return field{in.object, fmt.Sprintf("spec.rules[%d]", i)} }

func (in *ingress) tlsField(i int) field { return field{in.object, fmt.Sprintf("spec.tls[%d]", i)} }

// tlsHosts returns an entry's hosts as written. One that lists none is for those of the rules.
func (in *ingress) tlsHosts(spec networkingv1.IngressTLS) (hosts []string) {
	if len(spec.Hosts) > 0 {
		return spec.Hosts
	}
	for _, rule := range in.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	return hosts
}

// ingressClaims returns the hosts that rules name. A host under tls is no claim.
func ingressClaims(ingresses []*ingress) (claims []claim) {
	for _, in := range ingresses {
		claimed := map[string]bool{}
		for i, rule := range in.Spec.Rules {
			if host, p := parseHost(rule.Host); p == nil && !claimed[host] {
				claimed[host] = true
				claims = append(claims, claim{host: host, by: in.Ingress, at: in.ruleField(i).child(".host")})
			}
		}
		if in.Spec.DefaultBackend != nil && !claimed[""] {
			claims = append(claims, claim{by: in.Ingress, at: field{in.object, "spec.defaultBackend"}, fallback: true})
		}
	}
	return claims
}

// ingressRoutes returns a route for each path and default backend, oldest Ingress first.
func (b *builder) ingressRoutes(ingresses []*ingress) (routes []*route) {
	for _, in := range ingresses {
		named := map[string]bool{}
		if !b.owns(in.object, "") && in.Spec.DefaultBackend != nil && len(in.Spec.Rules) == 0 {
			b.fail(CodeHostTaken, field{in.object, "spec.defaultBackend"}, "namespace "+b.owners.byHost[""].at.object.Namespace+" already gets the requests that match no host",
				"add a rule with a host, or have Limpet started with --shared-hosts '*'")
		}
		for i, rule := range in.Spec.Rules {
			host, p := parseHost(rule.Host)
			if p != nil {
				b.badValue(in.ruleField(i).child(".host"), p)
			}
			if p != nil || !b.owns(in.object, host) {
				continue
			}
			if !named[host] {
				named[host], in.hosts = true, append(in.hosts, host)
			}
			if rule.HTTP == nil {
				continue
			}
			for j, path := range rule.HTTP.Paths {
				r := &route{ingress: in, at: in.ruleField(i).child(fmt.Sprintf(".http.paths[%d]", j)), host: host, path: cmp.Or(path.Path, "/")}
				if path.PathType != nil {
					r.pathType = *path.PathType
				}
				if match, ok := b.pathMatch(r); ok {
					routes = append(routes, b.withBackend(r, match, path.Backend, r.at.child(".backend")))
				}
			}
		}
		if backend := in.Spec.DefaultBackend; backend != nil {
			hosts := in.hosts
			if b.owns(in.object, "") && !named[""] {
				hosts = append([]string{""}, hosts...)
			}
			for _, host := range hosts {
				r := &route{ingress: in, at: field{in.object, "spec.defaultBackend"}, host: host, path: "/", pathType: networkingv1.PathTypePrefix, fallback: true}
				routes = append(routes, b.withBackend(r, snapshot.Match{Path: "/"}, *backend, r.at))
			}
		}
	}
	return routes
}

func (b *builder) pathMatch(r *route) (snapshot.Match, bool) {
	path := r.path
	if !strings.HasPrefix(path, "/") {
		b.fail(CodeBadValue, r.at.child(".path"), fmt.Sprintf("%.60q does not start with a slash", path), fmt.Sprintf("write %.60q", "/"+path))
		return snapshot.Match{}, false
	}
	switch r.pathType {
	case networkingv1.PathTypeExact:
		return snapshot.Match{PathKind: snapshot.PathExact, Path: path}, true
	case networkingv1.PathTypePrefix, networkingv1.PathTypeImplementationSpecific, "":
		if strings.HasSuffix(path, "/*") { // as GKE and AWS write a prefix
			path = path[:len(path)-1]
		}
		return snapshot.Match{PathKind: snapshot.PathPrefix, Path: cmp.Or(strings.TrimRight(path, "/"), "/")}, true
	}
	b.badValue(r.at.child(".pathType"), unknownWord(string(r.pathType), []string{"Exact", "ImplementationSpecific", "Prefix"}))
	return snapshot.Match{}, false
}

func (b *builder) withBackend(r *route, match snapshot.Match, spec networkingv1.IngressBackend, at field) *route {
	var backend snapshot.Backend
	switch resource := spec.Resource; {
	case spec.Service != nil:
		port := portRef{spec.Service.Port.Name, spec.Service.Port.Number}
		if backend, r.service = b.serviceBackend(r.ingress.Namespace, spec.Service.Name, port, at); r.service != nil {
			r.servicePort = r.service.port(port, affinity.TCP)
		}
	case resource != nil && resource.Kind == string(objects.Pod) && resource.Name != "" &&
		(resource.APIGroup == nil || *resource.APIGroup == "" || *resource.APIGroup == "core"):
		backend = b.podBackend(r.ingress.Namespace, resource.Name)
	default:
		b.fail(CodeBackendRefused, at, "the backend is neither a Service nor a Pod", "write service: {name: NAME, port: {number: PORT}}, or resource: {kind: Pod, name: NAME}")
		backend = closedBackend("the route has no backend that Limpet can serve")
	}
	r.rule = &snapshot.Rule{Owner: r.ingress.object, Match: match, Backends: []snapshot.Backend{backend}, Timeouts: defaultTimeouts}
	return r
}

// byIngress splits routes, which are in the order of their Ingresses, into each one's.
func byIngress(routes []*route) (groups [][]*route) {
	index := map[*ingress]int{}
	for _, r := range routes {
		i, ok := index[r.ingress]
		if !ok {
			i, index[r.ingress], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], r)
	}
	return groups
}
