package doctor

// The findings that doctor takes from compile.

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	gkedialect "limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

func keyedBy(u snapshot.Use, kinds ...snapshot.SourceKind) bool {
	return u.Pod == nil && slices.ContainsFunc(kinds, u.Policy.Has)
}

// compileAll compiles the Ingresses of each installation and of each other
// controller, and returns the Secrets that Limpet would use.
func (e *exam) compileAll() (secrets []finding.Ref) {
	for _, i := range e.installations {
		ours := e.ingressesOf(func(in *ingress) bool { return in.installation == i })
		if i.workload == nil && len(ours) == 0 && len(e.installations) > 1 {
			continue
		}
		set, options := e.subset(ours, i.namespace, true), i.options
		options.FromFiles, options.IngressClasses, options.KeepPaths = e.fromFiles || e.AsLimpet, nil, true
		for _, in := range ours {
			if !options.FromFiles && !slices.Contains(options.IngressClasses, in.class) {
				options.IngressClasses = append(options.IngressClasses, in.class)
			}
		}
		result := compile.Isolated(set, options)
		if result.Snapshot == nil {
			e.adopt(result.Findings[0])
			continue
		}
		e.noteRoutes(result)
		i.uses = result.Snapshot.Uses()
		for _, u := range i.uses {
			e.uses[u.Pool] = append(e.uses[u.Pool], u)
		}
		if i.unshared() {
			result.Findings = append(result.Findings, compile.NeedStore(set, result.Snapshot, i.dns != "off")...)
		}
		for _, f := range slices.Concat(result.Findings, e.podFindings(set, result)) {
			if !e.aboutUnseenSecret(f, result.Secrets) {
				e.adoptCompiled(f)
			} else if f.Code == dialect.CodeGuardClosed {
				e.unseen[f.Object] = f.Missing
			}
		}
		secrets = append(secrets, result.Secrets...)
	}

	for _, f := range nodeagent.Findings(&e.set) {
		// The annotation that asks the agent may be meant for another door.
		if f.Object.Kind != string(objects.Service) || len(e.uses[ir.PoolName(f.Object.Namespace, f.Object.Name)]) == 0 {
			e.adopt(f)
		}
	}

	if !e.incomplete {
		routed := func(service finding.Ref, pool string) bool { return len(e.uses[pool])+len(e.pathsTo[service]) > 0 }
		for _, f := range compile.UnroutedKeys(&e.set, routed) {
			e.adopt(f)
		}
	}

	for _, c := range slices.Concat(controllers[1:], []*controller{unknown}) {
		theirs := e.ingressesOf(func(in *ingress) bool { return in.controller == c })
		if len(theirs) == 0 {
			continue
		}
		options := compile.Options{FromFiles: true, SharedHosts: []string{"all"}, ExternalNames: true}
		for _, f := range compile.Isolated(e.subset(theirs, "", false), options).Findings {
			if e.holdsFor(c, f) {
				f.Cause = cmp.Or(f.Defect, f.Cause)
				e.adoptCompiled(f)
			}
		}
	}
	return secrets
}

func (e *exam) ingressesOf(match func(*ingress) bool) map[finding.Ref]*ingress {
	found := map[finding.Ref]*ingress{}
	for _, in := range e.ingresses {
		if match(in) {
			found[in.ref] = in
		}
	}
	return found
}

// subset returns the objects without other Ingresses than these.
func (e *exam) subset(ingresses map[finding.Ref]*ingress, namespace string, gateways bool) *objects.Set {
	set := new(objects.Set)
	for _, c := range e.changes {
		switch {
		case namespace != "" && c.Ref.Namespace != "" && c.Ref.Namespace != namespace:
		case c.Ref.Kind == string(objects.Ingress) && ingresses[c.Ref] == nil:
		case c.Ref.Kind == string(objects.Gateway) && !gateways:
		case c.Ref.Kind == string(objects.Gateway):
			set.Apply(c)
			e.addForeignClass(set, c.Ref)
		default:
			set.Apply(c)
		}
	}
	return set
}

