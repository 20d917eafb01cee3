package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/objects"
)

const (
	// rivalPause is how long another writer's addresses stand before ours go back.
	// That writer is a replica with other flags during a roll-out, or a controller
	// that serves the same class. Answering at once would be a write loop.
	rivalPause = 30 * time.Second
	// passLimit ends a long pass, so that the next works from a newer report.
	passLimit = 2 * time.Second
)

// A statusWriter keeps the published addresses in the status of served Ingresses.
// It needs no leader: a write happens only if the status differs, and only on the
// version that was just read.
type statusWriter struct {
	client    *client
	complaint complaint
	addresses []string
	ingresses map[types.UID]*ingressStatus
}

type ingressStatus struct {
	ingress *networkingv1.Ingress // as last reported
	served  bool
	ours    []string  // what it last showed that we published; nil if nothing yet
	due     time.Time // of the next write; zero if none is needed
	tries   int
	triedAt time.Time
}

func newStatusWriter(c *client, log *slog.Logger) *statusWriter {
	return &statusWriter{client: c, complaint: complaint{log: log}, ingresses: map[types.UID]*ingressStatus{}}
}

func (w *statusWriter) write(ctx context.Context, served []*networkingv1.Ingress, addresses []string, now time.Time) {
	w.plan(ctx, served, addresses, now)
	began := time.Now()
	for uid, s := range w.ingresses {
		if s.due.IsZero() || now.Before(s.due) {
			continue
		}
		if time.Since(began) > passLimit {
			return
		}
		switch err := w.update(ctx, s); {
		case apierrors.IsConflict(err): // most likely another replica was first
		case err != nil:
			w.complaint.warn(ctx, "cannot write Ingress status", "ingress", objects.Ingress.RefOf(s.ingress).String(), "err", err)
			if !answered(err) {
				return
			}
			s.due, s.triedAt = now.Add(min(doubling(time.Second, s.tries), time.Minute)), now
			s.tries++
		case s.served:
			s.due = time.Time{}
		default:
			delete(w.ingresses, uid)
		}
	}
}

// plan works out which Ingresses need a write, and when.
func (w *statusWriter) plan(ctx context.Context, served []*networkingv1.Ingress, addresses []string, now time.Time) {
	moved := !slices.Equal(addresses, w.addresses)
	w.addresses = addresses
	current := make(map[types.UID]bool, len(served))
	for _, ingress := range served {
		current[ingress.UID] = true
		s := w.ingresses[ingress.UID]
		if s == nil {
			s = &ingressStatus{}
			w.ingresses[ingress.UID] = s
		}
		fresh := moved || !s.served
		if !fresh && s.ingress == ingress {
			continue
		}
		s.ingress, s.served = ingress, true
		switch shown := shownBy(ingress); {
		case slices.Equal(shown, addresses) && (!moved || s.ours == nil):
			s.ours, s.due = addresses, time.Time{}
		case fresh || s.ours == nil:
			s.due = now
		case s.due.IsZero():
			if now.Sub(s.triedAt) > time.Hour {
				s.tries = 0
			}
			pause := doubling(time.Second, s.tries)
			if len(shown) > 0 {
				pause = doubling(rivalPause, s.tries)
				w.complaint.warn(ctx, "another writer has replaced an Ingress's addresses; give all replicas the same --publish flags, and the class one controller",
					"ingress", objects.Ingress.RefOf(ingress).String(), "theirs", shown, "ours", addresses)
			}
			s.due, s.triedAt = now.Add(pause), now
			s.tries++
		}
	}
	for uid, s := range w.ingresses {
		if s.served && !current[uid] {
			s.served, s.due = false, now
		}
	}
}

// update publishes our addresses or, on an Ingress that is no longer served, takes
// them away. It leaves those of the Ingress's new controller.
func (w *statusWriter) update(ctx context.Context, s *ingressStatus) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api := w.client.typed.NetworkingV1().Ingresses(s.ingress.Namespace)
	explain := func(verb, resource string, err error) error {
		if apierrors.IsForbidden(err) {
			return &rightError{verb, schema.GroupResource{Group: networkingv1.GroupName, Resource: resource}, s.ingress.Namespace, err}
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	latest, err := api.Get(ctx, s.ingress.Name, metav1.GetOptions{})
	if err != nil || latest.UID != s.ingress.UID {
		return explain("get", "ingresses", err)
	}

	const classAnnotation = "kubernetes.io/ingress.class"
	var want []string
	switch shown := shownBy(latest); {
	case !s.served:
		if len(shown) == 0 || !slices.Equal(shown, s.ours) && !slices.Equal(shown, w.addresses) {
			return nil
		}
	case slices.Equal(shown, w.addresses):
		s.ours = w.addresses
		return nil
	case latest.Generation != s.ingress.Generation || latest.Annotations[classAnnotation] != s.ingress.Annotations[classAnnotation]:
		return nil // it may be ours no more; the report that knows is on its way
	default:
		want = w.addresses
	}

	latest.Status.LoadBalancer.Ingress = nil
	for _, address := range want {
		entry := networkingv1.IngressLoadBalancerIngress{Hostname: address}
		if _, err := netip.ParseAddr(address); err == nil {
			entry = networkingv1.IngressLoadBalancerIngress{IP: address}
		}
		latest.Status.LoadBalancer.Ingress = append(latest.Status.LoadBalancer.Ingress, entry)
	}
	if _, err = api.UpdateStatus(ctx, latest, metav1.UpdateOptions{FieldManager: fieldManager}); err == nil {
		s.ours = want
	}
	return explain("update", "ingresses/status", err)
}

func shownBy(ingress *networkingv1.Ingress) (addresses []string) {
	for _, entry := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(entry.IP, entry.Hostname))
	}
	slices.Sort(addresses)
	return addresses
}
