package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"limpet.dev/limpet/internal/door/agent"
	"limpet.dev/limpet/internal/kubeapi"
)

const (
	// askFor fits well within a pod's default grace period of 30 s.
	askFor   = 15 * time.Second
	askEvery = time.Second
	// refusals in a row mean that the agent's account is gone. An API server that has
	// just started refuses everyone for a moment.
	refusals = 5
)

// A DaemonSet is the one that runs this agent on Node.
type DaemonSet struct {
	Client                *kubeapi.Client
	Namespace, Name, Node string
}

// Leave removes the table unless another agent will follow this one: rules that nobody
// updates lead to addresses that other pods will get. In doubt it leaves the table, since
// agents are restarted far more often than they are removed.
func (d DaemonSet) Leave(ctx context.Context, log *slog.Logger) error {
	switch reason, err := d.removed(ctx); {
	case err != nil:
		log.Warn("cannot tell whether another agent will follow, so the table stays; if none does, run limpet agent --cleanup", "error", err)
	case reason != "":
		log.Info("no agent will follow, so the table is being removed", "reason", reason)
		return agent.Cleanup()
	}
	return nil
}

// removed says why no agent will follow this one, or nothing if one will.
func (d DaemonSet) removed(ctx context.Context) (reason string, err error) {
	ctx, cancel := context.WithTimeout(ctx, askFor)
	defer cancel()
	for refused := 0; ; {
		if reason, err = d.ask(ctx); err == nil {
			return reason, nil
		}
		// Uninstalling takes the account away too, often before the pod is told to stop.
		if !isRefusal(err) || !d.lostItsAccount(ctx) {
			refused = 0
		} else if refused++; refused == refusals {
			return "the agent's account or its rights are gone", nil
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("DaemonSet %s/%s: %w", d.Namespace, d.Name, err)
		case <-time.After(askEvery):
		}
	}
}

func (d DaemonSet) ask(ctx context.Context) (reason string, err error) {
	set, err := d.Client.DaemonSets(d.Namespace).Get(ctx, d.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && set.DeletionTimestamp != nil {
		return "the DaemonSet is deleted", nil
	} else if err != nil {
		return "", err
	}
	// A namespace's pods are deleted before the rest of it.
	if namespace, err := d.Client.Namespaces().Get(ctx, d.Namespace, metav1.GetOptions{}); err != nil {
		return "", err
	} else if namespace.DeletionTimestamp != nil {
		return "the namespace is deleted", nil
	}
	node, err := d.Client.Nodes().Get(ctx, d.Node, metav1.GetOptions{})
	if err == nil && !runsOn(&set.Spec.Template.Spec, node) {
		reason = "the DaemonSet no longer runs on this node"
	}
	return reason, err
}

// lostItsAccount tries a right that no agent can do without.
func (d DaemonSet) lostItsAccount(ctx context.Context) bool {
	_, err := d.Client.Services(d.Namespace).List(ctx, metav1.ListOptions{Limit: 1})
	return isRefusal(err)
}

func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

// runsOn goes by the node selector and the tolerations, which are what the chart can set.
func runsOn(pod *corev1.PodSpec, node *corev1.Node) bool {
	untolerated := func(taint corev1.Taint) bool {
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) }
		// Kubernetes' own taints pass, and a DaemonSet's pods tolerate them without saying so.
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") &&
			!slices.ContainsFunc(pod.Tolerations, tolerates)
	}
	return labels.SelectorFromSet(pod.NodeSelector).Matches(labels.Set(node.Labels)) && !slices.ContainsFunc(node.Spec.Taints, untolerated)
}
