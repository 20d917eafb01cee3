package writeback

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/model/finding"
)

const (
	// renewEvery keeps the Event of a lasting finding from expiring, as it does after an hour.
	renewEvery = 30 * time.Minute
	// eventsPerPass and eventsPerObject keep a flood of findings from filling etcd.
	eventsPerPass   = 10
	eventsPerObject = 10
	maxEventMessage = 1024
)

// An eventWriter gives each finding one Event. Its name comes from the finding, so
// replicas and restarts all write the same one, which client-go's recorder would not.
type eventWriter struct {
	cluster  Cluster
	warnings rareLog
	due      map[finding.Finding]time.Time
}

func newEventWriter(c Cluster, log *slog.Logger) *eventWriter {
	return &eventWriter{cluster: c, warnings: rareLog{log: log}, due: map[finding.Finding]time.Time{}}
}

func (w *eventWriter) write(ctx context.Context, report *Report, now time.Time) {
	maps.DeleteFunc(w.due, func(_ finding.Finding, due time.Time) bool { return !now.Before(due) })
	written, perObject := 0, map[finding.Ref]int{}
	for _, f := range report.Findings {
		if perObject[f.Object]++; f.Object.Name == "" || perObject[f.Object] > eventsPerObject || !w.due[f].IsZero() {
			continue
		}
		err := record(ctx, w.cluster, f.Object, now, func(object corev1.ObjectReference) *corev1.Event { return eventOf(f, object, now) })
		if err != nil && !apierrors.IsNotFound(err) {
			w.warnings.warn(ctx, "cannot record a finding as an Event", "object", f.Object.String(), "err", err)
			if answered(err) {
				w.due[f] = now.Add(time.Minute)
			}
			return
		}
		w.due[f] = now.Add(renewEvery)
		if written++; written == eventsPerPass {
			return
		}
	}
}

// record writes an Event about an object, if that exists, or renews the one that has its name.
func record(ctx context.Context, cluster Cluster, ref finding.Ref, now time.Time, about func(corev1.ObjectReference) *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := cluster.Locate(ctx, ref) // kubectl describe finds an object's Events by its UID
	if object == nil {
		return err
	}
	event := about(*object)
	api := cluster.Typed().Events(event.Namespace)
	if _, err = api.Create(ctx, event, metav1.CreateOptions{FieldManager: fieldManager}); apierrors.IsAlreadyExists(err) {
		patch := fmt.Appendf(nil, `{"lastTimestamp":%q}`, now.UTC().Format(time.RFC3339))
		_, err = api.Patch(ctx, event.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return err
	}
	return cluster.Explain(err, "create, patch", corev1.Resource("events"), event.Namespace)
}

func eventOf(f finding.Finding, object corev1.ObjectReference, now time.Time) *corev1.Event {
	message := f.Cause + "; fix: " + f.Fix
	if f.Field != "" {
		message = f.Field + ": " + message
	}
	var reason strings.Builder // missing-right is MissingRight
	for word := range strings.FieldsFuncSeq(string(f.Code), func(r rune) bool { return r == '-' }) {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return newEvent(object, reason.String(), message, message, now)
}

// newEvent returns a warning whose name comes from its object, reason and identity.
func newEvent(object corev1.ObjectReference, reason, message, identity string, now time.Time) *corev1.Event {
	digest := sha256.Sum256([]byte(string(object.UID) + "\x00" + reason + "\x00" + identity))
	prefix := strings.TrimRight(object.Name[:min(len(object.Name), 200)], ".-")
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(object.Namespace, metav1.NamespaceDefault),
			Name:      fmt.Sprintf("%s.%x", prefix, digest[:8]),
		},
		InvolvedObject: object,
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        strings.ToValidUTF8(message[:min(len(message), maxEventMessage)], ""),
		Source:         corev1.EventSource{Component: fieldManager},
		FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now), Count: 1,
	}
}
