package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cordons are the nodes that were cordoned when they were last read.
type cordons struct {
	nodes   map[string]bool
	read    time.Time
	refused bool // most users may not list nodes, and are not asked about again
}

// readCordons lists the cordoned nodes, if that is due, and reports whether they may have changed.
// A failure leaves the last list in place: a forward works without one.
func (s *source) readCordons(ctx context.Context) bool {
	c := &s.cordons
	if s.request.kind == podKind || c.refused || time.Since(c.read) < pollPeriod {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pollPeriod)
	defer cancel()
	list, err := s.cluster.client().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "spec.unschedulable=true", ResourceVersion: "0"})
	if c.read, c.refused = time.Now(), apierrors.IsForbidden(err); err != nil {
		return false
	}
	had := len(c.nodes)
	c.nodes = map[string]bool{}
	for i := range list.Items {
		c.nodes[list.Items[i].Name] = true
	}
	return had+len(c.nodes) > 0
}
