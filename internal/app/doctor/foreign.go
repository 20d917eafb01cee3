package doctor

// Objects of kinds that Limpet does not serve.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/cluster"
)

// An Equivalent is a sticky setting of another kind, as the annotations that give a Service the same in Limpet.
type Equivalent struct {
	Object      finding.Ref       `json:"object"`
	Field       string            `json:"field"`
	Service     finding.Ref       `json:"service"`
	Annotations map[string]string `json:"annotations"`
}

// A foreignKind routes or balances traffic.
type foreignKind struct {
	cluster.Custom
	// read returns an object's sticky settings. It is nil if doctor cannot read them.
	read func(ref finding.Ref, object []byte) ([]Equivalent, error)
}

func foreign(group, kind, resource string, read func(finding.Ref, []byte) ([]Equivalent, error)) foreignKind {
	return foreignKind{cluster.Custom{Group: group, Kind: kind, Resource: resource}, read}
}

var foreignKinds = []foreignKind{
	foreign("networking.istio.io", "DestinationRule", "destinationrules", decoded(readDestinationRule)),
	foreign("projectcontour.io", "HTTPProxy", "httpproxies", decoded(readHTTPProxy)),
	foreign("traefik.io", "IngressRoute", "ingressroutes", decoded(readIngressRoute)),
	foreign("traefik.containo.us", "IngressRoute", "ingressroutes", decoded(readIngressRoute)),
	foreign("route.openshift.io", "Route", "routes", decoded(readRoute)),
	foreign("networking.istio.io", "VirtualService", "virtualservices", nil),
	foreign("traefik.io", "TraefikService", "traefikservices", nil),
	foreign("traefik.io", "IngressRouteTCP", "ingressroutetcps", nil),
	foreign("k8s.nginx.org", "VirtualServer", "virtualservers", nil),
	foreign("getambassador.io", "Mapping", "mappings", nil),
	foreign("gateway.envoyproxy.io", "BackendTrafficPolicy", "backendtrafficpolicies", nil),
	foreign("networking.gke.io", "GCPBackendPolicy", "gcpbackendpolicies", nil),
	foreign("configuration.konghq.com", "KongUpstreamPolicy", "kongupstreampolicies", nil),
}

func decoded[T any](read func(finding.Ref, T) []Equivalent) func(finding.Ref, []byte) ([]Equivalent, error) {
	return func(ref finding.Ref, text []byte) ([]Equivalent, error) {
		var object T
		if err := json.Unmarshal(text, &object); err != nil {
			return nil, err
		}
		return read(ref, object), nil
	}
}

func isForeign(apiVersion, kind string) bool {
	return slices.ContainsFunc(foreignKinds, func(k foreignKind) bool {
		// OpenShift also takes a Route in the core group.
		return k.Kind == kind && (strings.HasPrefix(apiVersion, k.Group+"/") || apiVersion == "v1" && kind == "Route")
	})
}

func foreignResources() (all []cluster.Custom) {
	for _, k := range foreignKinds {
		all = append(all, k.Custom)
	}
	return all
}

// checkSkipped accounts for each object that compile has not judged.
func (e *exam) checkSkipped(skipped []objects.Change, r *Report) {
	for _, c := range skipped {
		switch object, kept := c.Object.(*unstructured.Unstructured); {
		case kept:
			r.Objects++
			r.Equivalents = append(r.Equivalents, e.checkForeign(c, object)...)
		case c.Ref.Kind == "":
			r.SkippedFiles = append(r.SkippedFiles, c.Origin.File)
		default:
			r.Skipped[c.Ref.Kind]++
		}
	}
	for _, c := range e.changes {
		if (c.Ref.Kind == string(objects.Gateway) || strings.HasSuffix(c.Ref.Kind, "Route")) && !e.ofGatewayAPI[c.Ref] {
			r.Objects--
			r.Skipped[c.Ref.Kind+" that Limpet does not serve"]++
		}
	}
}

