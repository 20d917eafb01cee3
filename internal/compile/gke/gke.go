// Package gke reads GKE's annotations and BackendConfigs.
package gke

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

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	configKey         = "cloud.google.com/backend-config"
	betaConfigKey     = "beta." + configKey
	protocolsKey      = "cloud.google.com/app-protocols"
	alphaProtocolsKey = "service.alpha.kubernetes.io/app-protocols"
	AllowHTTP         = "kubernetes.io/ingress.allow-http"
)

// CodeBackendConfigMissing is the finding for a BackendConfig that a Service names, and that does not exist.
const CodeBackendConfigMissing finding.Code = "backend-config-missing"

// Annotations are those of Services and Ingresses.
var Annotations = dialect.Table{
	{Names: []string{configKey, betaConfigKey}, Level: dialect.Supported, Affinity: true, Note: "By port name, port number, then `default`. If it cannot be read, or names a missing BackendConfig, the routes answer 503."},
	{Names: []string{protocolsKey, alphaProtocolsKey}, Level: dialect.Supported},
	{Names: []string{"cloud.google.com/neg"}, Level: dialect.Different, Affinity: true, Note: "Traffic goes straight to pods with or without it."},
	{Names: []string{AllowHTTP}, Level: dialect.Different, Note: "`false` redirects to TLS."},
	{Names: []string{"networking.gke.io/v1beta1.FrontendConfig"}, Level: dialect.Unsupported, Note: "Keep it on the balancer in front of Limpet."},
	{Names: []string{"networking.gke.io/managed-certificates", "ingress.gcp.kubernetes.io/pre-shared-cert"}, Level: dialect.Unsupported, Note: "Keep it on the balancer in front of Limpet, or use a TLS Secret."},
	{Names: []string{"kubernetes.io/ingress.global-static-ip-name", "kubernetes.io/ingress.regional-static-ip-name"}, Level: dialect.Unneeded, Note: "The address is that of Limpet's own Service or balancer."},
}

// A reader reads each Service port's settings and each BackendConfig once, however many use it.
type reader struct {
	*ir.Model
	ports   map[*corev1.ServicePort]*backendConfig
	configs map[*unstructured.Unstructured]*backendConfig
}

// Apply edits the paths of each Ingress.
func Apply(m *ir.Model) {
	g := reader{m, map[*corev1.ServicePort]*backendConfig{}, map[*unstructured.Unstructured]*backendConfig{}}
	for _, in := range m.Ingresses {
		if len(in.Paths) == 0 {
			continue
		}
		n := in.Annotations
		for _, s := range Annotations {
			for _, name := range s.Names {
				if n.Has(name) {
					m.Unsupported(n.Field(name), s)
				}
			}
		}
		allowHTTP, valid := dialect.Parse(m.Reporter, n, AllowHTTP, func(text string) (bool, *dialect.Problem) { return dialect.ParseSwitch(strings.ToLower(text)) })
		for _, r := range in.Paths {
			r.Rule.Filters.RequireTLS = valid && !allowHTTP
			if r.ServicePort != nil && r.Rule.Backends[0].Status == 0 {
				g.protocol(r)
				g.configOf(r).apply(r)
			}
		}
	}
}

// firstOf returns the first of two spellings that an object has.
func firstOf(n dialect.Annotations, name, older string) string {
	if n.Has(name) {
		return name
	}
	return older
}

func (g reader) protocol(r *ir.Path) {
	n := r.Service.Annotations
	protocols, _ := dialect.Parse(g.Reporter, n, firstOf(n, protocolsKey, alphaProtocolsKey), parseAppProtocols)
	if protocol, ok := protocols[r.ServicePort.Name]; ok {
		r.Rule.Backends[0].Protocol = protocol
	}
}

