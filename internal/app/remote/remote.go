// Package remote is the cluster's side of the commands where, pins and drain. It
// reaches replicas by port-forward, so that Kubernetes decides who may.
package remote

import (
	"context"
	"fmt"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/upstream/tunnel"
)

// Where Limpet's chart puts the replicas.
const (
	DefaultNamespace = "limpet"
	DefaultSelector  = "app.kubernetes.io/name=limpet,app.kubernetes.io/component=gateway"
)

// Find returns the replicas that serve traffic. It looks in one namespace only:
// keys are secrets, and anyone can put Limpet's labels on a pod of their own.
func Find(ctx context.Context, config *rest.Config, namespace, selector string, port uint16) (control.Replicas, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	pods, err := client.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("looking for Limpet's pods: %w", err)
	}
	var replicas control.Replicas
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil || !endpoints.PodReady(&pod) {
			continue
		}
		replicas = append(replicas, control.Through("pod/"+pod.Name, func(ctx context.Context) (net.Conn, error) {
			conn, err := tunnel.Dial(ctx, config, tunnel.Pod{Namespace: namespace, Name: pod.Name}, port)
			if err != nil {
				return nil, err
			}
			return conn, nil
		}))
	}
	if len(replicas) == 0 {
		return nil, fmt.Errorf("namespace %s has no ready pod with the labels %s; give --limpet-namespace, --limpet-selector, or --control ADDRESS", namespace, selector)
	}
	return replicas, nil
}

// Mark sets or removes a Pod's drain annotation.
func Mark(ctx context.Context, config *rest.Config, namespace, name string, drain bool) error {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	value := "null"
	if drain {
		value = `"true"`
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, native.AnnotationDrain, value)
	_, err = client.Pods(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "limpet"})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("namespace %s has no pod %q; check the name and -n", namespace, name)
	}
	return err
}
