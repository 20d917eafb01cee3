package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const askLimpet = "annotate the Service with " + native.AnnotationAffinity + ": client-ip"

// checkClientIP finds where spec.sessionAffinity does less than it seems to.
func (e *exam) checkClientIP() {
	for _, s := range objects.Service.All(&e.set) {
		if s.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
			continue
		}
		ref := objects.Service.RefOf(s)
		routed := len(e.pathsTo[ref]) > 0 || len(e.uses[ir.PoolName(s.Namespace, s.Name)]) > 0
		for _, p := range e.pathsTo[ref] {
			e.checkBypass(p)
		}
		annotated := strings.TrimSpace(s.Annotations[native.AnnotationAffinity]) == "client-ip" // the agent or the DNS door has been asked
		switch {
		case s.Spec.ClusterIP == corev1.ClusterIPNone:
			if !e.limpetAnswersDNS(annotated) && !e.onlyLimpetRoutes(s) {
				e.headless(ref)
			}
		case annotated:
		default:
			if !routed {
				e.checkPorts(s)
			}
			// A NodePort behind an Ingress is that Ingress's way in, not the clients'.
			if spreadsOverNodes(s) && (!routed || s.Spec.Type == corev1.ServiceTypeLoadBalancer) {
				e.add(finding.Warning, CodeClientHidden, ref, "spec.externalTrafficPolicy",
					"with the policy Cluster, each node that takes a client's connection picks a pod on its own, and hides the client's address from that pod",
					either("set externalTrafficPolicy: Local, and have the load balancer keep a client on one node",
						"run limpet agent, whose nodes agree, and "+askLimpet))
			}
		}
	}
}

func spreadsOverNodes(s *corev1.Service) bool {
	return (s.Spec.Type == corev1.ServiceTypeNodePort || s.Spec.Type == corev1.ServiceTypeLoadBalancer) &&
		s.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal
}

func (e *exam) onlyLimpetRoutes(s *corev1.Service) bool {
	return len(e.uses[ir.PoolName(s.Namespace, s.Name)]) > 0 &&
		!slices.ContainsFunc(e.pathsTo[objects.Service.RefOf(s)], func(p *path) bool { return p.ingress.controller != limpet })
}

// limpetAnswersDNS trusts a Service's annotation unless Limpet's own flags are there to see.
func (e *exam) limpetAnswersDNS(annotated bool) bool {
	if seen := e.installations[:len(e.installations)-1]; len(seen) > 0 {
		return slices.ContainsFunc(seen, func(i *installation) bool { return i.dns != "off" && i.dns != "" })
	}
	return annotated || e.AsLimpet
}

func (e *exam) headless(ref finding.Ref) {
	e.add(finding.Error, CodeHeadless, ref, "spec.sessionAffinity",
		"ClientIP affinity is kube-proxy's, and a headless Service does not pass through kube-proxy: DNS gives each client every pod",
		either("remove clusterIP: None and create the Service anew; keep a second, headless one for the pods' names",
			"run limpet serve --dns, which answers each client with one pod, and "+askLimpet))
}

// sidePort matches the names of ports that are not part of a client's session.
var sidePort = regexp.MustCompile(`metrics|prometheus|health|status|debug|pprof|admin|management|monitor|jmx`)

func (e *exam) checkPorts(s *corev1.Service) {
	var ports []string
	for _, p := range s.Spec.Ports {
		if !sidePort.MatchString(p.Name) {
			ports = append(ports, strings.TrimSuffix(strconv.Itoa(int(p.Port))+"/"+string(p.Protocol), "/TCP"))
		}
	}
	if len(ports) > 1 {
		e.add(finding.Warning, CodeSeveralPorts, objects.Service.RefOf(s), "spec.ports",
			fmt.Sprintf("kube-proxy keeps affinity for each port on its own, so one client can get different pods on %s and %s", ports[0], ports[1]),
			either("Kubernetes has no setting for this; only a single port holds a client to one pod",
				"run limpet agent, and "+askLimpet))
	}
}

// checkBypass reports an Ingress in front of ClientIP affinity that has none of its own.
func (e *exam) checkBypass(p *path) {
	in := p.ingress
	if in.controller == limpet || e.affinityOf(p) != "" {
		return
	}
	severity, how := finding.Error, "goes straight to the pods, past kube-proxy"
	switch {
	case in.controller == unknown:
		severity, how = finding.Warning, "most likely goes straight to the pods, past kube-proxy"
	case viaClusterIP(p) != "", in.controller == gke && !hasNEG(p.service), in.controller == alb && in.Annotations["alb.ingress.kubernetes.io/target-type"] != "ip":
		how = "connects from its own addresses, so kube-proxy never sees the client's"
	}
	e.add(severity, CodeBypassed, in.ref, p.field,
		fmt.Sprintf("the ClientIP affinity of %s does nothing on this path: %s %s", p.serviceRef(), in.server(), how),
		either(in.controller.cookie, "set ingressClassName: limpet, which honours the Service's ClientIP affinity"))
}
