package doctor

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A Path is one way from an Ingress to pods.
type Path struct {
	Ingress finding.Ref `json:"ingress"`
	// Host is empty for any, and Path for the default backend.
	Host       string `json:"host"`
	Path       string `json:"path"`
	Controller string `json:"controller"`
	// Backend is a Service, with its Port, or another resource.
	Backend finding.Ref `json:"backend"`
	Port    string      `json:"port,omitempty"`
	// Affinity is what the controller has been asked for, in the words of
	// limpet.dev/affinity, or empty for none.
	Affinity  string        `json:"affinity"`
	Workloads []finding.Ref `json:"workloads,omitempty"`
	// ReadyPods is nil if there are no EndpointSlices to count them in.
	ReadyPods *int `json:"readyPods,omitempty"`
	// Verdict is set for a path that Limpet serves, or is judged as if it did. Reasons explain it.
	Verdict Verdict  `json:"verdict,omitempty"`
	Reasons []string `json:"reasons,omitempty"`
}

// A path is one backend of an Ingress.
type path struct {
	ingress    *ingress
	field      string
	host, path string
	backend    networkingv1.IngressBackend
	// service and port are nil unless the backend is a Service that has them.
	service *corev1.Service
	port    *corev1.ServicePort
}

func backends(in *ingress) iter.Seq[*path] {
	return func(yield func(*path) bool) {
		for i, rule := range in.Spec.Rules {
			for j := 0; rule.HTTP != nil && j < len(rule.HTTP.Paths); j++ {
				p, field := rule.HTTP.Paths[j], fmt.Sprintf("spec.rules[%d].http.paths[%d].backend", i, j)
				if !yield(&path{ingress: in, field: field, host: strings.ToLower(rule.Host), path: cmp.Or(p.Path, "/"), backend: p.Backend}) {
					return
				}
			}
		}
		if in.Spec.DefaultBackend != nil {
			yield(&path{ingress: in, field: "spec.defaultBackend", backend: *in.Spec.DefaultBackend})
		}
	}
}

func (e *exam) trace() {
	for _, in := range e.ingresses {
		for p := range backends(in) {
			e.paths = append(e.paths, p)
			want := p.backend.Service
			if want == nil {
				continue
			}
			if p.service, _ = objects.Service.Get(&e.set, in.Namespace, want.Name); p.service == nil {
				continue
			}
			e.pathsTo[p.serviceRef()] = append(e.pathsTo[p.serviceRef()], p)
			for i, port := range p.service.Spec.Ports {
				if port.Protocol == corev1.ProtocolTCP && (want.Port.Name != "" && port.Name == want.Port.Name || port.Port == want.Port.Number) {
					p.port = &p.service.Spec.Ports[i]
				}
			}
		}
	}
}

func (p *path) serviceRef() finding.Ref { return objects.Service.RefOf(p.service) }

func (p *path) pool() string { return ir.PoolName(p.service.Namespace, p.service.Name) }

func (e *exam) describe(p *path) Path {
	d := Path{Ingress: p.ingress.ref, Host: p.host, Path: p.path, Controller: p.ingress.controller.name, Affinity: e.affinityOf(p)}
	if p.ingress.controller == unknown {
		d.Controller = "unknown"
	}
	if s := p.backend.Service; s != nil {
		d.Backend, d.Port = objects.Service.Ref(p.ingress.Namespace, s.Name), cmp.Or(s.Port.Name, strconv.Itoa(int(s.Port.Number)))
	} else if r := p.backend.Resource; r != nil {
		d.Backend = finding.Ref{Kind: r.Kind, Namespace: p.ingress.Namespace, Name: r.Name}
	}
	if p.service != nil {
		d.ReadyPods = e.readyPods(p.service)
		for _, w := range e.workloadsOf(p.service) {
			d.Workloads = append(d.Workloads, w.ref)
		}
	}
	return d
}

// affinityOf says what the path's own controller has been asked for.
func (e *exam) affinityOf(p *path) string {
	if p.service == nil {
		return ""
	}
	notes := p.ingress.Annotations
	switch c := p.ingress.controller; {
	case c == limpet:
		var parts []string
		for _, u := range e.uses[p.pool()] {
			part := snapshot.Describe(u.Policy.Sources)
			if u.Pod != nil {
				part = map[snapshot.PodFrom]string{snapshot.PodFromHost: "pod-host", snapshot.PodFromPath: "pod-path"}[u.Pod.From]
			}
			if u.Owner == p.ingress.ref && u.Host == p.host && part != "" && !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
		return strings.Join(parts, ",")
	case c == nginx && notes[nginxPrefix+"affinity"] == "cookie":
		return "cookie"
	case c == nginx && notes[nginxPrefix+"upstream-hash-by"] != "":
		return "hash"
	case c == gke:
		return e.gkeAffinity(p.service, p.port)
	case c == nginx:
		return ""
	case c != unknown:
		for _, d := range c.dialects {
			if asked := d.Asked(notes, p.service); asked != nil {
				return snapshot.Describe(asked.Sources)
			}
		}
		return ""
	}
	// Of the rest doctor knows no more than that affinity seems to be asked for.
	for _, annotations := range []map[string]string{notes, p.service.Annotations} {
		for key := range annotations {
			if _, ok := dialects[key]; !ok && aboutAffinity.MatchString(key) {
				return "other"
			}
		}
	}
	return ""
}
