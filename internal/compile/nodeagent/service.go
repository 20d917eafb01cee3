package nodeagent

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream/connect"
)

// What one Service may ask of every node's kernel.
const (
	maxAgentFrontends    = 10_000  // addresses times ports
	maxAgentTargets      = 100_000 // pods times ports
	maxAgentPorts        = 1000
	maxAgentPods         = 10_000
	maxAgentSourceRanges = 256
)

// An agentService is what follows from a Service's own object: no pods, and
// frontends only as claims.
type agentService struct {
	snapshot.NodeService
	taken    bool
	ports    []snapshot.ServicePort
	claims   []socketClaim
	findings []finding.Finding
}

func compileAgentService(set *objects.Set, object *corev1.Service) *agentService {
	r := &dialect.Reporter{Set: set}
	base := native.Service(r, object)
	s := &agentService{NodeService: snapshot.NodeService{
		Namespace: object.Namespace, Name: object.Name, Timeout: base.Policy.Timeout,
		InternalLocal: dialect.OrZero(object.Spec.InternalTrafficPolicy) == corev1.ServiceInternalTrafficPolicyLocal,
		ExternalLocal: object.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
	}}
	asked := asksForAgent(r, base)
	details := &dialect.Reporter{Set: set}
	s.ports = agentPorts(details, base)
	fits := agentClaims(details, s, base)
	if asked {
		ignoredByAgent(details, base)
		s.taken = isPlainService(r, base) && fits
		r.Findings = append(r.Findings, details.Findings...)
	}
	s.findings = finding.Sort(r.Findings)
	return s
}

// asksForAgent reports whether the Service has the annotation, and an address to use it on.
func asksForAgent(r *dialect.Reporter, s *ir.Service) bool {
	sources, _ := dialect.Parse(r, s.Annotations, native.AnnotationAffinity, native.ParseSources) // sessionAffinity alone is not enough
	switch {
	case !slices.Contains(sources, snapshot.Source{Kind: snapshot.ClientIP}):
	case slices.ContainsFunc(sources, func(s snapshot.Source) bool { return s.Kind != snapshot.ClientIP }):
		r.Warn(CodeAgentSkipped, s.Field(native.AnnotationAffinity), "the node agent sees only addresses, so it leaves a Service with other sources to kube-proxy",
			"write client-ip alone here, and the other sources on the Ingress")
	case s.Headless || s.ExternalName != "":
		r.Warn(CodeAgentSkipped, s.At("spec.clusterIP"), "the Service has no cluster IP, so its traffic does not pass the node agent",
			"give it one, or use the DNS door for a headless Service")
	case len(s.ClusterIPs) == 0 && s.Source.Spec.ClusterIP == "":
		r.Warn(CodeAgentSkipped, s.At("spec.clusterIP"), "the Service has no cluster IP yet, so the node agent has no address to serve",
			"in a file, write the address that clients call")
	default:
		return true
	}
	return false
}

func isPlainService(r *dialect.Reporter, s *ir.Service) bool {
	if _, ok := s.Source.Labels[objects.LabelServiceProxyName]; ok {
		r.Fail(CodeAgentLeft, s.At("metadata.labels["+objects.LabelServiceProxyName+"]"), "another proxy owns this Service, so the node agent leaves it alone",
			"remove the label, or use the stream door")
		return false
	}
	for path, name := range map[string]string{"metadata.namespace": s.Namespace, "metadata.name": s.Name} {
		if len(validation.IsDNS1123Label(name)) > 0 {
			r.Fail(CodeAgentLeft, s.At(path), fmt.Sprintf("%.70q is not a name that Kubernetes allows, so the node agent leaves the Service alone", name),
				"use at most 63 lower-case letters, digits and -")
			return false
		}
	}
	return true
}

func ignoredByAgent(r *dialect.Reporter, s *ir.Service) {
	ignored := func(at dialect.Field, instead string) {
		r.Warn(CodeAgentIgnored, at, "the node agent cannot honour this: "+instead, "remove it, or send these clients through the stream door")
	}
	n := s.Annotations
	if s.Policy.OnFailure != (snapshot.Policy{}).OnFailure {
		ignored(n.Field(native.AnnotationOnFailure), "a client whose pod cannot serve moves, as with the default")
	}
	if s.Balance.Placement != affinity.Hash {
		ignored(n.Field(native.AnnotationPlacement), "it places new clients by hash")
	}
	if s.Balance.MaxSessions > 0 {
		ignored(n.Field(native.AnnotationMaxSessions), "it does not count a pod's clients")
	}
	const anyZone, fix = "the node agent places new clients on any pod, near or far", "remove it, or use a Local traffic policy"
	if s.Source.Spec.TrafficDistribution != nil {
		r.Warn(CodeAgentIgnored, s.At("spec.trafficDistribution"), anyZone, fix)
	}
	for _, name := range []string{corev1.AnnotationTopologyMode, "service.kubernetes.io/topology-aware-hints"} {
		if strings.EqualFold(n.Values[name], "auto") {
			r.Warn(CodeAgentIgnored, n.Field(name), anyZone, fix)
		}
	}
}

