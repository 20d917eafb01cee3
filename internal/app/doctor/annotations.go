package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	gkedialect "limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/compile/native"
	nginxdialect "limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/compile/others"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A reader says who reads an affinity annotation, and on which kinds.
type reader struct {
	controller *controller
	kinds      []string
	// switches says that it turns another controller's affinity on. The rest only tune it, and need no finding of their own.
	switches bool
}

var dialects = func() map[string]reader {
	all := map[string]reader{}
	for key, kinds := range native.Annotations() {
		all[key] = reader{limpet, kinds, false}
	}
	addTable := func(c *controller, kind, prefix string, table dialect.Table) {
		for name, row := range table.ByName() {
			if row.Affinity {
				all[prefix+name] = reader{c, []string{kind}, name == "affinity" || name == "upstream-hash-by"}
			}
		}
	}
	addTable(nginx, "Ingress", nginxPrefix, nginxdialect.Table)
	addTable(gke, "Service", "", gkedialect.Annotations)
	for _, c := range controllers {
		for _, d := range c.dialects {
			for key, row := range d.AffinityKeys() {
				all[key] = reader{c, row.On, row.Switches()}
			}
		}
	}
	return all
}()

var (
	dialectKeys = slices.Sorted(maps.Keys(dialects))
	nginxRows   = nginxdialect.Table.ByName()
)

// annotationOf returns the key of the annotation that a field is, or "".
func annotationOf(field string) string {
	_, key, _ := strings.Cut(strings.TrimSuffix(field, "]"), "metadata.annotations[")
	return key
}

func (e *exam) checkAnnotations() {
	for _, in := range e.ingresses {
		e.checkKeys(in.ref, in.ref.Kind, "", in.Annotations)
		e.checkOldPrefix(in)
	}
	for _, s := range objects.Service.All(&e.set) {
		e.checkKeys(objects.Service.RefOf(s), string(objects.Service), "", s.Annotations)
	}
	for _, w := range e.workloads {
		e.checkKeys(w.ref, w.ref.Kind, "", w.annotations)
		e.checkKeys(w.ref, string(objects.Pod), "spec.template.", w.template.Annotations)
	}
	for _, p := range e.paths {
		e.checkReader(p, p.ingress.ref, p.ingress.Annotations)
		if p.service != nil {
			e.checkReader(p, p.serviceRef(), p.service.Annotations)
		}
	}
}

// checkKeys finds annotations that are misspelt, or on a kind where nothing reads them.
func (e *exam) checkKeys(object finding.Ref, kind, under string, annotations map[string]string) {
	misspelt := 0
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		field := under + finding.AnnotationField(key)
		if d, ok := dialects[key]; ok && !slices.Contains(d.kinds, kind) {
			e.add(finding.Error, dialect.CodeMisplacedAnnotation, object, field, "this annotation has no effect on the kind "+kind,
				"move it to the "+strings.Join(d.kinds, " or the "))
		} else if ok || misspelt > finding.MaxOfAKind { // no more would be shown
			continue
		} else if nearest := misspelling(key); nearest != "" {
			misspelt++
			e.add(finding.Error, dialect.CodeUnknownAnnotation, object, field, dialects[nearest].controller.name+" has no such annotation", "the nearest is "+nearest)
		} else if limpet.hint.MatchString(key) {
			misspelt++
			e.add(finding.Error, dialect.CodeUnknownAnnotation, object, field, "Limpet has no such annotation", "remove it, or look its name up in docs/reference.md")
		}
	}
}

// misspelling returns the affinity annotation that key is a typo for, or "".
func misspelling(key string) string {
	prefix, name, _ := strings.Cut(key, "/")
	if _, known := nginxRows[name]; name == "" || known && prefix+"/" == nginxPrefix || others.Knows(key) {
		return ""
	}
	// With another prefix and another name, it is more likely another program's.
	nearest := dialect.Typo(key, dialectKeys)
	if ownPrefix, ownName, _ := strings.Cut(nearest, "/"); ownPrefix != prefix && ownName != name {
		return ""
	}
	return nearest
}

// checkOldPrefix finds what ingress-nginx stopped reading in 2017, and blog posts still show.
func (e *exam) checkOldPrefix(in *ingress) {
	const old = "ingress.kubernetes.io/affinity"
	if _, ok := in.Annotations[old]; ok && in.controller == nginx && in.Annotations["nginx."+old] == "" {
		e.add(finding.Error, dialect.CodeUnknownAnnotation, in.ref, finding.AnnotationField(old),
			"ingress-nginx reads only annotations that start with "+nginxPrefix, "the nearest is nginx."+old)
	}
}

// checkReader finds affinity that is asked of one controller on a path that another serves.
func (e *exam) checkReader(p *path, object finding.Ref, annotations map[string]string) {
	in := p.ingress
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		switch d, ok := dialects[key]; {
		case !ok || !e.unread(p, object, key, annotations[key], d):
		case d.controller == limpet:
			cause := fmt.Sprintf("only Limpet reads this, but %s goes to %s", in.ref, in.server())
			if in.class == "" {
				cause = fmt.Sprintf("only Limpet reads this, but %s has no class, and Limpet's is not the default", in.ref)
			}
			e.add(severityFor(in), CodeOtherController, object, finding.AnnotationField(key), cause,
				"set ingressClassName: limpet on the Ingress; if its class is Limpet's already, tell doctor with --ingress-class")
		default:
			e.add(severityFor(in), CodeOtherController, object, finding.AnnotationField(key),
				fmt.Sprintf("this is for %s, but %s goes to %s, which ignores it", d.controller.name, in.ref, in.server()), rewordFor(in))
		}
	}
}

// unread says whether the path is without what an annotation asks for.
func (e *exam) unread(p *path, object finding.Ref, key, value string, d reader) bool {
	c, onIngress := p.ingress.controller, object == p.ingress.ref
	switch {
	case d.controller == c, c == limpet:
		return false
	case d.controller == limpet && onIngress:
		return true
	case e.affinityOf(p) != "": // charts often ask several controllers at once
		return false
	case d.controller == limpet:
		// On a Service it may be for another of Limpet's doors.
		return key == native.AnnotationAffinity && value != "none" && (value != "client-ip" || p.service.Spec.SessionAffinity == "None") && len(e.uses[p.pool()]) == 0
	case c == unknown && p.ingress.guessed:
		return false
	case d.controller == gke:
		return !onIngress && key != negAnnotation && e.gkeAffinity(p.service, p.port) != ""
	}
	if d.controller.dialects != nil && p.service != nil {
		return d.switches && slices.ContainsFunc(d.controller.dialects, func(o *others.Controller) bool { return o.Asked(p.ingress.Annotations, p.service) != nil })
	}
	return d.switches && !slices.Contains([]string{"false", "none", ""}, value)
}

func severityFor(in *ingress) finding.Severity {
	if in.class != "" && (in.controller == unknown || in.guessed) {
		return finding.Warning
	}
	return finding.Error
}

func rewordFor(in *ingress) string {
	return either(in.controller.cookie, "set ingressClassName: limpet, which reads this annotation")
}
