package files

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	networkingv1beta1 "k8s.io/api/networking/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"limpet.dev/limpet/internal/model/objects"
)

// convertIngress leaves a missing pathType nil: what it means is compile's to say.
func convertIngress(old *networkingv1beta1.Ingress) *networkingv1.Ingress {
	ingress := &networkingv1.Ingress{ObjectMeta: old.ObjectMeta}
	spec := &ingress.Spec
	spec.IngressClassName = old.Spec.IngressClassName
	if old.Spec.Backend != nil {
		spec.DefaultBackend = new(convertBackend(*old.Spec.Backend))
	}
	for _, tls := range old.Spec.TLS {
		spec.TLS = append(spec.TLS, networkingv1.IngressTLS(tls))
	}
	for _, oldRule := range old.Spec.Rules {
		rule := networkingv1.IngressRule{Host: oldRule.Host}
		if oldRule.HTTP != nil {
			rule.HTTP = &networkingv1.HTTPIngressRuleValue{}
			for _, p := range oldRule.HTTP.Paths {
				rule.HTTP.Paths = append(rule.HTTP.Paths, networkingv1.HTTPIngressPath{
					Path: p.Path, PathType: (*networkingv1.PathType)(p.PathType), Backend: convertBackend(p.Backend),
				})
			}
		}
		spec.Rules = append(spec.Rules, rule)
	}
	return ingress
}

func convertBackend(old networkingv1beta1.IngressBackend) networkingv1.IngressBackend {
	backend := networkingv1.IngressBackend{Resource: old.Resource}
	if old.ServiceName == "" {
		return backend
	}
	backend.Service = &networkingv1.IngressServiceBackend{Name: old.ServiceName}
	// A port's name needs a letter, so "80" in quotes is a number.
	if port := intstr.Parse(old.ServicePort.String()); port.Type == intstr.Int {
		backend.Service.Port.Number = port.IntVal
	} else {
		backend.Service.Port.Name = port.StrVal
	}
	return backend
}

// readEndpoints makes a slice of each subset and address family.
func readEndpoints(d *decoder, n *yaml.Node) []objects.Object {
	endpoints := bound[corev1.Endpoints](d, n) //nolint:staticcheck // deprecated, and still in people's files
	var all []objects.Object
	for i, subset := range endpoints.Subsets {
		byFamily := map[discoveryv1.AddressType]*discoveryv1.EndpointSlice{}
		add := func(addresses []corev1.EndpointAddress, ready bool) {
			for _, a := range addresses {
				family := addressType(a.IP)
				if byFamily[family] == nil {
					byFamily[family] = emptySlice(endpoints.Name, i, family, subset.Ports)
					all = append(all, byFamily[family])
				}
				endpoint := discoveryv1.Endpoint{
					Addresses: []string{a.IP}, TargetRef: a.TargetRef, NodeName: a.NodeName,
					Conditions: discoveryv1.EndpointConditions{Ready: new(ready), Serving: new(ready)},
				}
				if a.Hostname != "" {
					endpoint.Hostname = &a.Hostname
				}
				byFamily[family].Endpoints = append(byFamily[family].Endpoints, endpoint)
			}
		}
		add(subset.Addresses, true)
		add(subset.NotReadyAddresses, false)
	}
	return all
}

func emptySlice(service string, subset int, family discoveryv1.AddressType, ports []corev1.EndpointPort) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("%s-endpoints-%d-%s", service, subset, strings.ToLower(string(family))),
			Labels: map[string]string{discoveryv1.LabelServiceName: service},
		},
		AddressType: family,
	}
	for _, p := range ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol, AppProtocol: p.AppProtocol})
	}
	return defaultSlice(slice)
}
