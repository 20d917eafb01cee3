package compile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	gkeBackendConfig     = "cloud.google.com/backend-config"
	gkeBetaBackendConfig = "beta." + gkeBackendConfig
	gkeProtocols         = "cloud.google.com/app-protocols"
	gkeAlphaProtocols    = "service.alpha.kubernetes.io/app-protocols"
	gkeAllowHTTP         = "kubernetes.io/ingress.allow-http"
)

// CodeBackendConfigMissing is the finding for a BackendConfig that a Service names in vain.
const CodeBackendConfigMissing finding.Code = "backend-config-missing"

// gkeAnnotations are those of Services and Ingresses.
var gkeAnnotations = []Support{
	{Names: []string{gkeBackendConfig, gkeBetaBackendConfig}, Level: Supported, Affinity: true, Note: "By port name, port number, then `default`. If it cannot be read, or names a missing BackendConfig, the routes answer 503."},
	{Names: []string{gkeProtocols, gkeAlphaProtocols}, Level: Supported},
	{Names: []string{"cloud.google.com/neg"}, Level: Different, Affinity: true, Note: "Traffic goes straight to pods with or without it."},
	{Names: []string{gkeAllowHTTP}, Level: Different, Note: "`false` redirects to TLS."},
	{Names: []string{"networking.gke.io/v1beta1.FrontendConfig"}, Level: Unsupported, Note: "Keep it on the balancer in front of Limpet."},
	{Names: []string{"networking.gke.io/managed-certificates", "ingress.gcp.kubernetes.io/pre-shared-cert"}, Level: Unsupported, Note: "Keep it on the balancer in front of Limpet, or use a TLS Secret."},
	{Names: []string{"kubernetes.io/ingress.global-static-ip-name", "kubernetes.io/ingress.regional-static-ip-name"}, Level: Unneeded, Note: "The address is that of Limpet's own Service or balancer."},
}

// A gkeReader reads each Service port's settings and each BackendConfig once, however many use it.
type gkeReader struct {
	*builder
	ports   map[*corev1.ServicePort]*backendConfig
	configs map[*unstructured.Unstructured]*backendConfig
}

func (b *builder) gke(all []*route) {
	g := gkeReader{b, map[*corev1.ServicePort]*backendConfig{}, map[*unstructured.Unstructured]*backendConfig{}}
	for _, routes := range byIngress(all) {
		n := routes[0].ingress.notes
		for _, s := range gkeAnnotations {
			for _, name := range s.Names {
				if n.has(name) {
					b.unsupported(n.field(name), s)
				}
			}
		}
		allowHTTP, valid := annotation(&b.reporter, n, gkeAllowHTTP, func(text string) (bool, *problem) { return parseSwitch(strings.ToLower(text)) })
		for _, r := range routes {
			r.rule.Filters.RequireTLS = valid && !allowHTTP
			if r.servicePort != nil && r.rule.Backends[0].Status == 0 {
				g.protocol(r)
				g.configOf(r).apply(r)
			}
		}
	}
}

// firstOf returns the first of two spellings that an object has.
func (n notes) firstOf(name, older string) string {
	if n.has(name) {
		return name
	}
	return older
}

func (g gkeReader) protocol(r *route) {
	n := r.service.notes()
	protocols, _ := annotation(&g.reporter, n, n.firstOf(gkeProtocols, gkeAlphaProtocols), parseAppProtocols)
	if protocol, ok := protocols[r.servicePort.Name]; ok {
		r.rule.Backends[0].Protocol = protocol
	}
}

func parseAppProtocols(text string) (map[string]snapshot.BackendProtocol, *problem) {
	var names map[string]string
	if p := decodeJSON(text, &names, `{"PORT-NAME": "HTTPS"}`); p != nil {
		return nil, p
	}
	parse := oneOf(map[string]snapshot.BackendProtocol{"HTTP": snapshot.HTTP1, "HTTPS": snapshot.HTTP1TLS, "HTTP2": snapshot.H2TLS})
	protocols := map[string]snapshot.BackendProtocol{}
	for _, port := range slices.Sorted(maps.Keys(names)) {
		var p *problem
		if protocols[port], p = parse(names[port]); p != nil {
			return nil, p
		}
	}
	return protocols, nil
}