// agentPorts returns the ports that the agent can serve. The kernel finds a pod's
// port by the number that the client called, so each number must mean one port.
func agentPorts(r *dialect.Reporter, s *ir.Service) (ports []snapshot.ServicePort) {
	if len(s.Ports) > maxAgentPorts {
		r.Fail(CodeAgentLeft, s.At("spec.ports"), fmt.Sprintf("there are %d ports, so the node agent leaves the Service to kube-proxy", len(s.Ports)),
			fmt.Sprintf("keep to %d, or use a port range of the stream door", maxAgentPorts))
		return nil
	}
	type number struct {
		port     uint16
		protocol affinity.Protocol
	}
	names := map[number]string{}
	for _, p := range s.Ports {
		switch _, twice := names[number{p.Port, p.Protocol}]; {
		case p.Protocol == affinity.SCTP:
			r.Warn(CodeAgentLeft, s.At("spec.ports"), fmt.Sprintf("port %d is SCTP, which the node agent leaves to kube-proxy: it may reach another pod", p.Port),
				"use TCP or UDP for ports that must share a pod")
		case twice:
			r.Fail(CodeAgentLeft, s.At("spec.ports"), fmt.Sprintf("port %d/%s is listed twice, and the node agent serves only the first", p.Port, p.Protocol), "remove one")
		default:
			names[number{p.Port, p.Protocol}] = p.Name
			ports = append(ports, p)
		}
	}
	for i, p := range ports {
		if name, used := names[number{p.NodePort, p.Protocol}]; used && name != p.Name {
			r.Fail(CodeAgentLeft, s.At("spec.ports"), fmt.Sprintf("node port %d/%s is also the number of port %.63q, so the node agent leaves it to kube-proxy", p.NodePort, p.Protocol, name),
				"choose another nodePort")
			ports[i].NodePort = 0
		} else if p.NodePort != 0 {
			names[number{p.NodePort, p.Protocol}] = p.Name
		}
	}
	return ports
}

// agentClaims fills in the claims, unless there are too many.
func agentClaims(r *dialect.Reporter, s *agentService, base *ir.Service) (fits bool) {
	addresses := agentAddresses(r, s, base)
	if n := len(addresses) * len(s.ports); n > maxAgentFrontends {
		r.Fail(CodeAgentLeft, base.At("spec.ports"), fmt.Sprintf("its addresses and ports make %d pairs, so the node agent leaves the Service to kube-proxy", n),
			fmt.Sprintf("keep to %d", maxAgentFrontends))
		return false
	}
	seen := map[snapshot.Socket]bool{}
	for _, c := range addresses {
		for _, p := range s.ports {
			number := p.Port
			if c.Kind == snapshot.NodePort {
				number = p.NodePort
			}
			c.Socket, c.PortName = snapshot.Socket{Addr: netip.AddrPortFrom(c.Addr.Addr(), number), Protocol: p.Protocol}, p.Name
			if number != 0 && !seen[c.Socket] {
				seen[c.Socket] = true
				s.claims = append(s.claims, c)
			}
		}
	}
	return true
}

