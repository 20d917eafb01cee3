package native

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Services compiles every Service, oldest first.
func Services(r *dialect.Reporter) (all []*ir.Service) {
	for _, object := range objects.Service.All(r.Set) {
		all = append(all, Service(r, object))
	}
	return all
}

// Service compiles one Service's spec and annotations.
func Service(r *dialect.Reporter, object *corev1.Service) *ir.Service {
	spec := &object.Spec
	n := dialect.Annotated(objects.Service.RefOf(object), object.Annotations)
	s := &ir.Service{Source: object, Annotations: n, Service: snapshot.Service{
		Namespace:       object.Namespace,
		Name:            object.Name,
		Pool:            ir.PoolName(object.Namespace, object.Name),
		PublishNotReady: spec.PublishNotReadyAddresses,
	}}
	checkNames(r, n)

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
		if !dialect.IsPort(p.Port) || p.NodePort != 0 && !dialect.IsPort(p.NodePort) {
			r.Fail(dialect.CodeBadValue, dialect.At(n.Object, fmt.Sprintf("spec.ports[%d]", i)), "a port number is out of range", "use 1 to 65535")
			continue
		}
		s.Ports = append(s.Ports, snapshot.ServicePort{
			Name: p.Name, Port: uint16(p.Port), NodePort: uint16(p.NodePort), Protocol: dialect.ProtocolOf(p.Protocol),
		})
	}

	s.Policy = defaultPolicy(s.Pool)
	sessionAffinity(r, s)
	for _, a := range table {
		a.policy.apply(r, n, a.name, &s.Policy)
		a.onService.apply(r, n, a.name, s)
	}
	return s
}

func sessionAffinity(r *dialect.Reporter, s *ir.Service) {
	spec, ref := &s.Source.Spec, s.Object
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityClientIP:
		s.Policy.Sources = []snapshot.Source{{Kind: snapshot.ClientIP}}
	case corev1.ServiceAffinityNone, "":
	default:
		r.BadValue(dialect.At(ref, "spec.sessionAffinity"), dialect.UnknownWord(string(spec.SessionAffinity), []string{"ClientIP", "None"}))
	}
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		timeout, p := dialect.ParseTimeout(strconv.Itoa(int(*c.ClientIP.TimeoutSeconds)))
		if p != nil {
			r.Fail(dialect.CodeBadValue, dialect.At(ref, "spec.sessionAffinityConfig.clientIP.timeoutSeconds"), p.Cause, "write a number of seconds, such as 10800")
			return
		}
		s.Policy.Timeout, s.Policy.Cookie.Idle = timeout, timeout
	}
}
