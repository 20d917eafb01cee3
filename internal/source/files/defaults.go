package files

// The API server's defaults, so that compile sees the same in a file as in a cluster.

import (
	"cmp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// orDefault points *p at value, if it points at nothing.
func orDefault[T any](p **T, value T) {
	if *p == nil {
		*p = &value
	}
}

func defaultService(s *corev1.Service) *corev1.Service {
	spec := &s.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		orDefault(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		orDefault(&spec.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
		orDefault(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	if spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if len(spec.ClusterIPs) > 0 {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, spec.ClusterIPs[0])
	} else if spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	return s
}

func defaultSlice(s *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	for i := range s.Ports {
		orDefault(&s.Ports[i].Name, "")
		if p := s.Ports[i].Protocol; p == nil || *p == "" {
			s.Ports[i].Protocol = new(corev1.ProtocolTCP)
		}
	}
	for _, endpoint := range s.Endpoints {
		if len(endpoint.Addresses) > 0 {
			s.AddressType = cmp.Or(s.AddressType, addressType(endpoint.Addresses[0]))
		}
	}
	s.AddressType = cmp.Or(s.AddressType, discoveryv1.AddressTypeIPv4)
	return s
}

func addressType(ip string) discoveryv1.AddressType {
	if strings.Contains(ip, ":") {
		return discoveryv1.AddressTypeIPv6
	}
	return discoveryv1.AddressTypeIPv4
}

func defaultPod(p *corev1.Pod) *corev1.Pod {
	defaultPodSpec(&p.Spec)
	if len(p.Status.PodIPs) > 0 {
		p.Status.PodIP = cmp.Or(p.Status.PodIP, p.Status.PodIPs[0].IP)
	} else if p.Status.PodIP != "" {
		p.Status.PodIPs = []corev1.PodIP{{IP: p.Status.PodIP}}
	}
	return p
}

func defaultPodSpec(spec *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for _, c := range containers {
			for i := range c.Ports {
				c.Ports[i].Protocol = cmp.Or(c.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		}
	}
}

func defaultSecret(s *corev1.Secret) *corev1.Secret {
	s.Type = cmp.Or(s.Type, corev1.SecretTypeOpaque)
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	s.StringData = nil
	return s
}

func defaultNamespace(n *corev1.Namespace) *corev1.Namespace {
	metav1.SetMetaDataLabel(&n.ObjectMeta, corev1.LabelMetadataName, n.Name)
	return n
}

func noDefaults[T any](o *T) *T { return o }

func defaultDeployment(d *appsv1.Deployment) *appsv1.Deployment {
	orDefault(&d.Spec.Replicas, 1)
	defaultPodSpec(&d.Spec.Template.Spec)
	return d
}

func defaultStatefulSet(s *appsv1.StatefulSet) *appsv1.StatefulSet {
	orDefault(&s.Spec.Replicas, 1)
	defaultPodSpec(&s.Spec.Template.Spec)
	return s
}
