// Package writeback writes the status of Gateway API objects to a cluster.
//
// Every replica writes, with no leader. They do not fight, because each computes
// the same status, writes only what differs from the stored object, and reacts to
// changes of its own conclusions, never to another's write. Replicas that do
// disagree, as during an upgrade, overwrite each other once per resync at most.
package writeback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"limpet.dev/limpet/internal/compile/gatewayapi"
)

const (
	// poll is how often the published addresses are read, and failed writes considered.
	poll = time.Second
	// resync is how often status that someone else has changed is put right.
	resync = 2 * time.Minute
	// maxBackoff bounds the pause after failures.
	maxBackoff = 30 * time.Second
	// requestTimeout bounds one call of the API server.
	requestTimeout = 30 * time.Second
)

// Options configure a [Writer].
type Options struct {
	// Controller, if set, replaces [gatewayapi.DefaultController].
	Controller string
	// Namespace, if set, is the only one that Limpet may list.
	Namespace string
	// Addresses returns where --http and --https are reached, and whether that is known yet.
	Addresses func() ([]string, bool)
	Log       *slog.Logger
}

// A Writer keeps stored status equal to the latest report. It holds one entry per
// reported object.
type Writer struct {
	Options
	client dynamic.Interface
	latest atomic.Pointer[[]gatewayapi.Status]
	wake   chan struct{}

	// Only Run uses these.
	settled  map[types.UID]gatewayapi.Status
	backoffs map[types.UID]backoff
}

type backoff struct {
	pause time.Duration
	until time.Time
}

// New returns a writer that does nothing until it runs.
func New(config *rest.Config, options Options) (*Writer, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.Timeout = 50, 100, requestTimeout
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for Gateway API status: %w", err)
	}
	return newWriter(client, options), nil
}

func newWriter(client dynamic.Interface, options Options) *Writer {
	options.Controller = cmp.Or(options.Controller, gatewayapi.DefaultController)
	return &Writer{Options: options, client: client, wake: make(chan struct{}, 1),
		settled: map[types.UID]gatewayapi.Status{}, backoffs: map[types.UID]backoff{}}
}

// Report replaces what is to be written. It never blocks.
func (w *Writer) Report(statuses []gatewayapi.Status) {
	w.latest.Store(&statuses)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	var (
		done      *[]gatewayapi.Status
		published []string
		audited   time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-ticker.C:
		}
		report := w.latest.Load()
		addresses, known := w.Addresses()
		audit := time.Since(audited) > resync
		if report == nil || report == done && slices.Equal(addresses, published) && !audit && len(w.backoffs) == 0 {
			continue
		}
		wanted := withAddresses(*report, addresses, known)
		if audit {
			w.audit(ctx, wanted)
			audited = time.Now()
		}
		w.writeChanges(ctx, wanted, time.Now())
		if published = addresses; known {
			done = report
		}
	}
}

// audit compares what is stored with what is wanted, at one list per kind, and
// leaves the differences for writeChanges.
func (w *Writer) audit(ctx context.Context, wanted map[types.UID]gatewayapi.Status) {
	resources := map[schema.GroupVersionResource]string{}
	for _, s := range wanted {
		resources[resourceOf(s.Object)] = w.Namespace
		if s.Class != nil {
			resources[resourceOf(s.Object)] = ""
		}
	}
	for resource, namespace := range resources {
		list, err := w.client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			w.warn(ctx, "cannot check Gateway API status", "resource", resource.Resource, "error", err)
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

func (w *Writer) writeChanges(ctx context.Context, wanted map[types.UID]gatewayapi.Status, now time.Time) {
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
		if err := w.write(ctx, s); err != nil {
			pause := min(max(2*w.backoffs[uid].pause, poll), maxBackoff)
			if pause == poll {
				w.warn(ctx, "cannot write Gateway API status; will retry", "kind", s.Object.GetKind(),
					"namespace", s.Object.GetNamespace(), "name", s.Object.GetName(), "error", err)
			}
			// The write may have arrived all the same.
			w.settled[uid], w.backoffs[uid] = gatewayapi.Status{}, backoff{pause, now.Add(pause)}
			continue
		}
		w.settled[uid] = s
		delete(w.backoffs, uid)
	}
}

func (w *Writer) write(ctx context.Context, s gatewayapi.Status) error {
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
		if apierrors.IsInvalid(err) && s.Class != nil {
			// The CRDs of Gateway API 1.1 and before give this field another type.
			unstructured.RemoveNestedField(stored.Object, "status", "supportedFeatures")
			_, err = client.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (w *Writer) warn(ctx context.Context, message string, args ...any) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		w.Log.Warn(message, args...)
	}
}

// same reports whether two statuses say the same about the same generation.
func same(a, b gatewayapi.Status) bool {
	if a.Object == nil || a.Object.GetGeneration() != b.Object.GetGeneration() && !silent(b) {
		return false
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
