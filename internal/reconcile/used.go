package reconcile

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/objects"
)

// used reports whether a change that is about to be made could change the last compile's
// result. If that has not read the object it cannot, and a status seldom can.
func (e *Engine) used(c objects.Change) bool {
	if e.reads == nil {
		return true
	} else if !e.reads.Has(c.Ref) {
		return false
	}
	before := e.set.Lookup(c.Ref)
	if before.Object == nil || c.Object == nil || before.Origin != c.Origin {
		return true
	}
	switch now := c.Object.(type) {
	case *corev1.Service:
		old := before.Object.(*corev1.Service)
		return !reflect.DeepEqual(old.ObjectMeta, now.ObjectMeta) || !reflect.DeepEqual(old.Spec, now.Spec)
	case *networkingv1.Ingress:
		old := before.Object.(*networkingv1.Ingress)
		edited := !reflect.DeepEqual(old.ObjectMeta, now.ObjectMeta) || !reflect.DeepEqual(old.Spec, now.Spec)
		return edited && (objects.ClassOf(old) != objects.ClassOf(now) || e.compiler.Serves(c.Ref))
	case *unstructured.Unstructured:
		old := before.Object.(*unstructured.Unstructured)
		return !reflect.DeepEqual(old.Object["metadata"], now.Object["metadata"]) || !reflect.DeepEqual(old.Object["spec"], now.Object["spec"]) ||
			old.GetAPIVersion() != now.GetAPIVersion() || e.addressMoved(old, now)
	}
	return true
}

// addressMoved reports whether a Gateway's status, which holds its place in --gateway-addresses,
// has given up an address or taken another than it was assigned.
func (e *Engine) addressMoved(old, now *unstructured.Unstructured) bool {
	had, has := gatewayapi.StatusAddresses(old), gatewayapi.StatusAddresses(now)
	if len(e.opts.Compile.Gateway.Addresses) == 0 || slices.Equal(had, has) {
		return false
	}
	var assigned []string
	for _, status := range e.result.Gateway {
		if status.Gateway != nil && status.Object.GetUID() == now.GetUID() {
			for _, address := range status.Gateway.Addresses {
				assigned = append(assigned, address.Value)
			}
		}
	}
	return len(had) > 0 || !slices.Equal(has, assigned)
}
