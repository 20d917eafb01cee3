// Package remote is the cluster's side of the commands that ask Limpet's replicas. It
// reaches replicas by port-forward, so that Kubernetes decides who may.
package remote

import (
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/upstream/tunnel"
)

// Where Limpet's chart puts the replicas.
const (
	DefaultNamespace = "limpet"
	DefaultSelector  = "app.kubernetes.io/name=limpet,app.kubernetes.io/component=gateway"
)

// An Installation reaches Limpet's pods. It looks in one namespace only: keys are
// secrets, and anyone can put Limpet's labels on a pod of their own.
type Installation struct {
	Config              *rest.Config
	Namespace, Selector string
	// Port is that of --control.
	Port uint16
}

// Find returns the replicas that serve traffic.
func Find(ctx context.Context, config *rest.Config, namespace, selector string, port uint16) (control.Replicas, error) {
	in := Installation{config, namespace, selector, port}
	pods, err := in.pods(ctx)
	if err != nil {
		return nil, err
	}
	var replicas control.Replicas
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && endpoints.PodReady(&pod) {
			replicas = append(replicas, in.reach(pod.Name))
		}
	}
	if len(replicas) == 0 {
		return nil, in.errNo("ready pod")
	}
	return replicas, nil
}

func (in Installation) pods(ctx context.Context) ([]corev1.Pod, error) {
	client, err := kubeapi.New(in.Config)
	if err != nil {
		return nil, err
	}
	pods, err := client.Pods(in.Namespace).List(ctx, metav1.ListOptions{LabelSelector: in.Selector})
	if err != nil {
		return nil, fmt.Errorf("looking for Limpet's pods: %w", err)
	}
	return pods.Items, nil
}

func (in Installation) errNo(what string) error {
	return fmt.Errorf("namespace %s has no %s with the labels %s; give --limpet-namespace, --limpet-selector, or --control ADDRESS", in.Namespace, what, in.Selector)
}

func (in Installation) reach(pod string) control.Replica {
	return control.Through("pod/"+pod, func(ctx context.Context) (net.Conn, error) {
		conn, err := tunnel.Dial(ctx, in.Config, tunnel.Pod{Namespace: in.Namespace, Name: pod}, in.Port)
		if err != nil {
			return nil, err
		}
		return conn, nil
	})
}

// Mark sets or removes a Pod's drain annotation.
func Mark(ctx context.Context, config *rest.Config, namespace, name string, drain bool) error {
	client, err := kubeapi.New(config)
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
