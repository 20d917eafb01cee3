package writeback

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"limpet.dev/limpet/internal/compile/gatewayapi"
)

const (
	// resync is how often status that someone else has changed is put right.
	resync = 2 * time.Minute
	// maxBackoff bounds the pause after failures.
	maxBackoff = 30 * time.Second
	// listTimeout bounds the listing of one kind.
	listTimeout = 30 * time.Second
)

// A gatewayWriter keeps the status of Gateway API objects. It reacts to changes of its own
// conclusions, never to another's write, so replicas that disagree, as during an upgrade,
// overwrite each other once per resync at most. It holds one entry per reported object.
type gatewayWriter struct {
	Options
	client    dynamic.Interface
	addresses func() ([]string, bool)
	warnings  rareLog

	// done and published are what the last pass worked from.
	done      *Report
	published []string
	audited   time.Time
	settled   map[types.UID]gatewayapi.Status
	backoffs  map[types.UID]backoff
}

type backoff struct {
	tries int
	until time.Time
}

func newGatewayWriter(client dynamic.Interface, addresses func() ([]string, bool), options Options) *gatewayWriter {
	return &gatewayWriter{
		Options: options, client: client, addresses: addresses, warnings: rareLog{log: options.Log},
		settled: map[types.UID]gatewayapi.Status{}, backoffs: map[types.UID]backoff{},
	}
}

func (w *gatewayWriter) write(ctx context.Context, report *Report, now time.Time) {
	addresses, known := w.addresses()
	audit := now.Sub(w.audited) > resync
	if report == w.done && slices.Equal(addresses, w.published) && !audit && len(w.backoffs) == 0 {
		return
	}
	wanted := withAddresses(report.Gateway, addresses, known)
	if audit {
		w.audit(ctx, wanted)
		w.audited = time.Now()
	}
	w.writeChanges(ctx, wanted, time.Now())
	if w.published = addresses; known {
		w.done = report
	}
}

// audit compares what is stored with what is wanted, at one list per kind, and
// leaves the differences for writeChanges.
func (w *gatewayWriter) audit(ctx context.Context, wanted map[types.UID]gatewayapi.Status) {
	resources := map[schema.GroupVersionResource]string{}
	for _, s := range wanted {
		resources[resourceOf(s.Object)] = w.Namespace
		if s.Class != nil {
			resources[resourceOf(s.Object)] = ""
		}
	}
	for resource, namespace := range resources {
		listing, cancel := context.WithTimeout(ctx, listTimeout)
		list, err := w.client.Resource(resource).Namespace(namespace).List(listing, metav1.ListOptions{})
		if cancel(); err != nil {
			w.warnings.warn(ctx, "cannot check Gateway API status", "resource", resource.Resource, "error", err)
			continue
		}
		for _, stored := range list.Items {
			if s, ok := wanted[stored.GetUID()]; ok {
				w.settled[stored.GetUID()] = s
				if changed, err := merge(&stored, s, w.Controller); changed || err != nil {
					w.settled[stored.GetUID()] = gatewayapi.Status{}
				}
			}
		}
	}
}

func (w *gatewayWriter) writeChanges(ctx context.Context, wanted map[types.UID]gatewayapi.Status, now time.Time) {
	maps.DeleteFunc(w.settled, func(uid types.UID, _ gatewayapi.Status) bool { return wanted[uid].Object == nil })
	maps.DeleteFunc(w.backoffs, func(uid types.UID, _ backoff) bool { return wanted[uid].Object == nil })
	for uid, s := range wanted {
		last, seen := w.settled[uid]
		if seen && same(last, s) || !seen && silent(s) {
			delete(w.backoffs, uid)
			continue
		}
		if ctx.Err() != nil || now.Before(w.backoffs[uid].until) {
			continue
		}
		if err := w.update(ctx, s); err != nil {
			w.warnings.warn(ctx, "cannot write Gateway API status; will retry", "kind", s.Object.GetKind(),
				"namespace", s.Object.GetNamespace(), "name", s.Object.GetName(), "error", err)
			tries := w.backoffs[uid].tries
			// The write may have arrived all the same.
			w.settled[uid], w.backoffs[uid] = gatewayapi.Status{}, backoff{tries + 1, now.Add(min(doubling(poll, tries), maxBackoff))}
			continue
		}
		w.settled[uid] = s
		delete(w.backoffs, uid)
	}
}

func (w *gatewayWriter) update(ctx context.Context, s gatewayapi.Status) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := w.client.Resource(resourceOf(s.Object)).Namespace(s.Object.GetNamespace())
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := client.Get(ctx, s.Object.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if changed, err := merge(stored, s, w.Controller); !changed || err != nil {
			return err
		}
		_, err = client.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// same reports whether two statuses say the same about the same generation.
func same(a, b gatewayapi.Status) bool {
	if a.Object == nil || a.Object.GetGeneration() != b.Object.GetGeneration() && !silent(b) {
		return false
	}
	if a.Route != nil && a.Route == b.Route { // most routes have not been compiled again
		return true
	}
	a.Object = b.Object
	return reflect.DeepEqual(a, b)
}

// silent reports whether the object is none of Limpet's.
func silent(s gatewayapi.Status) bool {
	return s.Route != nil && len(s.Route.Parents) == 0 || s.Policy != nil && len(s.Policy.Ancestors) == 0
}

func resourceOf(o *unstructured.Unstructured) schema.GroupVersionResource {
	kind := strings.ToLower(o.GetKind())
	plural := kind + "s"
	if stem, ok := strings.CutSuffix(kind, "policy"); ok {
		plural = stem + "policies"
	} else if strings.HasSuffix(kind, "class") {
		plural = kind + "es"
	}
	return o.GroupVersionKind().GroupVersion().WithResource(plural)
}
