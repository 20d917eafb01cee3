package endpoints

import (
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/internal/model/objects"
)

// noteRemovals closes the pods of cordoned nodes to new sessions, and says when those of held pods move.
func noteRemovals(set *objects.Set, pods []affinity.Pod) []affinity.Pod {
	for i := range pods {
		switch pod := &pods[i]; pod.State {
		case affinity.Ready:
			if node, ok := objects.Node.Get(set, "", pod.Node); ok && node.Spec.Unschedulable {
				pod.State, pod.Cordoned = affinity.Draining, true
			}
		default:
			namespace, name, _ := strings.Cut(pod.Name, "/")
			// A StatefulSet's next pod has the same name, and its slice may be ahead of the Pods.
			if object, ok := objects.Pod.Get(set, namespace, name); ok && (pod.UID == "" || pod.UID == string(object.UID)) {
				if span, ok := held.Of(object.Annotations); ok {
					pod.Leave = affinity.Leave{From: span.Until, Over: span.Spread()}
				}
			}
		}
	}
	return pods
}
