package doctor

// Affinity that holds a client to something in front of the pods.

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	gkedialect "limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const negAnnotation = "cloud.google.com/neg"

func (e *exam) checkProxiedCookies() {
	for _, p := range e.paths {
		kind := e.affinityOf(p)
		if kind == "" {
			continue
		}
		if p.ingress.controller == gke {
			e.checkNEG(p.service, kind)
		} else if key := viaClusterIP(p); key != "" {
			owner := p.ingress.ref
			if p.ingress.controller == traefik {
				owner = p.serviceRef()
			}
			e.add(finding.Error, CodeSticksToService, owner, finding.AnnotationField(key),
				fmt.Sprintf("%s then knows one backend, the Service's cluster IP, so its affinity holds no pod", p.ingress.controller.name),
				either("remove this annotation", "set ingressClassName: limpet, and "+limpet.cookie))
		}
	}
	// A Service that was given without its Ingress.
	for _, s := range objects.Service.All(&e.set) {
		if !e.fromFiles || e.AsLimpet || len(e.pathsTo[objects.Service.RefOf(s)]) > 0 {
			continue
		}
		for i := range s.Spec.Ports {
			if kind := e.gkeAffinity(s, &s.Spec.Ports[i]); kind != "" {
				e.checkNEG(s, kind)
			}
		}
	}
}

// viaClusterIP returns the annotation that sends the path through kube-proxy, or "".
func viaClusterIP(p *path) string {
	const serviceUpstream, nativeLB = nginxPrefix + "service-upstream", traefikPrefix + "service.nativelb"
	switch {
	case p.ingress.controller == nginx && isTrue(p.ingress.Annotations[serviceUpstream]):
		return serviceUpstream
	case p.ingress.controller == traefik && isTrue(p.service.Annotations[nativeLB]):
		return nativeLB
	}
	return ""
}

func (e *exam) checkNEG(s *corev1.Service, kind string) {
	// A ClusterIP Service can only be reached by endpoint groups, which GKE then adds itself.
	if hasNEG(s) || s.Spec.Type == corev1.ServiceTypeClusterIP {
		return
	}
	e.add(finding.Error, CodeSticksToNode, objects.Service.RefOf(s), "spec.type",
		fmt.Sprintf("without network endpoint groups, Google's load balancer sends a %s Service's traffic to nodes: its %s affinity holds a node, and kube-proxy there picks any pod", s.Spec.Type, kind),
		either("in a VPC-native cluster, annotate the Service with "+negAnnotation+`: '{"ingress": true}'`,
			"set ingressClassName: limpet, which reads this BackendConfig and holds a pod"))
}

func hasNEG(s *corev1.Service) bool {
	var neg struct{ Ingress bool }
	return json.Unmarshal([]byte(s.Annotations[negAnnotation]), &neg) == nil && neg.Ingress
}

// gkeAffinity returns what the port's BackendConfig asks for. Compile reports one that cannot be read.
func (e *exam) gkeAffinity(s *corev1.Service, port *corev1.ServicePort) string {
	if port == nil {
		return ""
	}
	config, ok := objects.BackendConfig.Get(&e.set, s.Namespace, gkedialect.BackendConfigName(s, port))
	if !ok {
		return ""
	}
	kind, _, _ := unstructured.NestedString(config.Object, "spec", "sessionAffinity", "affinityType")
	return map[string]string{"GENERATED_COOKIE": "cookie", "CLIENT_IP": "client-ip"}[kind]
}
