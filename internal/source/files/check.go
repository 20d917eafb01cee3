package files

// The API server's checks, as far as routing depends on them.

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	networkingv1beta1 "k8s.io/api/networking/v1beta1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/model/finding"
)

var pathTypes = []string{"Exact", "Prefix", "ImplementationSpecific"}

var enums = map[reflect.Type][]string{
	reflect.TypeFor[corev1.Protocol]():                     {"TCP", "UDP", "SCTP"},
	reflect.TypeFor[corev1.ServiceAffinity]():              {"ClientIP", "None"},
	reflect.TypeFor[corev1.ServiceType]():                  {"ClusterIP", "NodePort", "LoadBalancer", "ExternalName"},
	reflect.TypeFor[corev1.ServiceExternalTrafficPolicy](): {"Cluster", "Local"},
	reflect.TypeFor[discoveryv1.AddressType]():             {"IPv4", "IPv6", "FQDN"},
	reflect.TypeFor[networkingv1.PathType]():               pathTypes,
	reflect.TypeFor[networkingv1beta1.PathType]():          pathTypes,
}

func (d *decoder) checkEnum(n *yaml.Node, v reflect.Value, path string) {
	if valid := enums[v.Type()]; valid != nil && n.Value != "" && !slices.Contains(valid, n.Value) {
		nearest, _ := finding.Nearest(n.Value, valid)
		d.invalid(n, path, quote(n.Value)+" is not one of "+strings.Join(valid, ", "), fmt.Sprintf("did you mean %q?", nearest))
	}
}

func (d *decoder) checkPort(n *yaml.Node, name string, v reflect.Value, parent string) {
	switch name {
	case "port", "number", "targetPort", "servicePort", "containerPort":
	default:
		return
	}
	var port int64
	if v = reflect.Indirect(v); v.CanInt() {
		port = v.Int()
	} else if v.IsValid() && v.Type() == reflect.TypeFor[intstr.IntOrString]() {
		port = int64(v.Interface().(intstr.IntOrString).IntVal)
	}
	if port < 0 || port > 65535 {
		d.invalid(n, join(parent, name), fmt.Sprintf("%d is not a port", port), "use a number from 1 to 65535")
	}
}

// checkStruct checks what concerns several fields of v, or one that is missing.
func (d *decoder) checkStruct(n *yaml.Node, v reflect.Value, path string) {
	switch v := v.Addr().Interface().(type) {
	case *corev1.ServicePort:
		if port := scalar(n, "port"); v.Port == 0 && (port == "0" || member(n, "port") == nil || isNull(member(n, "port"))) {
			d.invalid(n, path+".port", "the port has no number", "set port to a number from 1 to 65535")
		}
	case *corev1.EndpointAddress:
		d.checkAddress(n, path+".ip", v.IP)
	case *discoveryv1.EndpointSlice:
		endpoints := member(n, "endpoints")
		for i, endpoint := range v.Endpoints {
			for j, address := range endpoint.Addresses {
				if v.AddressType != discoveryv1.AddressTypeFQDN {
					d.checkAddress(endpoints.Content[i], fmt.Sprintf("endpoints[%d].addresses[%d]", i, j), address)
				}
			}
		}
		if v.Labels[discoveryv1.LabelServiceName] == "" {
			d.report(finding.Warning, CodeInvalid, n.Line, "metadata.labels", "the slice belongs to no Service",
				"add the label "+discoveryv1.LabelServiceName+" with the Service's name")
		}
	}
}

func (d *decoder) checkAddress(n *yaml.Node, path, address string) {
	if ip, err := netip.ParseAddr(address); err != nil || ip.Zone() != "" {
		d.invalid(n, path, quote(address)+" is not an IP address", "write the address alone, such as 10.0.0.7; its port goes under ports")
	}
}

// checkNames keeps out names that would be ambiguous in namespace/name, or unsafe
// in a header or a log line.
func (d *decoder) checkNames(n *yaml.Node) {
	ref := d.object
	check := func(field, name string, problems []string, valid string) {
		if name != "" && len(problems) > 0 {
			d.object = finding.Ref{Kind: ref.Kind}
			d.invalid(member(member(n, "metadata"), field), "metadata."+field, quote(name)+" is not a valid "+field, "use "+valid)
		}
	}
	// helm template calls a release RELEASE-NAME, in versions that are still about.
	check("name", ref.Name, validation.IsDNS1123Subdomain(strings.ReplaceAll(ref.Name, "RELEASE-NAME", "release")),
		"at most 253 lower-case letters, digits, '-' and '.'")
	check("namespace", ref.Namespace, validation.IsDNS1123Label(ref.Namespace), "at most 63 lower-case letters, digits and '-'")
}
