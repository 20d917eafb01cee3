package cluster

import (
	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/podcause"
)

// witnessed stands before the sink of Pods. The inbox keeps only an object's last change, and
// for a pod that has gone, that says nothing of why.
type witnessed struct {
	sink
	witness *podcause.Witness // may be nil
}

func (w witnessed) put(o objects.Object) {
	if w.witness != nil {
		w.witness.Changed(o.(*corev1.Pod), false)
	}
	w.sink.put(podcause.Drop(o.(*corev1.Pod)))
}

func (w witnessed) remove(o objects.Object) {
	if w.witness != nil {
		w.witness.Changed(o.(*corev1.Pod), true)
	}
	w.sink.remove(o)
}

func (w witnessed) replace(all []objects.Object, version string) {
	pods := make([]*corev1.Pod, len(all))
	for i, o := range all {
		pods[i] = o.(*corev1.Pod)
	}
	if w.witness != nil {
		w.witness.Listed(pods)
	}
	for _, pod := range pods {
		podcause.Drop(pod)
	}
	w.sink.replace(all, version)
}
