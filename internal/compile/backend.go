package compile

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
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// defaultTimeouts leave a pod's silence unbounded: an idle WebSocket or event
// stream is a live session.
var defaultTimeouts = snapshot.Timeouts{Connect: 5 * time.Second, Send: time.Minute}

// A portRef is a Service's port, by name or else by number.
type portRef struct {
	name   string
	number int32
}

func (p portRef) String() string {
	if p.name != "" {
		return fmt.Sprintf("%.60q", p.name)
	}
	return strconv.Itoa(int(p.number))
}

// port returns the Service's port that ref names, or nil.
func (s *service) port(ref portRef, protocol affinity.Protocol) *corev1.ServicePort {
	for i := range s.object.Spec.Ports {
		p := &s.object.Spec.Ports[i]
		if protocolOf(p.Protocol) == protocol && (ref.name != "" && p.Name == ref.name || ref.name == "" && p.Port == ref.number) {
			return p
		}
	}
	return nil
}

func (s *service) describePorts() string {
	var ports []string
	for _, p := range s.Ports[:min(len(s.Ports), 10)] {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d/%s (%s)", p.Port, p.Protocol, p.Name), " ()"))
	}
	if len(ports) == 0 {
		return "it has none"
	}
	return "it has " + strings.Join(ports, ", ")
}

// target returns where a port of the Service leads. A number that the Service
// does not list goes to that port of the pod if anyNumber is set, or if it lists none.
func (b *builder) target(s *service, ref portRef, protocol affinity.Protocol, anyNumber bool, at field) (snapshot.Target, bool) {
	t := snapshot.Target{Pool: s.Pool, Policy: s.Policy, DrainTimeout: defaultDrainTimeout}
	external := s.ExternalName != ""
	if external && !b.opts.ExternalNames {
		b.fail(CodeBackendRefused, at, fmt.Sprintf("Service %s is an ExternalName, which could point anywhere", s.Name),
			"start Limpet with --allow-external-name, or use a Service with endpoints")
		return t, false
	}
	switch port := s.port(ref, protocol); {
	case port != nil && external:
		t.Port = fmt.Sprintf(":%d", port.Port)
		if port.TargetPort.IntVal != 0 {
			t.Port = fmt.Sprintf(":%d", port.TargetPort.IntVal)
		}
	case port != nil:
		t.Port = port.Name
	case ref.name == "" && isPort(ref.number) && (anyNumber || len(s.Ports) == 0):
		t.Port = fmt.Sprintf(":%d", ref.number)
	default:
		b.fail(CodePortMissing, at, fmt.Sprintf("Service %s has no %s port %s; %s", s.Name, strings.ToUpper(protocol.String()), ref, s.describePorts()),
			"name one of its ports, or add this one to it")
		return t, false
	}
	if external {
		b.result.External[s.Pool] = s.ExternalName
	}
	return t, true
}

// serviceBackend resolves an HTTP backend. One that cannot serve answers 503, and
// has been reported at the given field; the service is nil if there is none.
func (b *builder) serviceBackend(namespace, name string, port portRef, at field) (snapshot.Backend, *service) {
	s := b.services[objects.Service.Ref(namespace, name)]
	if s == nil {
		b.fail(CodeServiceMissing, at, fmt.Sprintf("there is no Service %.70q in namespace %s", name, namespace), b.suggestService(namespace, name))
		return closedBackend("the route's Service does not exist"), nil
	}
	target, ok := b.target(s, port, affinity.TCP, false, at)
	if !ok {
		return closedBackend("the route's Service cannot be used on that port"), s
	}
	backend := snapshot.Backend{Target: target, Weight: 1}
	if p := s.port(port, affinity.TCP); p != nil && p.AppProtocol != nil {
		backend.Protocol = appProtocols[strings.ToLower(*p.AppProtocol)]
	}
	return backend, s
}

var appProtocols = map[string]snapshot.BackendProtocol{
	"kubernetes.io/h2c": snapshot.H2C, "h2c": snapshot.H2C, "http2": snapshot.H2C, "grpc": snapshot.H2C,
	"https": snapshot.HTTP1TLS, "kubernetes.io/wss": snapshot.HTTP1TLS,
	"grpcs": snapshot.H2TLS,
}

func closedBackend(cause string) snapshot.Backend {
	return snapshot.Backend{Weight: 1, Status: http.StatusServiceUnavailable, Cause: cause}
}

// maxHints bounds the missing Services of one namespace for which a near name is
// sought, since each search reads all that it has.
const maxHints = 20

// serviceHints finds what a missing Service's name may have meant, in one namespace.
type serviceHints struct {
	names []string // sorted
	fixes map[string]string
}

func (b *builder) suggestService(namespace, name string) string {
	const plain = "create it, or correct the name"
	h := b.hints[namespace]
	if h == nil {
		h = &serviceHints{fixes: map[string]string{}}
		all := b.snapshot.Services // by namespace and name
		i, _ := slices.BinarySearchFunc(all, namespace, func(s snapshot.Service, namespace string) int { return cmp.Compare(s.Namespace, namespace) })
		for ; i < len(all) && all[i].Namespace == namespace; i++ {
			h.names = append(h.names, all[i].Name)
		}
		b.hints[namespace] = h
	}
	if h.fixes[name] == "" && len(h.fixes) < maxHints {
		h.fixes[name] = plain
		if nearest, edits := finding.Nearest(name, h.names); nearest != "" && edits <= 3 {
			h.fixes[name] = fmt.Sprintf("create it, or use %q", nearest)
		}
	}
	return cmp.Or(h.fixes[name], plain)
}

// podBackend sends every request to one Pod.
func (b *builder) podBackend(namespace, name string) snapshot.Backend {
	pod := objects.Pod.Ref(namespace, name)
	b.podBackends[pod] = true
	return snapshot.Backend{Weight: 1, Target: snapshot.Target{
		Pool:         PodPoolName(pod),
		Pod:          &snapshot.PodSelector{From: snapshot.PodFixed, Prefix: name},
		DrainTimeout: defaultDrainTimeout,
	}}
}
