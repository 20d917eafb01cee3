package compile

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/objects"
)

// Placeholders for the objects that make compile panic. Merely leaving one out would give
// its host to the next claimant, and its guarded paths to a wider rule.

// everyPath is the one path of a placeholder that cannot have the object's own. Being
// long, it comes first among a host's rules, where it is then made to match every request.
var everyPath = "/" + strings.Repeat("-", 1000)

var plainHost = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9.-]{0,253}$`)

// placeholders returns what to try in an object's place, from the most like it. Without
// a class or a Namespace others would lose their hosts, so those have none.
func placeholders(c objects.Change) []objects.Object {
	if c.Ref.Namespace == "" {
		return nil
	}
	switch o := c.Object.(type) {
	case *networkingv1.Ingress:
		return []objects.Object{ingressPaths(o, true), ingressPaths(o, false), ingressHosts(o)}
	case *corev1.Service:
		listening := &corev1.Service{ObjectMeta: withAnnotations(o.ObjectMeta, func(key string) bool { return key == native.AnnotationListen })}
		listening.Spec.Ports = o.Spec.Ports
		return []objects.Object{listening, nil}
	case *unstructured.Unstructured:
		switch c.Ref.Kind {
		case string(objects.HTTPRoute), string(objects.GRPCRoute):
			return []objects.Object{routeMatches(o), routeHosts(o)}
		case string(objects.TLSRoute), string(objects.TCPRoute), string(objects.UDPRoute):
			return []objects.Object{withSpec(o, only(o.Object["spec"], "parentRefs", "hostnames")), nil}
		case string(objects.Gateway):
			spec := only(o.Object["spec"], "gatewayClassName", "addresses", "infrastructure")
			spec["listeners"] = eachOnly(specList(o, "listeners"), "name", "hostname", "port", "protocol", "allowedRoutes")
			return []objects.Object{withSpec(o, spec)}
		}
	}
	return []objects.Object{nil}
}

func withAnnotations(meta metav1.ObjectMeta, keep func(key string) bool) metav1.ObjectMeta {
	all := meta.Annotations
	meta.Annotations = map[string]string{}
	for key, value := range all {
		if keep(key) {
			meta.Annotations[key] = value
		}
	}
	return meta
}

// decidesReach reports whether an annotation has a say in which requests an Ingress gets or guards.
func decidesReach(key string) bool {
	if name, ok := strings.CutPrefix(key, nginx.Prefix); ok {
		return nginx.DecidesReach(name)
	}
	return slices.Contains([]string{objects.ClassAnnotation, native.AnnotationPodHost, native.AnnotationPodPath, native.AnnotationPassthrough}, key)
}

// closedIngress has a guard that Limpet cannot enforce, so that no passthrough leads around it.
func closedIngress(o *networkingv1.Ingress, keep func(key string) bool) *networkingv1.Ingress {
	in := &networkingv1.Ingress{ObjectMeta: withAnnotations(o.ObjectMeta, keep), Status: o.Status}
	in.Annotations[nginx.Prefix+"auth-snippet"] = "deny all;"
	if key := nginx.Prefix + "server-snippet"; in.Annotations[key] != "" {
		in.Annotations[key] = "unreadable;" // its own may be what panics, and this closes its hosts
	}
	in.Spec.IngressClassName = o.Spec.IngressClassName
	if o.Spec.DefaultBackend != nil {
		in.Spec.DefaultBackend = new(networkingv1.IngressBackend)
	}
	return in
}

func ingressPaths(o *networkingv1.Ingress, certificates bool) *networkingv1.Ingress {
	in := closedIngress(o, decidesReach)
	for _, tls := range o.Spec.TLS {
		if !certificates {
			tls.SecretName = ""
		}
		in.Spec.TLS = append(in.Spec.TLS, tls)
	}
	for _, rule := range o.Spec.Rules {
		if rule.HTTP = rule.HTTP.DeepCopy(); rule.HTTP != nil {
			for i := range rule.HTTP.Paths {
				rule.HTTP.Paths[i].Backend = networkingv1.IngressBackend{}
			}
		}
		in.Spec.Rules = append(in.Spec.Rules, rule)
	}
	return in
}

func ingressHosts(o *networkingv1.Ingress) *networkingv1.Ingress {
	in := closedIngress(o, func(key string) bool { return key == objects.ClassAnnotation })
	paths := &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{Path: everyPath, PathType: new(networkingv1.PathTypeExact)}}}
	for _, rule := range o.Spec.Rules {
		if rule.HTTP = paths; plainHost.MatchString(rule.Host) {
			in.Spec.Rules = append(in.Spec.Rules, rule)
		}
	}
	return in
}

func routeMatches(o *unstructured.Unstructured) *unstructured.Unstructured {
	spec := only(o.Object["spec"], "parentRefs", "hostnames")
	spec["rules"] = eachOnly(specList(o, "rules"), "matches")
	return withSpec(o, spec)
}

// routeHosts leaves a GRPCRoute without matches: it has no paths, and shares no host with an HTTPRoute.
func routeHosts(o *unstructured.Unstructured) *unstructured.Unstructured {
	spec := only(o.Object["spec"], "parentRefs", "hostnames")
	if o.GetKind() == string(objects.HTTPRoute) {
		spec["rules"] = []any{map[string]any{"matches": []any{map[string]any{"path": map[string]any{"type": "Exact", "value": everyPath}}}}}
	}
	return withSpec(o, spec)
}

func withSpec(o *unstructured.Unstructured, spec map[string]any) *unstructured.Unstructured {
	fields := maps.Clone(o.Object)
	fields["spec"] = spec
	return &unstructured.Unstructured{Object: fields}
}

func specList(o *unstructured.Unstructured, name string) []any {
	list, _ := only(o.Object["spec"], name)[name].([]any)
	return list
}

// only returns the named members of an unstructured mapping.
func only(mapping any, names ...string) map[string]any {
	all, _ := mapping.(map[string]any)
	kept := map[string]any{}
	for _, name := range names {
		if value, ok := all[name]; ok {
			kept[name] = value
		}
	}
	return kept
}

func eachOnly(mappings []any, names ...string) (kept []any) {
	for _, m := range mappings {
		kept = append(kept, only(m, names...))
	}
	return kept
}
