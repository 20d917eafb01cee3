package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/door/forward"
)

const onlyTCP = "Kubernetes forwards only TCP"

// A declared port is a Service's or a container's.
type declared struct {
	name     string
	number   uint16
	protocol corev1.Protocol
	target   intstr.IntOrString // a Service's port on its pods
}

func (d declared) tcp() bool { return d.protocol == corev1.ProtocolTCP }

func containerPorts(spec *corev1.PodSpec) []declared {
	var ports []declared
	for _, container := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, p := range container.Ports {
			ports = append(ports, declared{name: p.Name, number: uint16(p.ContainerPort), protocol: cmp.Or(p.Protocol, corev1.ProtocolTCP)})
		}
	}
	return ports
}

func (o object) ports() []declared {
	if o.service == nil {
		return containerPorts(o.template)
	}
	var ports []declared
	for _, p := range o.service.Ports {
		// Nothing translates a headless Service's ports, and kubectl does not either.
		if o.service.ClusterIP == corev1.ClusterIPNone || p.TargetPort == (intstr.IntOrString{}) {
			p.TargetPort = intstr.FromInt32(p.Port)
		}
		ports = append(ports, declared{p.Name, uint16(p.Port), cmp.Or(p.Protocol, corev1.ProtocolTCP), p.TargetPort})
	}
	return ports
}

// find returns the port with that number or name, TCP before others.
func find(ports []declared, remote string) (port declared, ok bool) {
	for _, p := range ports {
		if (p.name == remote || strconv.Itoa(int(p.number)) == remote) && (!ok || !port.tcp()) {
			port, ok = p, true
		}
	}
	return port, ok
}

func describe(ports []declared) string {
	var texts []string
	for _, p := range ports {
		text := strconv.Itoa(int(p.number))
		if !p.tcp() {
			text += "/" + string(p.protocol)
		}
		if p.name != "" {
			text += " (" + p.name + ")"
		}
		texts = append(texts, text)
	}
	return display.List(texts)
}

// portOn returns the number that a remote port has on a pod with these ports, or zero.
func (o object) portOn(pod []declared, spec portSpec) uint16 {
	name := spec.remote
	if o.service != nil {
		p, ok := find(o.ports(), spec.remote)
		if !ok || !p.tcp() {
			return 0
		}
		if p.target.Type == intstr.Int {
			return uint16(p.target.IntVal)
		}
		name = p.target.StrVal
	} else if spec.number() != 0 {
		return spec.number() // a pod may listen on a port that it does not declare
	}
	if p, ok := find(pod, name); ok && p.tcp() {
		return p.number
	}
	return 0
}

// choosePorts checks the ports that were asked for, or takes all the TCP ones.
func (s *source) choosePorts() ([]forward.Port, error) {
	have := s.object.ports()
	if s.object.service == nil { // a sidecar that was injected is in no template
		for _, pod := range s.sortedPods() {
			for _, p := range containerPorts(&pod.Spec) {
				if !slices.Contains(have, p) {
					have = append(have, p)
				}
			}
		}
	}
	instead := "it declares no port"
	if len(have) > 0 {
		instead = "it has " + describe(have)
	}
	specs := s.request.ports
	if specs == nil {
		if specs = impliedPorts(have); specs == nil {
			return nil, fmt.Errorf("%v has no TCP port to forward, and %s; %s", s.request, onlyTCP, instead)
		}
	}

	var ports []forward.Port
	for _, spec := range specs {
		p, known := find(have, spec.remote)
		switch {
		case known && !p.tcp():
			return nil, fmt.Errorf("port %s of %v is %s, and %s; %s", spec.remote, s.request, p.protocol, onlyTCP, instead)
		case !known && (s.object.service != nil || spec.number() == 0):
			return nil, fmt.Errorf("%v has no port %s; %s", s.request, spec.remote, instead)
		case !known && len(have) > 0:
			s.notes = append(s.notes, fmt.Sprintf("port %s is not declared, so nothing may listen there; %s", spec.remote, instead))
		}
		if err := s.checkTargetPort(spec, p); err != nil && spec.implied && len(specs) > 1 {
			s.notes = append(s.notes, "skipped: "+err.Error())
			continue
		} else if err != nil {
			return nil, err
		}
		if !spec.hasLocal {
			spec.local = cmp.Or(spec.number(), p.number)
		}
		s.ports = append(s.ports, spec)
		ports = append(ports, forward.Port{Name: spec.remote, Local: spec.local, Implied: spec.implied})
	}
	if ports == nil {
		return nil, fmt.Errorf("%v has no port to forward; %s", s.request, s.notes[0])
	}
	return ports, nil
}

func impliedPorts(have []declared) []portSpec {
	var specs []portSpec
	for _, p := range have {
		if spec := (portSpec{remote: strconv.Itoa(int(p.number)), implied: true}); p.tcp() && !slices.Contains(specs, spec) {
			specs = append(specs, spec)
		}
	}
	return specs
}

// checkTargetPort fails if a Service's port leads to a name that none of its pods has.
func (s *source) checkTargetPort(spec portSpec, p declared) error {
	pods := s.sortedPods()
	has := func(pod *corev1.Pod) bool { return s.object.portOn(containerPorts(&pod.Spec), spec) != 0 }
	if s.object.service == nil || len(pods) == 0 || slices.ContainsFunc(pods, has) {
		return nil
	}
	return fmt.Errorf("port %s of %v leads to the TCP port named %s, which none of its pods has; %s has %s",
		spec.remote, s.request, p.target.StrVal, pods[0].Name, cmp.Or(describe(containerPorts(&pods[0].Spec)), "none"))
}
