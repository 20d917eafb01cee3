package hold

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/kubeapi"
)

const fieldManager = "limpet-hold"

func newRecorder(client *kubeapi.Client) (recorder record.EventRecorder, stop func()) {
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(eventSink{client})
	return broadcaster.NewRecorder(kubeapi.Scheme, corev1.EventSource{Component: fieldManager}), broadcaster.Shutdown
}

// An eventSink writes each Event in its own namespace.
type eventSink struct{ client *kubeapi.Client }

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.client.Events(event.Namespace).Create(context.Background(), event, metav1.CreateOptions{})
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.client.Events(event.Namespace).Update(context.Background(), event, metav1.UpdateOptions{})
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.client.Events(event.Namespace).Patch(context.Background(), event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}

// event says something of a pod in the log, on the pod, and on the workload that it belongs to.
func (c *controller) event(pod *corev1.Pod, kind, reason, predicate string) {
	message := "Pod " + pod.Name + " " + predicate
	c.Log.Info(message, "namespace", pod.Namespace, "reason", reason)
	c.recorder.Event(pod, kind, reason, message)
	if deployment := c.view.deploymentOf(pod); deployment != nil {
		c.recorder.Event(deployment, kind, reason, message)
	} else if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		c.recorder.Event(&corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID}, kind, reason, message)
	}
}

func heldMessage(m hold.Mark, load hold.Load) string {
	text := fmt.Sprintf("gets no new sessions, and its %s waits until it is quiet or until %s", m.By, m.Until.Format(time.RFC3339))
	if load.Known {
		text += "; at the last count it had " + carried(load)
	}
	return text
}

func carried(load hold.Load) string {
	return display.Count(load.Sessions, "session") + " and " + display.Count(load.Connections, "connection")
}

// tell reports a step that has been written.
func (c *controller) tell(object *corev1.Pod, pod hold.Pod, step hold.Step) {
	if step.Ended != "" {
		c.metrics.ended.WithLabelValues(string(step.Ended)).Inc()
	}
	kind, reason := corev1.EventTypeNormal, "HoldEnded"
	var predicate string
	switch step.Ended {
	case hold.Quiet:
		predicate = "is quiet, and may go"
	case hold.Cap:
		kind, predicate = corev1.EventTypeWarning, "may go: its hold reached the cap, so its sessions were moved; raise limpet.dev/hold to wait longer"
	case hold.Limit, hold.Released:
		predicate = fmt.Sprintf("may go: its hold was cut short (%s)", step.Ended)
	case hold.Withdrawn:
		predicate = "is no longer held: no Service asks for that, or limpet hold is being removed"
	case hold.Cancelled:
		reason, predicate = "HoldCancelled", "takes new sessions again, since its removal is no longer asked for"
	case hold.Postponed:
		reason, predicate = "HoldCancelled", "takes new sessions again until another pod of its Service is ready"
	default:
		if step.Mark.Shortened != hold.Limit || pod.Mark.Shortened == hold.Limit {
			return
		}
		kind, reason = corev1.EventTypeWarning, "HoldLimit"
		predicate = "is the oldest of too many held pods, so its " + carried(pod.Load) + " move now; limpet.dev/hold-max-pods sets the limit"
	}
	c.event(object, kind, reason, predicate)
}
