package compile

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// defaultDrainTimeout matches a pod's default grace period.
const defaultDrainTimeout = 30 * time.Second

// PoolName returns the name of a Service's pool.
func PoolName(namespace, service string) string { return namespace + "/" + service }

func (b *builder) compileServices() {
	var wanted []listenRequest
	for _, object := range objects.Service.All(b.set) {
		s := b.service(object)
		b.services[objects.Service.RefOf(object)] = s
		b.snapshot.Services = append(b.snapshot.Services, s.Service)
		wanted = append(wanted, b.listenRequests(s)...)
	}
	b.streams(wanted)
	slices.SortFunc(b.snapshot.Services, func(x, y snapshot.Service) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
	})
}

func (s *service) notes() notes { return notes{objects.Service.RefOf(s.object), s.object.Annotations} }

func (r *reporter) service(object *corev1.Service) *service {
	spec := &object.Spec
	s := &service{object: object, Service: snapshot.Service{
		Namespace:       object.Namespace,
		Name:            object.Name,
		Pool:            PoolName(object.Namespace, object.Name),
		PublishNotReady: spec.PublishNotReadyAddresses,
	}}
	n := s.notes()
	r.checkNames(n)

	if spec.Type == corev1.ServiceTypeExternalName {
		s.ExternalName = strings.TrimSuffix(spec.ExternalName, ".")
	}
	for _, text := range append([]string{spec.ClusterIP}, spec.ClusterIPs...) {
		s.Headless = s.Headless || text == corev1.ClusterIPNone
		if addr, err := netip.ParseAddr(text); err == nil && !slices.Contains(s.ClusterIPs, addr) {
			s.ClusterIPs = append(s.ClusterIPs, addr)
		}
	}
	for i, p := range spec.Ports {
		if !isPort(p.Port) || p.NodePort != 0 && !isPort(p.NodePort) {
			r.fail(CodeBadValue, field{n.object, fmt.Sprintf("spec.ports[%d]", i)}, "a port number is out of range", "use 1 to 65535")
			continue
		}
		s.Ports = append(s.Ports, snapshot.ServicePort{
			Name: p.Name, Port: uint16(p.Port), NodePort: uint16(p.NodePort), Protocol: protocolOf(p.Protocol),
		})
	}

	s.Policy = defaultPolicy(s.Pool)
	r.sessionAffinity(s)
	r.policyEdit(n).apply(&s.Policy)
	s.Balance.Placement, _ = annotation(r, n, AnnotationPlacement, parsePlacement)
	s.Balance.MaxSessions, _ = annotation(r, n, AnnotationMaxSessions, parseMaxSessions)
	s.proxyProtocol, _ = annotation(r, n, AnnotationProxyProtocol, parseProxyProtocol)
	return s
}

func (r *reporter) sessionAffinity(s *service) {
	spec, ref := &s.object.Spec, objects.Service.RefOf(s.object)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityClientIP:
		s.Policy.Sources = []snapshot.Source{{Kind: snapshot.ClientIP}}
	case corev1.ServiceAffinityNone, "":
	default:
		r.badValue(field{ref, "spec.sessionAffinity"}, unknownWord(string(spec.SessionAffinity), []string{"ClientIP", "None"}))
	}
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		timeout, p := parseTimeout(strconv.Itoa(int(*c.ClientIP.TimeoutSeconds)))
		if p != nil {
			r.fail(CodeBadValue, field{ref, "spec.sessionAffinityConfig.clientIP.timeoutSeconds"}, p.cause, "write a number of seconds, such as 10800")
			return
		}
		s.Policy.Timeout, s.Policy.Cookie.Idle = timeout, timeout
	}
}

var (
	parsePlacement     = oneOf(map[string]affinity.Placement{"hash": affinity.Hash, "least-sessions": affinity.LeastSessions})
	parseProxyProtocol = oneOf(map[string]uint8{"none": 0, "v1": 1, "v2": 2})
)

func parseMaxSessions(text string) (int, *problem) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return 0, badValue(fmt.Sprintf("%.60q is not a positive whole number", text), `write the most sessions that one pod may have, such as "100"`)
	}
	return int(n), nil
}

func isPort(n int32) bool { return n >= 1 && n <= math.MaxUint16 }

func protocolOf(p corev1.Protocol) affinity.Protocol {
	switch p {
	case corev1.ProtocolUDP:
		return affinity.UDP
	case corev1.ProtocolSCTP:
		return affinity.SCTP
	default:
		return affinity.TCP
	}
}