func parseAppProtocols(text string) (map[string]snapshot.BackendProtocol, *dialect.Problem) {
	var names map[string]string
	if p := decodeJSON(text, &names, `{"PORT-NAME": "HTTPS"}`); p != nil {
		return nil, p
	}
	parse := dialect.OneOf(map[string]snapshot.BackendProtocol{"HTTP": snapshot.HTTP1, "HTTPS": snapshot.HTTP1TLS, "HTTP2": snapshot.H2TLS})
	protocols := map[string]snapshot.BackendProtocol{}
	for _, port := range slices.Sorted(maps.Keys(names)) {
		var p *dialect.Problem
		if protocols[port], p = parse(names[port]); p != nil {
			return nil, p
		}
	}
	return protocols, nil
}

func decodeJSON[T any](text string, into *T, example string) *dialect.Problem {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		cause := strings.TrimPrefix(err.Error(), "json: ")
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			cause = strings.TrimSpace(wrong.Field + " may not be the " + wrong.Value)
		}
		return dialect.Bad(fmt.Sprintf("this cannot be read: %.200s", cause), "write it as "+example)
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
	n := dialect.Annotated(objects.Service.RefOf(s), s.Annotations)
	names, _ := dialect.Parse(&dialect.Reporter{Set: new(objects.Set)}, n, firstOf(n, configKey, betaConfigKey), parseConfigNames)
	return names.of(port)
}

func parseConfigNames(text string) (names configNames, p *dialect.Problem) {
	const example = `{"default": "NAME"} or {"ports": {"80": "NAME"}}`
	if p = decodeJSON(text, &names, example); p == nil && names.Default == "" && len(names.Ports) == 0 {
		p = dialect.Bad("this names no BackendConfig", "write it as "+example)
	}
	if p != nil {
		p = p.WithEffect("the Service's routes answer 503, since it may be meant to restrict access")
	}
	return names, p
}

func (g reader) configOf(r *ir.Path) *backendConfig {
	config, known := g.ports[r.ServicePort]
	if !known {
		config = g.findConfig(r.Service, r.ServicePort)
		g.ports[r.ServicePort] = config
	}
	return config
}

// findConfig returns nil if the port has no BackendConfig. One that cannot be
// read may hold a guard, and closes the port.
func (g reader) findConfig(s *ir.Service, port *corev1.ServicePort) *backendConfig {
	n := s.Annotations
	key := firstOf(n, configKey, betaConfigKey)
	if !n.Has(key) {
		return nil
	}
	names, ok := dialect.Parse(g.Reporter, n, key, parseConfigNames)
	if !ok {
		return &backendConfig{closed: n.Object.String() + " has a bad " + key}
	}
	for listed := range names.Ports {
		if !slices.ContainsFunc(s.Ports, func(p snapshot.ServicePort) bool { return p.Name == listed || strconv.Itoa(int(p.Port)) == listed }) {
			g.Fail(dialect.CodePortMissing, n.Field(key), fmt.Sprintf("the Service has no port %.60q; %s", listed, s.DescribePorts()), "use the name or number of one of its ports")
		}
	}
	name := names.of(port)
	if name == "" {
		return nil
	}
	g.Link(s.Object, objects.BackendConfig.Ref(s.Namespace, name))
	object, ok := objects.BackendConfig.Get(g.Set, s.Namespace, name)
	if !ok {
		cause := fmt.Sprintf("there is no BackendConfig %.253q in namespace %s", name, s.Namespace)
		p := dialect.Bad(cause, "create it, or correct or remove the annotation")
		g.FailWith(CodeBackendConfigMissing, n.Field(key), p.WithEffect("the port's routes answer 503, since it may be meant to restrict access"))
		return &backendConfig{closed: cause}
	}
	if g.configs[object] == nil {
		g.configs[object] = g.backendConfig(object)
	}
	config := g.configs[object]
	if config.closed != "" { // in a cluster, people look at the Service
		g.Fail(dialect.CodeGuardClosed, n.Field(key), "the port's routes answer 503: "+config.closed, "enforce that in front of Limpet, then remove it from the BackendConfig")
	}
	return config
}
