package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// An object is what forwarding needs to know of a target.
type object struct {
	selector string              // empty for a pod
	service  *corev1.ServiceSpec // for a Service
	template *corev1.PodSpec     // for the rest
	pod      *corev1.Pod         // for a pod
}

func (c *Cluster) get(ctx context.Context, r Request) (object, error) {
	result := c.client().Core.Get().AbsPath(r.kind.apiPath()).SetHeader("Accept", "application/json").
		Namespace(c.opts.Namespace).Resource(r.kind.resource()).Name(r.name).Do(ctx)
	if err := result.Error(); err != nil {
		return object{}, err
	}
	data, _ := result.Raw()
	o, err := decode(r.kind, data)
	if err != nil {
		return o, fmt.Errorf("reading %v: %w", r, err)
	}
	return o, nil
}

func decode(k kind, data []byte) (object, error) {
	switch k.name {
	case podKind.name:
		var pod corev1.Pod
		return object{pod: &pod, template: &pod.Spec}, json.Unmarshal(data, &pod)
	case serviceKind.name:
		var service corev1.Service
		err := json.Unmarshal(data, &service)
		return object{service: &service.Spec, selector: labels.Set(service.Spec.Selector).String()}, err
	case "replicationcontroller":
		var rc corev1.ReplicationController
		rc.Spec.Template = &corev1.PodTemplateSpec{}
		template := &rc.Spec.Template.Spec
		err := json.Unmarshal(data, &rc)
		return object{template: template, selector: labels.Set(rc.Spec.Selector).String()}, err
	}
	var workload struct {
		Spec struct {
			Selector *metav1.LabelSelector
			Template corev1.PodTemplateSpec
		}
	}
	if err := json.Unmarshal(data, &workload); err != nil {
		return object{}, err
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err != nil {
		return object{}, err
	}
	return object{template: &workload.Spec.Template.Spec, selector: selector.String()}, nil
}