// agentAddresses returns a claim without a port for each address, best kind first.
func agentAddresses(r *dialect.Reporter, s *agentService, base *ir.Service) (addresses []socketClaim) {
	object, spec := base.Source, &base.Source.Spec
	add := func(kind snapshot.FrontendKind, addr netip.Addr, path string) {
		addresses = append(addresses, socketClaim{snapshot.Frontend{Kind: kind, Socket: snapshot.Socket{Addr: netip.AddrPortFrom(addr, 0)}}, object, path})
	}
	hasFamily := map[int]bool{}
	parse := func(kind snapshot.FrontendKind, text, path string) {
		addr, err := netip.ParseAddr(text)
		switch addr = addr.Unmap(); {
		case err != nil || addr.Zone() != "" || !addr.IsGlobalUnicast() || connect.Forbidden(addr):
			r.Fail(CodeAgentLeft, base.At(path), fmt.Sprintf("%.60q is not an address that a Service can have, so the node agent leaves it out", text),
				"write an IPv4 or IPv6 address that is not loopback, link-local or multicast")
		case kind == snapshot.ClusterIP || hasFamily[addr.BitLen()]: // as kube-proxy, serve only the Service's families
			hasFamily[addr.BitLen()] = true
			add(kind, addr, path)
		}
	}
	for _, text := range slices.Compact(append([]string{spec.ClusterIP}, spec.ClusterIPs...)) {
		if text != "" {
			parse(snapshot.ClusterIP, text, "spec.clusterIP")
		}
	}
	for _, everywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if hasFamily[everywhere.BitLen()] {
			add(snapshot.NodePort, everywhere, "spec.ports")
		}
	}
	var understood bool
	if s.SourceRanges, understood = sourceRanges(r, base); understood {
		for i, ingress := range object.Status.LoadBalancer.Ingress {
			// In Proxy mode, even clients in the cluster must pass through the balancer.
			if ingress.IP != "" && dialect.OrZero(ingress.IPMode) != corev1.LoadBalancerIPModeProxy {
				parse(snapshot.LoadBalancer, ingress.IP, fmt.Sprintf("status.loadBalancer.ingress[%d].ip", i))
			}
		}
	}
	for i, text := range spec.ExternalIPs {
		// An address that is the balancer's too must not slip past its source ranges.
		if understood || !slices.ContainsFunc(object.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool { return in.IP == text }) {
			parse(snapshot.ExternalIP, text, fmt.Sprintf("spec.externalIPs[%d]", i))
		}
	}
	return addresses
}

func sourceRanges(r *dialect.Reporter, s *ir.Service) (ranges []netip.Prefix, understood bool) {
	const path, left = "spec.loadBalancerSourceRanges", ", so the node agent leaves the load balancer's addresses to kube-proxy"
	texts := s.Source.Spec.LoadBalancerSourceRanges
	if len(texts) > maxAgentSourceRanges {
		r.Fail(CodeAgentLeft, s.At(path), fmt.Sprintf("there are %d ranges%s", len(texts), left), fmt.Sprintf("list at most %d", maxAgentSourceRanges))
		return nil, false
	}
	for i, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil || prefix.Addr().Is4In6() {
			r.Fail(CodeAgentLeft, s.At(fmt.Sprintf("%s[%d]", path, i)), fmt.Sprintf("%.60q is not a CIDR%s", text, left), "write a range such as 192.0.2.0/24")
			return nil, false
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, true
}

func socketTaken(r *dialect.Reporter, loser, winner socketClaim) {
	socket := fmt.Sprintf("%s/%s", loser.Addr, loser.Protocol)
	if loser.Kind == snapshot.NodePort {
		socket = fmt.Sprintf("node port %d/%s", loser.Addr.Port(), loser.Protocol)
	}
	r.Fail(CodeAgentLeft, dialect.At(objects.Service.RefOf(loser.owner), loser.field),
		fmt.Sprintf("%s belongs to %s, so the node agent does not serve it for this one", socket, objects.Service.RefOf(winner.owner)), "use another address or port")
}

// checkAgentPods reports whether the pods fit.
func checkAgentPods(r *dialect.Reporter, ref finding.Ref, ports []snapshot.ServicePort, pods []affinity.Pod) (fit bool) {
	if len(pods) > maxAgentPods || len(pods)*len(ports) > maxAgentTargets {
		r.Fail(CodeAgentLeft, dialect.At(ref, "spec.selector"), fmt.Sprintf("there are %d pods with %d ports, so the node agent leaves the Service to kube-proxy", len(pods), len(ports)),
			fmt.Sprintf("keep to %d pods, and to %d pods times ports", maxAgentPods, maxAgentTargets))
		return false
	}
	for _, p := range ports {
		lacks := func(pod affinity.Pod) bool {
			_, ok := pod.Addr(p.Name)
			return !ok && pod.State != affinity.NotReady
		}
		if i := slices.IndexFunc(pods, lacks); i >= 0 {
			r.Warn(CodeAgentIgnored, dialect.At(ref, "spec.ports"),
				fmt.Sprintf("pod %.130q does not have port %.63q, so on that port its clients reach another pod, if any", pods[i].Name, cmp.Or(p.Name, fmt.Sprint(p.Port))),
				"give every pod each named targetPort")
		}
	}
	return true
}