func (e *exam) checkForeign(c objects.Change, object *unstructured.Unstructured) []Equivalent {
	const route = "route to the Service with an Ingress or an HTTPRoute"
	report := func(severity finding.Severity, field, cause, fix string) {
		e.adopt(finding.Finding{Code: CodeKindNotServed, Severity: severity, Cause: cause, Fix: fix,
			Place: finding.Place{Object: c.Ref, File: c.Origin.File, Line: c.Origin.Line, Field: field}})
	}
	notRead := "Limpet does not read the kind " + c.Ref.Kind
	k := foreignKinds[slices.IndexFunc(foreignKinds, func(k foreignKind) bool { return k.Kind == c.Ref.Kind })]
	if k.read == nil {
		report(finding.Warning, "", notRead+", and doctor has not examined this one", "check its affinity yourself; for Limpet, "+route)
		return nil
	}
	text, _ := json.Marshal(object.Object) // it was read from JSON or YAML
	all, err := k.read(c.Ref, text)
	if err != nil {
		report(finding.Warning, "spec", fmt.Sprintf("doctor cannot read its sticky setting: %.200s", strings.TrimPrefix(err.Error(), "json: ")), "correct that field")
	} else if len(all) == 0 {
		report(finding.Warning, "", "doctor finds no affinity in this, and has examined nothing else; "+notRead, "for Limpet, "+route)
	}
	advised := map[string]bool{} // many routes may lead to one Service
	for _, q := range all {
		advice := fmt.Sprint(q.Service, q.Annotations)
		if advised[advice] {
			continue
		}
		advised[advice] = true
		cause := fmt.Sprintf("this keeps sessions of %s by %s; %s", q.Service, q.Annotations[native.AnnotationAffinity], notRead)
		if s, ok := objects.Service.Get(&e.set, q.Service.Namespace, q.Service.Name); ok && s.Annotations[native.AnnotationAffinity] != "" {
			report(finding.Warning, q.Field, cause+", but the Service has "+native.AnnotationAffinity, "remove this once Limpet has the traffic")
			continue
		}
		severity, fix := finding.Warning, "for Limpet, "+route+", and annotate the Service with"
		for _, key := range slices.Sorted(maps.Keys(q.Annotations)) {
			fix += fmt.Sprintf("\n%s: %q", key, q.Annotations[key])
		}
		if e.AsLimpet {
			severity = finding.Error
		}
		report(severity, q.Field, cause, fix)
	}
	return all
}

// keyed returns the equivalent of a setting whose keys are these sources of limpet.dev/affinity.
func keyed(ref finding.Ref, field string, service finding.Ref, sources string) Equivalent {
	return Equivalent{ref, field, objects.Service.Ref(cmp.Or(service.Namespace, ref.Namespace), service.Name), map[string]string{native.AnnotationAffinity: sources}}
}

// A foreignCookie has the fields of Traefik's, which are enough for the others' too.
type foreignCookie struct {
	Name, Path, Domain, SameSite string
	Secure                       bool
	MaxAge                       int64
}

func (c foreignCookie) equivalent(ref finding.Ref, field string, service finding.Ref) Equivalent {
	parts := []string{c.Name}
	add := func(wanted bool, attribute string) {
		if wanted {
			parts = append(parts, attribute)
		}
	}
	add(c.Path != "" && c.Path != "/", "Path="+c.Path)
	add(c.Domain != "", "Domain="+c.Domain)
	add(c.MaxAge > 0, fmt.Sprint("Max-Age=", min(c.MaxAge, int64(dialect.MaxCookieAge/time.Second))))
	add(c.SameSite != "", "SameSite="+c.SameSite)
	add(c.Secure, "Secure")
	q := keyed(ref, field, service, "cookie")
	if text := strings.Join(parts, "; "); text != "" {
		q.Annotations[native.AnnotationCookie] = text
	}
	return q
}
