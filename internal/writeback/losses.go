package writeback

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	reasonPodLost = "PodLost"
	// maxLosses bounds those that wait for their Events. The journal and the log have any others.
	maxLosses = 1024
	// lossPatience is how long an API server that fails is tried again.
	lossPatience = 10 * time.Minute
)

// A lossWriter gives each loss of a pod one Event, named so that all replicas write the same one.
type lossWriter struct {
	cluster  Cluster
	warnings rareLog
	waiting  chan journal.Loss
}

func newLossWriter(c Cluster, log *slog.Logger) *lossWriter {
	return &lossWriter{cluster: c, warnings: rareLog{log: log}, waiting: make(chan journal.Loss, maxLosses)}
}

// Lost has a loss recorded as an Event. It never blocks.
func (w *Writer) Lost(l journal.Loss) { w.losses.add(l) }

func (w *lossWriter) add(l journal.Loss) {
	select {
	case w.waiting <- l:
	default:
	}
}

func (w *lossWriter) write(ctx context.Context, _ *Report, now time.Time) {
	for range min(len(w.waiting), eventsPerPass) {
		l := <-w.waiting
		err := record(ctx, w.cluster, subjectOf(l), now, func(object corev1.ObjectReference) *corev1.Event { return eventOfLoss(l, object) })
		if err != nil && !apierrors.IsNotFound(err) {
			w.warnings.warn(ctx, "cannot record a pod's loss as an Event", "pool", l.Pool, "err", err)
			if !apierrors.IsForbidden(err) && now.Sub(l.Time) < lossPatience {
				w.add(l)
			}
			return
		}
	}
}

// subjectOf returns the pool's Service. The pool of a Pod backend has none, and its name locates nothing.
func subjectOf(l journal.Loss) finding.Ref {
	namespace, name, _ := strings.Cut(l.Pool, "/")
	return objects.Service.Ref(namespace, name)
}

func eventOfLoss(l journal.Loss, service corev1.ObjectReference) *corev1.Event {
	_, pod, _ := strings.Cut(l.Pod, "/")
	sessions := fmt.Sprintf("%d sessions", l.Sessions)
	if l.Sessions == 1 {
		sessions = "1 session"
	}
	message := fmt.Sprintf("Pod %s stopped serving %s [%s]: %s", pod, sessions, l.Cause, cmp.Or(l.Detail, l.Cause.Explain()))
	// Without a Pod to go by, replicas have only their clocks in common.
	event := newEvent(service, reasonPodLost, message, l.Pod+cmp.Or(l.Episode, l.Time.UTC().Truncate(time.Minute).String()), l.Time)
	if l.Cause == journal.Rollout || l.Cause == journal.ScaleDown {
		event.Type = corev1.EventTypeNormal
	}
	return event
}
