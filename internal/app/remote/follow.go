package remote

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/api/status"
	"limpet.dev/limpet/internal/compile/endpoints"
)

// Follow returns a function that lists the replicas anew at each call, and keeps the
// port-forwards of those that stay. Unlike [Find], it includes the ones that start or
// stop, which may have connections. Make one call at a time.
func (in Installation) Follow() control.FindReplicas {
	var reached map[types.UID]control.Replica
	return func(ctx context.Context) (found []status.Replica[control.Replica], err error) {
		pods, err := in.pods(ctx)
		if err != nil {
			return nil, err
		}
		before := reached
		reached = map[types.UID]control.Replica{}
		for _, pod := range pods {
			if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
				continue
			}
			replica, known := before[pod.UID]
			if !known {
				replica = in.reach(pod.Name)
			}
			reached[pod.UID] = replica
			found = append(found, status.Replica[control.Replica]{Identity: identify(&pod), Source: replica})
		}
		if len(found) == 0 {
			return nil, in.errNo("pod")
		}
		return found, nil
	}
}

func identify(pod *corev1.Pod) status.Identity {
	who := status.Identity{Name: pod.Name}
	switch {
	case pod.DeletionTimestamp != nil:
		who.Phase = "terminating"
	case pod.Status.Phase == corev1.PodPending:
		who.Phase = "pending"
	case !endpoints.PodReady(pod):
		who.Phase = "not ready"
	}
	for _, c := range pod.Status.ContainerStatuses {
		// Limpet's container is the first. A mesh may have added others.
		if c.Name != pod.Spec.Containers[0].Name {
			continue
		}
		if who.Restarts = int(c.RestartCount); c.LastTerminationState.Terminated != nil {
			who.LastExit = c.LastTerminationState.Terminated.Reason
		}
	}
	return who
}
