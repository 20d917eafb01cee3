package compile

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/model/snapshot"
)

// limpetAnnotations applies each Ingress's own annotations, which outrank every other dialect.
func (b *builder) limpetAnnotations(all []*route) (out []*route) {
	for _, routes := range byIngress(all) {
		n := routes[0].ingress.notes
		edit := b.policyEdit(n)
		passthrough, _ := annotation(&b.reporter, n, AnnotationPassthrough, parseSwitch)
		issuesCookie := false
		for _, r := range routes {
			r.passthrough = r.passthrough || passthrough
			for i := range r.rule.Backends {
				backend := &r.rule.Backends[i]
				edit.apply(&backend.Policy)
				issuesCookie = issuesCookie || backend.Policy.Has(snapshot.IssuedCookie) || backend.Status != 0
			}
		}
		if n.has(AnnotationCookie) && !issuesCookie {
			b.warn(CodeUnusedAnnotation, n.field(AnnotationCookie), "no route of this Ingress issues a cookie", "add "+AnnotationAffinity+": cookie")
		}
		if n.has(AnnotationProxyProtocol) && !routes[0].passthrough {
			b.warn(CodeUnusedAnnotation, n.field(AnnotationProxyProtocol), "for an Ingress, only TLS passthrough sends a PROXY header", "add "+AnnotationPassthrough+`: "true", or remove this`)
		}
		b.podHost(n, routes)
		out = append(append(out, b.podPath(n, routes)...), routes...)
	}
	return out
}

// parseSelector splits a pattern around its one placeholder.
func parseSelector(text, example string) (*snapshot.PodSelector, *problem) {
	s := &snapshot.PodSelector{Ordinal: strings.Contains(text, "{ordinal}")}
	placeholder := "{pod}"
	if s.Ordinal {
		placeholder = "{ordinal}"
	}
	var found bool
	if s.Prefix, s.Suffix, found = strings.Cut(text, placeholder); !found || strings.ContainsAny(s.Prefix+s.Suffix, "{}") {
		return nil, badValue(fmt.Sprintf("%.80q does not have exactly one {pod} or {ordinal}", text), "write a pattern such as "+example)
	}
	return s, nil
}

func parsePodHost(text string) (*snapshot.PodSelector, *problem) {
	const example = "{pod}.example.com or myapp-{ordinal}.example.com"
	s, p := parseSelector(strings.ToLower(text), example)
	if p != nil {
		return nil, p
	}
	if strings.Contains(s.Prefix, ".") || !strings.Contains(s.Suffix, ".") || len(validation.IsDNS1123Subdomain(s.Prefix+"0"+s.Suffix)) > 0 {
		return nil, badValue(fmt.Sprintf("%.80q is not a host name with the pod in its first label", text), "write a pattern such as "+example)
	}
	s.From = snapshot.PodFromHost
	return s, nil
}

func parsePodPath(text string) (*snapshot.PodSelector, *problem) {
	const example = "/pods/{pod} or /shard/{ordinal}"
	s, p := parseSelector(strings.TrimSuffix(text, "/"), example)
	if p != nil {
		return nil, p
	}
	if !strings.HasPrefix(s.Prefix, "/") || strings.Contains(text, "//") || strings.ContainsAny(text, "?#%* \t\r\n") {
		return nil, badValue(fmt.Sprintf("%.80q is not a plain path that starts with a slash", text), "write a pattern such as "+example)
	}
	s.From = snapshot.PodFromPath
	return s, nil
}

// closeRoute is for a per-pod route that cannot be read: any pod would be the wrong one.
func closeRoute(r *route, annotation string) {
	r.rule.Status, r.rule.Cause = http.StatusServiceUnavailable, "the Ingress's "+annotation+" is not valid"
}

// selectPod keeps a Pod backend's own selector.
func selectPod(rule *snapshot.Rule, selector *snapshot.PodSelector) {
	for i := range rule.Backends {
		if backend := &rule.Backends[i]; backend.Pod == nil || backend.Pod.From != snapshot.PodFixed {
			backend.Pod = selector
		}
	}
}

func (b *builder) podHost(n notes, routes []*route) {
	if !n.has(AnnotationPodHost) {
		return
	}
	selector, valid := annotation(&b.reporter, n, AnnotationPodHost, parsePodHost)
	used := false
	for _, r := range routes {
		if valid && namesPods(r.host, selector) {
			selectPod(r.rule, selector)
			used = true
		}
	}
	if used {
		return
	}
	for _, r := range routes {
		if strings.HasPrefix(r.host, "*.") {
			closeRoute(r, AnnotationPodHost)
		}
	}
	if valid {
		b.fail(CodeUnusedAnnotation, n.field(AnnotationPodHost), "no rule of this Ingress has a host that the pattern fits",
			fmt.Sprintf(`add a rule with host: "*.%s"`, parentOf(selector.Suffix)))
	}
}

// namesPods reports whether a rule's host is the selector's wildcard, or one name that fits it.
func namesPods(host string, s *snapshot.PodSelector) bool {
	if host == "*."+parentOf(s.Suffix) {
		return true
	}
	label, ok := strings.CutPrefix(host, s.Prefix)
	label, fits := strings.CutSuffix(label, s.Suffix)
	// {pod}.example.com would fit www.example.com too, which is rarely meant.
	return ok && fits && s.Ordinal && label != "" && strings.Trim(label, "0123456789") == ""
}

// podPath returns, for each host, a per-pod copy of the route that serves the
// pattern's fixed start. Other paths of that route are balanced as before.
func (b *builder) podPath(n notes, routes []*route) (added []*route) {
	if !n.has(AnnotationPodPath) {
		return nil
	}
	selector, valid := annotation(&b.reporter, n, AnnotationPodPath, parsePodPath)
	if !valid {
		for _, r := range routes {
			closeRoute(r, AnnotationPodPath)
		}
		return nil
	}
	places := map[string]int{} // in added, by host
	for _, r := range routes {
		start := strings.TrimRight(strings.TrimSuffix(r.path, "*"), "/") + "/"
		if r.pathType == networkingv1.PathTypeExact || !strings.HasPrefix(selector.Prefix, start) {
			continue
		}
		perPod, rule := *r, *r.rule
		perPod.rule, perPod.fallback = &rule, false
		rule.Backends = slices.Clone(rule.Backends)
		rule.Match = snapshot.Match{PathKind: snapshot.PathStartsWith, Path: selector.Prefix}
		selectPod(&rule, selector)
		switch i, found := places[r.host]; {
		case !found:
			places[r.host], added = len(added), append(added, &perPod)
		case len(r.path) > len(added[i].path):
			added[i] = &perPod
		}
	}
	if len(added) == 0 {
		b.fail(CodeUnusedAnnotation, n.field(AnnotationPodPath), fmt.Sprintf("no path of this Ingress covers %s", selector.Prefix),
			fmt.Sprintf("add a Prefix path %s", selector.Prefix[:max(strings.LastIndexByte(selector.Prefix, '/'), 1)]))
	}
	for _, r := range added {
		r.path = selector.Prefix
	}
	return added
}
