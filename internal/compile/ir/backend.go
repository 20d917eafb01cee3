package ir

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// DefaultTimeouts leave a pod's silence unbounded: an idle WebSocket or event
// stream is a live session.
var DefaultTimeouts = snapshot.Timeouts{Connect: 5 * time.Second, Send: time.Minute}

// A PortRef is a Service's port, by name or else by number.
type PortRef struct {
	Name   string
	Number int32
}

func (p PortRef) String() string {
	if p.Name != "" {
		return fmt.Sprintf("%.60q", p.Name)
	}
	return strconv.Itoa(int(p.Number))
}

// Port returns the Service's port that ref names, or nil.
func (s *Service) Port(ref PortRef, protocol affinity.Protocol) *corev1.ServicePort {
	for i := range s.Source.Spec.Ports {
		p := &s.Source.Spec.Ports[i]
		if dialect.ProtocolOf(p.Protocol) == protocol && (ref.Name != "" && p.Name == ref.Name || ref.Name == "" && p.Port == ref.Number) {
			return p
		}
	}
	return nil
}

// DescribePorts lists the first ports, for a finding.
func (s *Service) DescribePorts() string {
	var ports []string
	for _, p := range s.Ports[:min(len(s.Ports), 10)] {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d/%s (%s)", p.Port, p.Protocol, p.Name), " ()"))
	}
	if len(ports) == 0 {
		return "it has none"
	}
	return "it has " + strings.Join(ports, ", ")
}

// Target returns where a port of the Service leads. A number that the Service
// does not list goes to that port of the pod if anyNumber is set, or if it lists none.
func (all *Services) Target(s *Service, ref PortRef, protocol affinity.Protocol, anyNumber bool, at dialect.Field) (snapshot.Target, *finding.Finding) {
	t := snapshot.Target{Pool: s.Pool, Policy: s.Policy, DrainTimeout: defaultDrainTimeout, AppHeaders: s.AppHeaders}
	external := s.ExternalName != ""
	if external && !all.allowExternal {
		return t, all.report.Fail(dialect.CodeBackendRefused, at, fmt.Sprintf("Service %s is an ExternalName, which could point anywhere", s.Name),
			"start Limpet with --allow-external-name, or use a Service with endpoints")
	}
	switch port := s.Port(ref, protocol); {
	case port != nil && external:
		t.Port = fmt.Sprintf(":%d", port.Port)
		if port.TargetPort.IntVal != 0 {
			t.Port = fmt.Sprintf(":%d", port.TargetPort.IntVal)
		}
	case port != nil:
		t.Port = port.Name
	case ref.Name == "" && dialect.IsPort(ref.Number) && (anyNumber || len(s.Ports) == 0):
		t.Port = fmt.Sprintf(":%d", ref.Number)
	default:
		return t, all.report.Fail(dialect.CodePortMissing, at, fmt.Sprintf("Service %s has no %s port %s; %s", s.Name, strings.ToUpper(protocol.String()), ref, s.DescribePorts()),
			"name one of its ports, or add this one to it")
	}
	if external {
		all.External[s.Pool] = s.ExternalName
	}
	return t, nil
}

// Find returns a Service, or the finding that it has reported at the given field.
func (all *Services) Find(namespace, name string, at dialect.Field) (*Service, *finding.Finding) {
	all.report.Link(at.Object, objects.Service.Ref(namespace, name))
	if s := all.Get(namespace, name); s != nil {
		return s, nil
	}
	all.report.Link(at.Object, HintsRef(namespace))
	return nil, all.report.Fail(dialect.CodeServiceMissing, at, fmt.Sprintf("there is no Service %.70q in namespace %s", name, namespace), all.suggest(namespace, name))
}

// Backend resolves an HTTP backend. One that cannot serve answers 503, and comes with
// the finding that has been reported at the given field.
func (all *Services) Backend(namespace, name string, port PortRef, at dialect.Field) (snapshot.Backend, *finding.Finding) {
	s, failed := all.Find(namespace, name, at)
	if failed != nil {
		return ClosedBackend("the route's Service does not exist"), failed
	}
	target, failed := all.Target(s, port, affinity.TCP, false, at)
	if failed != nil {
		return ClosedBackend("the route's Service cannot be used on that port"), failed
	}
	backend := snapshot.Backend{Target: target, Weight: 1}
	if p := s.Port(port, affinity.TCP); p != nil && p.AppProtocol != nil {
		backend.Protocol = appProtocols[strings.ToLower(*p.AppProtocol)]
	}
	return backend, nil
}

var appProtocols = map[string]snapshot.BackendProtocol{
	"kubernetes.io/h2c": snapshot.H2C, "h2c": snapshot.H2C, "http2": snapshot.H2C, "grpc": snapshot.H2C,
	"https": snapshot.HTTP1TLS, "kubernetes.io/wss": snapshot.HTTP1TLS,
	"grpcs": snapshot.H2TLS,
}

// ClosedBackend returns one that answers 503.
func ClosedBackend(cause string) snapshot.Backend {
	return snapshot.Backend{Weight: 1, Status: http.StatusServiceUnavailable, Cause: cause}
}

// MaxHints bounds the missing Services of one namespace for which a near name is
// sought, since each search reads all that it has.
const MaxHints = 20

// serviceHints finds what a missing Service's name may have meant, in one namespace.
type serviceHints struct {
	names []string // sorted
	fixes map[string]string
}

func (all *Services) suggest(namespace, name string) string {
	const plain = "create it, or correct the name"
	h := all.hints[namespace]
	if h == nil {
		if all.names == nil {
			all.names = objects.Service.Names(all.report.Set)
		}
		h = &serviceHints{names: all.names[namespace], fixes: map[string]string{}}
		slices.Sort(h.names)
		all.hints[namespace] = h
	}
	if h.fixes[name] == "" && len(h.fixes) < MaxHints {
		h.fixes[name] = plain
		if nearest, edits := finding.Nearest(name, h.names); nearest != "" && edits <= 3 {
			h.fixes[name] = fmt.Sprintf("create it, or use %q", nearest)
		}
	}
	return cmp.Or(h.fixes[name], plain)
}

// PodBackend sends every request to one Pod of the object's namespace.
func (all *Services) PodBackend(by finding.Ref, name string) snapshot.Backend {
	pod := objects.Pod.Ref(by.Namespace, name)
	all.report.Link(by, pod)
	all.PodBackends[pod] = true
	return snapshot.Backend{Weight: 1, Target: snapshot.Target{
		Pool:         PodPoolName(pod),
		Pod:          &snapshot.PodSelector{From: snapshot.PodFixed, Prefix: name},
		DrainTimeout: defaultDrainTimeout,
	}}
}

// defaultDrainTimeout matches a pod's default grace period.
const defaultDrainTimeout = 30 * time.Second
