package writeback

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/model/objects"
)

const (
	// overwritePause is how long another writer's addresses stand before ours go back.
	// That writer is a replica with other flags during a roll-out, or a controller that
	// has yet to see that the class is ours. Answering at once would be a write loop.
	overwritePause = 30 * time.Second
	// passLimit ends a long pass, so that the next works from a newer report.
	passLimit = 2 * time.Second

	// controllerName is the spec.controller of Limpet's IngressClasses.
	controllerName = "limpet.dev/ingress"
)

// An ingressWriter keeps the published addresses in the status of served Ingresses.
// It needs no leader: a write happens only if the status differs, and only on the
// version that was just read. It leaves the addresses of another controller that may
// still serve the Ingress.
type ingressWriter struct {
	cluster   Cluster
	warnings  rareLog
	addresses []string
	ingresses map[types.UID]*ingressStatus
	planned   bool
	// foreign has the classes that have been seen with another controller, and whether they still exist.
	foreign map[string]bool
}

type ingressStatus struct {
	ingress *networkingv1.Ingress // as last reported
	served  bool
	// alone is set if no other controller serves it, so that any other address is left over.
	alone bool
	// inherited is what it showed when it was given a class that Limpet serves.
	inherited []string
	ours      []string  // what it last showed that we published; nil if nothing yet
	due       time.Time // of the next write; zero if none is needed
	tries     int
	triedAt   time.Time
}

func newIngressWriter(c Cluster, log *slog.Logger) *ingressWriter {
	return &ingressWriter{cluster: c, warnings: rareLog{log: log}, ingresses: map[types.UID]*ingressStatus{}, foreign: map[string]bool{}}
}

func (w *ingressWriter) write(ctx context.Context, report *Report, now time.Time) {
	addresses, _ := w.cluster.Addresses()
	if len(addresses) == 0 && !w.cluster.Internal() {
		return // status is left alone
	}
	w.plan(ctx, report, addresses, now)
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
			w.warnings.warn(ctx, "cannot write Ingress status", "ingress", objects.Ingress.RefOf(s.ingress).String(), "err", err)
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
func (w *ingressWriter) plan(ctx context.Context, report *Report, addresses []string, now time.Time) {
	moved := !slices.Equal(addresses, w.addresses)
	w.addresses = addresses
	own := w.ownClasses(report.Classes)
	current := make(map[types.UID]bool, len(report.Ingresses))
	for _, ingress := range report.Ingresses {
		current[ingress.UID] = true
		s := w.ingresses[ingress.UID]
		if s == nil {
			s = &ingressStatus{}
			if w.ingresses[ingress.UID] = s; w.planned && ingress.Generation > 1 {
				s.inherited = shownBy(ingress)
			}
		}
		class := objects.ClassOf(ingress)
		alone := own(class) || !w.foreign[class] && s.inherited != nil && slices.Equal(s.inherited, shownBy(ingress))
		fresh := moved || !s.served || alone && !s.alone
		if s.alone = alone; !fresh && s.ingress == ingress {
			continue
		}
		s.ingress, s.served = ingress, true
		switch shown := shownBy(ingress); {
		case slices.Equal(shown, addresses) && (!moved || len(s.ours) == 0):
			s.ours, s.due = addresses, time.Time{}
		case fresh || len(s.ours) == 0, len(shown) == 0 && !alone && !s.due.IsZero():
			s.due = now
		case s.due.IsZero():
			if now.Sub(s.triedAt) > time.Hour {
				s.tries = 0
			}
			pause := doubling(time.Second, s.tries)
			if len(shown) > 0 {
				pause = doubling(overwritePause, s.tries)
				w.warnings.warn(ctx, "another writer has replaced an Ingress's addresses; if that is Limpet, give all replicas the same --publish flags",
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
	w.planned = true
}

// ownClasses tells which classes no other controller serves. One without an object
// may well be another's, unless it is named for Limpet or the other's has been deleted.
func (w *ingressWriter) ownClasses(classes []*networkingv1.IngressClass) func(name string) bool {
	ours := map[string]bool{}
	for name := range w.foreign {
		w.foreign[name] = false
	}
	for _, class := range classes {
		if ours[class.Name] = class.Spec.Controller == controllerName; !ours[class.Name] {
			w.foreign[class.Name] = true
		}
	}
	return func(name string) bool {
		exists, seen := w.foreign[name]
		return ours[name] || !exists && (seen || strings.Contains(name, "limpet"))
	}
}

// update publishes our addresses, which may be none, or, on an Ingress that is no longer served, takes
// them away. It leaves those of the Ingress's new controller.
func (w *ingressWriter) update(ctx context.Context, s *ingressStatus) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api := w.cluster.Typed().Ingresses(s.ingress.Namespace)
	explain := func(verb, resource string, err error) error {
		if apierrors.IsNotFound(err) {
			return nil
		}
		return w.cluster.Explain(err, verb, networkingv1.Resource(resource), s.ingress.Namespace)
	}
	latest, err := api.Get(ctx, s.ingress.Name, metav1.GetOptions{})
	if err != nil || latest.UID != s.ingress.UID {
		return explain("get", "ingresses", err)
	}

	var want []string
	switch shown := shownBy(latest); {
	case !s.served:
		if len(shown) == 0 || !slices.Equal(shown, s.ours) && !slices.Equal(shown, w.addresses) {
			return nil
		}
	case slices.Equal(shown, w.addresses):
		s.ours = w.addresses
		return nil
	case latest.Generation != s.ingress.Generation || latest.Annotations[objects.ClassAnnotation] != s.ingress.Annotations[objects.ClassAnnotation]:
		return nil // it may be ours no more; the report that knows is on its way
	case len(w.addresses) == 0 && !writtenByLimpet(latest):
		s.ours = nil
		return nil
	case len(shown) > 0 && !s.alone && !slices.Equal(shown, s.ours) && !writtenByLimpet(latest):
		s.ours = nil
		w.warnings.warn(ctx, "leaving another controller's addresses on an Ingress; Limpet's follow once its class is Limpet's, that controller's IngressClass is deleted, or the status is empty",
			"ingress", objects.Ingress.RefOf(latest).String(), "theirs", shown, "ours", w.addresses)
		return nil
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

// writtenByLimpet reports whether the API server has some replica as the writer of the addresses.
func writtenByLimpet(ingress *networkingv1.Ingress) bool {
	return slices.ContainsFunc(ingress.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager == fieldManager && m.Subresource == "status" && m.FieldsV1 != nil && strings.Contains(m.FieldsV1.GetRawString(), `"f:ingress"`)
	})
}

func shownBy(ingress *networkingv1.Ingress) (addresses []string) {
	for _, entry := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(entry.IP, entry.Hostname))
	}
	slices.Sort(addresses)
	return addresses
}
