package hold

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/retry"

	"limpet.dev/limpet/internal/hold"
)

// Holds is what limpet holds prints with -o json.
type Holds struct {
	Holds []Hold `json:"holds"`
}

// A Hold is one held pod.
type Hold struct {
	// Pod and Pool are namespace/name.
	Pod  string       `json:"pod"`
	Pool string       `json:"pool"`
	By   hold.Request `json:"by"`
	// State is held, moving from the cap on, or over once the pod may go.
	State       string    `json:"state"`
	Since       time.Time `json:"since"`
	Until       time.Time `json:"until"`
	SecondsLeft int       `json:"secondsLeft"`
	// These are nil if the gateways did not answer.
	Sessions    *int `json:"sessions"`
	Connections *int `json:"connections"`
}

func podMetadata(config *rest.Config, namespace string) (metadata.ResourceInterface, error) {
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace), nil
}

// List returns the held pods of a namespace, or of all, without their sessions.
func List(ctx context.Context, config *rest.Config, namespace string) ([]Hold, error) {
	pods, err := podMetadata(config, namespace)
	if err != nil {
		return nil, err
	}
	holds, now := []Hold{}, time.Now()
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return pods.List(ctx, o) })
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		if pod, ok := item.(metav1.Object); ok && pod.GetDeletionTimestamp() == nil && hold.MarkOf(pod).Held() {
			holds = append(holds, describe(pod, now))
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Compare(a.Pod, b.Pod) })
	return holds, nil
}

func describe(pod metav1.Object, now time.Time) Hold {
	m := hold.MarkOf(pod)
	h := Hold{
		Pod: pod.GetNamespace() + "/" + pod.GetName(), Pool: pod.GetNamespace() + "/" + m.Service, By: m.By,
		State: "held", Since: m.Since, Until: m.Until, SecondsLeft: int(max(m.Until.Sub(now), 0).Seconds()),
	}
	if m.Over != "" {
		h.State = "over"
	} else if !now.Before(m.Until) {
		h.State = "moving"
	}
	return h
}

// Release brings a held pod's cap forward to now. Its sessions move as at any cap, and then it goes.
func Release(ctx context.Context, config *rest.Config, namespace, name string) (h Hold, err error) {
	pods, err := podMetadata(config, namespace)
	if err != nil {
		return h, err
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		pod, err := pods.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		mark := hold.MarkOf(pod)
		if !mark.Held() {
			return fmt.Errorf("pod %s/%s is not held; limpet holds lists those that are", namespace, name)
		}
		patch := hold.Remark(pod, mark.Shorten(hold.Released, time.Now()))
		if pod, err = pods.Patch(ctx, name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{FieldManager: fieldManager}); err == nil {
			h = describe(pod, time.Now())
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("namespace %s has no pod %q; check the name and -n", namespace, name)
	}
	return h, err
}
