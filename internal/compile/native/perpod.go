package native

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// parseSelector splits a pattern around its one placeholder.
func parseSelector(text, example string) (*snapshot.PodSelector, *dialect.Problem) {
	s := &snapshot.PodSelector{Ordinal: strings.Contains(text, "{ordinal}")}
	placeholder := "{pod}"
	if s.Ordinal {
		placeholder = "{ordinal}"
	}
	var found bool
	if s.Prefix, s.Suffix, found = strings.Cut(text, placeholder); !found || strings.ContainsAny(s.Prefix+s.Suffix, "{}") {
		return nil, dialect.Bad(fmt.Sprintf("%.80q does not have exactly one {pod} or {ordinal}", text), "write a pattern such as "+example)
	}
	return s, nil
}

func parsePodHost(text string) (*snapshot.PodSelector, *dialect.Problem) {
	const example = "{pod}.example.com or myapp-{ordinal}.example.com"
	s, p := parseSelector(strings.ToLower(text), example)
	if p != nil {
		return nil, p
	}
	if strings.Contains(s.Prefix, ".") || !strings.Contains(s.Suffix, ".") || len(validation.IsDNS1123Subdomain(s.Prefix+"0"+s.Suffix)) > 0 {
		return nil, dialect.Bad(fmt.Sprintf("%.80q is not a host name with the pod in its first label", text), "write a pattern such as "+example)
	}
	s.From = snapshot.PodFromHost
	return s, nil
}

func parsePodPath(text string) (*snapshot.PodSelector, *dialect.Problem) {
	const example = "/pods/{pod} or /shard/{ordinal}"
	s, p := parseSelector(strings.TrimSuffix(text, "/"), example)
	if p != nil {
		return nil, p
	}
	if !strings.HasPrefix(s.Prefix, "/") || strings.Contains(text, "//") || strings.ContainsAny(text, "?#%* \t\r\n") {
		return nil, dialect.Bad(fmt.Sprintf("%.80q is not a plain path that starts with a slash", text), "write a pattern such as "+example)
	}
	s.From = snapshot.PodFromPath
	return s, nil
}

// closeRoute is for a per-pod route that cannot be read: any pod would be the wrong one.
func closeRoute(r *ir.Path, annotation string) {
	r.Rule.Status, r.Rule.Cause = http.StatusServiceUnavailable, "the Ingress's "+annotation+" is not valid"
}

// selectPod keeps a Pod backend's own selector.
func selectPod(rule *snapshot.Rule, selector *snapshot.PodSelector) {
	for i := range rule.Backends {
		if backend := &rule.Backends[i]; backend.Pod == nil || backend.Pod.From != snapshot.PodFixed {
			backend.Pod = selector
		}
	}
}

func readPodHost(m *ir.Model, in *ir.Ingress) {
	n, routes := in.Annotations, in.Paths
	selector, valid := dialect.Parse(m.Reporter, n, AnnotationPodHost, parsePodHost)
	used := false
	for _, r := range routes {
		if valid && namesPods(r.Host, selector) {
			selectPod(r.Rule, selector)
			used = true
		}
	}
	if used {
		return
	}
	for _, r := range routes {
		if strings.HasPrefix(r.Host, "*.") {
			closeRoute(r, AnnotationPodHost)
		}
	}
	if valid {
		m.Fail(dialect.CodeUnusedAnnotation, n.Field(AnnotationPodHost), "no rule of this Ingress has a host that the pattern fits",
			fmt.Sprintf(`add a rule with host: "*.%s"`, dialect.ParentOf(selector.Suffix)))
	}
}

// namesPods reports whether a rule's host is the selector's wildcard, or one name that fits it.
func namesPods(host string, s *snapshot.PodSelector) bool {
	if host == "*."+dialect.ParentOf(s.Suffix) {
		return true
	}
	label, ok := strings.CutPrefix(host, s.Prefix)
	label, fits := strings.CutSuffix(label, s.Suffix)
	// {pod}.example.com would fit www.example.com too, which is rarely meant.
	return ok && fits && s.Ordinal && label != "" && strings.Trim(label, "0123456789") == ""
}

// readPodPath adds, for each host, a per-pod copy of the route that serves the
// pattern's fixed start. Other paths of that route are balanced as before.
func readPodPath(m *ir.Model, in *ir.Ingress) {
	n, routes := in.Annotations, in.Paths
	selector, valid := dialect.Parse(m.Reporter, n, AnnotationPodPath, parsePodPath)
	if !valid {
		for _, r := range routes {
			closeRoute(r, AnnotationPodPath)
		}
		return
	}
	var added []*ir.Path
	places := map[string]int{} // in added, by host
	for _, r := range routes {
		start := strings.TrimRight(strings.TrimSuffix(r.Path, "*"), "/") + "/"
		if r.PathType == networkingv1.PathTypeExact || len(r.Rule.Backends) == 0 || !strings.HasPrefix(selector.Prefix, start) {
			continue
		}
		perPod, rule := *r, *r.Rule
		perPod.Rule, perPod.Fallback = &rule, false
		rule.Backends = slices.Clone(rule.Backends)
		rule.Match = snapshot.Match{PathKind: snapshot.PathStartsWith, Path: selector.Prefix}
		selectPod(&rule, selector)
		switch i, found := places[r.Host]; {
		case !found:
			places[r.Host], added = len(added), append(added, &perPod)
		case len(r.Path) > len(added[i].Path):
			added[i] = &perPod
		}
	}
	if len(added) == 0 {
		m.Fail(dialect.CodeUnusedAnnotation, n.Field(AnnotationPodPath), fmt.Sprintf("no path of this Ingress covers %s", selector.Prefix),
			fmt.Sprintf("add a Prefix path %s", selector.Prefix[:max(strings.LastIndexByte(selector.Prefix, '/'), 1)]))
	}
	for _, r := range added {
		r.Path = selector.Prefix
	}
	in.Paths = append(added, routes...)
}