func decodeJSON[T any](text string, into *T, example string) *problem {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		cause := strings.TrimPrefix(err.Error(), "json: ")
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			cause = strings.TrimSpace(wrong.Field + " may not be the " + wrong.Value)
		}
		return badValue(fmt.Sprintf("this cannot be read: %.200s", cause), "write it as "+example)
	}
	return nil
}

// configNames is the Service's annotation.
type configNames struct {
	Default string
	Ports   map[string]string
}

func (c configNames) of(port *corev1.ServicePort) string {
	return cmp.Or(c.Ports[port.Name], c.Ports[strconv.Itoa(int(port.Port))], c.Default)
}

// BackendConfigName returns the BackendConfig that a Service names for a port, or ""
// if it names none or its annotation cannot be read.
func BackendConfigName(s *corev1.Service, port *corev1.ServicePort) string {
	n := notes{objects.Service.RefOf(s), s.Annotations}
	names, _ := annotation(&reporter{set: new(objects.Set)}, n, n.firstOf(gkeBackendConfig, gkeBetaBackendConfig), parseConfigNames)
	return names.of(port)
}

func parseConfigNames(text string) (names configNames, p *problem) {
	const example = `{"default": "NAME"} or {"ports": {"80": "NAME"}}`
	if p = decodeJSON(text, &names, example); p == nil && names.Default == "" && len(names.Ports) == 0 {
		p = badValue("this names no BackendConfig", "write it as "+example)
	}
	if p != nil {
		p = p.withEffect("the Service's routes answer 503, since it may be meant to restrict access")
	}
	return names, p
}

func (g gkeReader) configOf(r *route) *backendConfig {
	config, known := g.ports[r.servicePort]
	if !known {
		config = g.findConfig(r.service, r.servicePort)
		g.ports[r.servicePort] = config
	}
	return config
}

// findConfig returns nil if the port has no BackendConfig. One that cannot be
// read may hold a guard, and closes the port.
func (g gkeReader) findConfig(s *service, port *corev1.ServicePort) *backendConfig {
	n := s.notes()
	key := n.firstOf(gkeBackendConfig, gkeBetaBackendConfig)
	if !n.has(key) {
		return nil
	}
	names, ok := annotation(&g.reporter, n, key, parseConfigNames)
	if !ok {
		return &backendConfig{closed: n.object.String() + " has a bad " + key}
	}
	for listed := range names.Ports {
		if !slices.ContainsFunc(s.Ports, func(p snapshot.ServicePort) bool { return p.Name == listed || strconv.Itoa(int(p.Port)) == listed }) {
			g.fail(CodePortMissing, n.field(key), fmt.Sprintf("the Service has no port %.60q; %s", listed, s.describePorts()), "use the name or number of one of its ports")
		}
	}
	name := names.of(port)
	if name == "" {
		return nil
	}
	object, ok := objects.BackendConfig.Get(g.set, s.Namespace, name)
	if !ok {
		cause := fmt.Sprintf("there is no BackendConfig %.253q in namespace %s", name, s.Namespace)
		p := badValue(cause, "create it, or correct or remove the annotation")
		g.failWith(CodeBackendConfigMissing, n.field(key), p.withEffect("the port's routes answer 503, since it may be meant to restrict access"))
		return &backendConfig{closed: cause}
	}
	if g.configs[object] == nil {
		g.configs[object] = g.backendConfig(object)
	}
	config := g.configs[object]
	if config.closed != "" { // in a cluster, people look at the Service
		g.fail(CodeGuardClosed, n.field(key), "the port's routes answer 503: "+config.closed, "enforce that in front of Limpet, then remove it from the BackendConfig")
	}
	return config
}
