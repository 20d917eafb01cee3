package doctor

// The ConfigMap of ingress-nginx, whose settings and guards apply to all its routes.

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"limpet.dev/limpet/internal/compile/dialect"
	nginxdialect "limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// nginxSelector matches the objects of the controller's charts, which also finds those of a DaemonSet.
const nginxSelector = "app.kubernetes.io/name in (ingress-nginx, rke2-ingress-nginx)"

// controllerConfig tells the controller's own ConfigMap from those for its TCP ports and headers.
var controllerConfig = regexp.MustCompile(`-(controller|configuration|conf)$`)

// wasNginxs says whether Limpet takes the Ingress over from ingress-nginx.
func (e *exam) wasNginxs(in *ingress) bool {
	if in.controller != limpet {
		return false
	}
	class, defined := objects.IngressClass.Get(&e.set, "", in.class)
	return defined && nginx.id.MatchString(class.Spec.Controller) || nginx.class.MatchString(in.class) ||
		e.AsLimpet && !defined && !limpet.class.MatchString(in.class) && e.hints(in, nginx) > 0
}

func (e *exam) replacesNginx() bool { return slices.ContainsFunc(e.ingresses, e.wasNginxs) }

func (e *exam) labelledConfigMaps() (refs []finding.Ref) {
	selector, _ := labels.Parse(nginxSelector) // it is a constant
	for _, m := range objects.ConfigMap.All(&e.set) {
		if selector.Matches(labels.Set(m.Labels)) {
			refs = append(refs, objects.ConfigMap.RefOf(m))
		}
	}
	return refs
}

// nginxConfigMaps returns those that a controller's arguments name, and the likely ones among the labelled.
func (e *exam) nginxConfigMaps(labelled []finding.Ref) []finding.Ref {
	if !e.replacesNginx() {
		return nil
	}
	refs := slices.DeleteFunc(slices.Clone(labelled), func(ref finding.Ref) bool { return !controllerConfig.MatchString(ref.Name) })
	for _, w := range e.workloads {
		for _, c := range w.template.Spec.Containers {
			words := slices.Concat(c.Command, c.Args)
			if !slices.Contains(words, "/nginx-ingress-controller") {
				continue
			}
			for _, word := range words {
				if value, ok := strings.CutPrefix(word, "--configmap="); ok && strings.Contains(value, "/") {
					namespace, name, _ := strings.Cut(value, "/")
					if strings.Contains(namespace, "$(") { // the pod's own, by the downward API
						namespace = w.ref.Namespace
					}
					refs = append(refs, objects.ConfigMap.Ref(namespace, name))
				}
			}
		}
	}
	slices.SortFunc(refs, finding.Ref.Compare)
	return slices.Compact(refs)
}

func (e *exam) checkConfigMaps(labelled []finding.Ref) {
	// Compile reports on the one that Limpet is given.
	var given []finding.Ref
	for _, in := range e.ingresses {
		if e.wasNginxs(in) && in.installation.options.Nginx.ConfigMap.Name != "" {
			given = append(given, in.installation.options.Nginx.ConfigMap)
		}
	}
	seen := len(given) > 0
	for _, ref := range e.nginxConfigMaps(labelled) {
		m, ok := objects.ConfigMap.Get(&e.set, ref.Namespace, ref.Name)
		if seen = seen || ok; !ok || slices.Contains(given, ref) {
			continue
		}
		for _, key := range nginxdialect.ConfigKeys(m) {
			e.reportLost(ref, key)
		}
	}
	if !seen && !e.fromFiles && e.AsLimpet && e.replacesNginx() {
		e.add(finding.Warning, CodeConfigMapLost, finding.Ref{}, "", "doctor has not found ingress-nginx's ConfigMap, or may not read it; it may hold settings and guards for all routes",
			"name it with --nginx-configmap NAMESPACE/NAME, for doctor and for serve")
	}
}

func (e *exam) reportLost(ref finding.Ref, key nginxdialect.ConfigKey) {
	flag := "--nginx-configmap " + ref.Namespace + "/" + ref.Name + " (Helm: nginxConfigMap)"
	severity, cause := finding.Warning, "ingress-nginx applies this to all its routes, and Limpet would serve without it"
	if key.Guard {
		severity, cause = finding.Error, "ingress-nginx guards all its routes with this, and Limpet would serve them unguarded"
	}
	fix := "start Limpet with " + flag
	switch key.Level {
	case dialect.Supported, dialect.Different:
	case dialect.Closes:
		fix = "enforce it in front of Limpet, which cannot; with " + flag + " every route would answer 503"
	default:
		fix = "Limpet has no such setting, so check that the routes can do without it"
	}
	e.add(severity, CodeConfigMapLost, ref, "data."+key.Key, cause, strings.TrimSuffix(fix+". "+strings.ReplaceAll(strings.TrimSuffix(key.Note, "."), "`", ""), ". "))
}