// addForeignClass keeps compile from taking a Gateway whose class is not in the files for Limpet's.
func (e *exam) addForeignClass(set *objects.Set, ref finding.Ref) {
	gateway, _ := objects.Gateway.Get(&e.set, ref.Namespace, ref.Name)
	name, _, _ := unstructured.NestedString(gateway.Object, "spec", "gatewayClassName")
	if _, defined := objects.GatewayClass.Get(&e.set, "", name); defined || e.AsLimpet || limpet.class.MatchString(name) {
		return
	}
	class := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"controllerName": "example.com/unknown"}}}
	class.SetAPIVersion(gateway.GetAPIVersion())
	class.SetKind(string(objects.GatewayClass))
	class.SetName(name)
	set.Apply(objects.Change{Ref: objects.GatewayClass.RefOf(class), Object: class})
}

func (e *exam) podFindings(set *objects.Set, result *compile.Result) (all []finding.Finding) {
	for _, s := range result.Snapshot.Services {
		// Endpoints that Limpet refuses are no problem for a Service that it has no part in.
		if e.AsLimpet || len(e.uses[s.Pool]) > 0 {
			_, findings := compile.IsolatedPods(set, objects.Service.Ref(s.Namespace, s.Name))
			all = append(all, findings...)
		}
	}
	for _, pod := range result.PodBackends {
		_, findings := compile.IsolatedPods(set, pod)
		all = append(all, findings...)
	}
	return all
}

// aboutUnseenSecret says whether f only misses a Secret that doctor cannot expect
// to see: charts leave theirs to cert-manager or a vault.
func (e *exam) aboutUnseenSecret(f finding.Finding, used []finding.Ref) bool {
	unseen := e.hidden
	if e.fromFiles && !e.AsLimpet {
		unseen = used
	}
	return f.Missing.Name != "" && slices.ContainsFunc(unseen, func(secret finding.Ref) bool { return f.Missing == secret.Clipped() })
}

// adoptCompiled allows for objects that are missing only from doctor's input.
func (e *exam) adoptCompiled(f finding.Finding) {
	missing := f.Code == dialect.CodeServiceMissing || f.Code == gkedialect.CodeBackendConfigMissing
	if missing && e.incomplete {
		return
	}
	if f.Code == dialect.CodeServiceMissing && e.fromFiles && !e.AsLimpet && !e.hasServices[f.Object.Namespace] {
		f.Severity, f.Fix = finding.Warning, "give doctor the Service's manifest too, so that it can follow this path"
	}
	if f.Code == dialect.CodeBadCertificate && f.Missing.Name != "" && e.fromFiles && strings.HasPrefix(f.Field, "spec.tls") {
		f.Severity, f.Cause = finding.Warning, fmt.Sprintf("%s is not in these files", f.Missing)
		f.Fix = "nothing, if it exists in the cluster or cert-manager makes it; limpet serve -f needs it among its files"
	}
	e.adopt(f)
}

// aboutAffinity matches the names of annotations and fields, misspelt ones too.
var aboutAffinity = regexp.MustCompile(`(?i)affinity|session|stick|cookie-persistence|hash|backend-config|load-balanc|lb-method`)

// holdsFor says whether a finding of compile's is as true under another controller.
func (e *exam) holdsFor(c *controller, f finding.Finding) bool {
	switch f.Code {
	case dialect.CodeServiceMissing, dialect.CodePortMissing:
		if f.Object.Kind == string(objects.Service) {
			return c == gke
		}
		return true
	case panics.Code:
		return true
	case gkedialect.CodeBackendConfigMissing:
		return c == gke
	case dialect.CodeUnknownAnnotation:
		return c == nginx && strings.Contains(f.Field, nginxPrefix) && aboutAffinity.MatchString(f.Field+" "+f.Nearest)
	case dialect.CodeBadValue, dialect.CodeUnusedAnnotation:
		if key := annotationOf(f.Field); dialects[key].controller == c && c.dialects != nil {
			return !strings.Contains(key, "balanc") && !strings.HasSuffix(key, "lb-method") // it has more ways to balance than Limpet
		}
		// nginx has more variables to hash by than Limpet.
		return c == nginx && (strings.Contains(f.Field, nginxPrefix+"affinity") || strings.Contains(f.Field, nginxPrefix+"session-")) ||
			c == gke && (strings.Contains(f.Field, backendConfig) || strings.HasPrefix(f.Field, "spec.sessionAffinity."))
	case dialect.CodeUnsupported:
		return c == gke && f.Object.Kind == string(objects.BackendConfig) && aboutAffinity.MatchString(f.Field+" "+f.Nearest)
	}
	return false
}
