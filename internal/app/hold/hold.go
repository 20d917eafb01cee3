// Package hold runs limpet hold: the webhook that refuses to let a pod with sessions be
// removed, and the controller that lets it go later. Its replicas have no leader. The API
// server asks each of them, and each write names the version of the pod that it was made from.
package hold

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/limits/budget"
)

// webhookConnections is twice the deletions that a ReplicaSet makes at once.
const webhookConnections = 1024

// Options are the flags of limpet hold.
type Options struct {
	Cluster *rest.Config
	// Configuration names the ValidatingWebhookConfiguration. Without that object, every hold ends.
	Configuration string
	// Secret keeps the webhook's certificates. Its namespace is that of the webhook's Services.
	Secret cache.ObjectName
	// Peers is the Service of the gateways' admin ports.
	Peers          cache.ObjectName
	Webhook, Admin string
	Log            *slog.Logger
}

func (o Options) client() (*kubeapi.Client, error) {
	config := rest.CopyConfig(o.Cluster)
	config.QPS = -1 // a review cannot wait for its turn, and the controller paces itself
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	return kubeapi.New(config)
}

// Run serves until ctx ends.
func Run(ctx context.Context, opts Options) error {
	client, err := opts.client()
	if err != nil {
		return err
	}
	probes, err := listen("admin", opts.Admin, opts.Log)
	if err != nil {
		return err
	}
	defer probes.Close()
	reviews, err := listen("webhook", opts.Webhook, opts.Log)
	if err != nil {
		return err
	}
	defer reviews.Close()

	registry := admin.NewRegistry()
	c := newController(client, opts, registry)
	defer c.stopEvents()
	certificates := newCertificates(client, c.view, opts, c.metrics.expiry)
	var ready atomic.Bool
	var watches sync.WaitGroup
	defer watches.Wait()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		handler := admin.Handler(registry, func() error {
			if !ready.Load() {
				return errors.New("the cluster's objects and the webhook's certificate are not loaded yet")
			}
			return nil
		})
		return admin.Serve(ctx, probes, handler, admin.Limits{Connections: budget.Process().AdminConnections, HeadBytes: admin.HeadBytes}, opts.Log)
	})
	group.Go(func() error {
		if c.view.start(ctx, &watches) != nil {
			return nil
		}
		group.Go(func() error { every(ctx, func() { c.pass(ctx, withdrawAfter) }); return nil })
		serve := sync.OnceFunc(func() {
			group.Go(func() error {
				secure := tls.NewListener(reviews, &tls.Config{GetCertificate: certificates.get, MinVersion: tls.VersionTLS12})
				handler := &webhook{controller: c, path: certificates.path}
				return admin.Serve(ctx, secure, handler, admin.Limits{Connections: webhookConnections, HeadBytes: admin.HeadBytes}, opts.Log)
			})
			ready.Store(true)
			opts.Log.Info("ready")
		})
		registration, complaints := registration{client: client, view: c.view, name: opts.Configuration}, rate.Sometimes{Interval: time.Minute}
		every(ctx, func() {
			limited, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			err := certificates.load(limited)
			if err == nil {
				err = registration.sync(limited, certificates.current.Load())
			}
			if err == nil {
				serve()
			} else if !apierrors.IsConflict(err) && ctx.Err() == nil { // in a conflict the other replica was first
				complaints.Do(func() {
					opts.Log.Error("cannot keep the webhook's certificate and configuration; trying again", "err", err)
				})
			}
		})
		return nil
	})
	return group.Wait()
}

// Cleanup deletes the webhook's configuration, so that no replica begins another hold. It then
// ends every hold, and returns once no pod has anything of Limpet's on it.
func Cleanup(ctx context.Context, opts Options) error {
	client, err := opts.client()
	if err != nil {
		return err
	}
	err = client.ValidatingWebhookConfigurations().Delete(ctx, opts.Configuration, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting ValidatingWebhookConfiguration %s: %w", opts.Configuration, err)
	}
	c := newController(client, opts, admin.NewRegistry())
	defer c.stopEvents()
	var watches sync.WaitGroup
	defer watches.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := c.view.start(ctx, &watches); err != nil {
		return err
	}
	// A review or a pass that was under way in a replica may still write, so one clean pass is not enough.
	const cleanPasses = 4
	clean := 0
	every(ctx, func() {
		if clean++; c.pass(ctx, 0) > 0 || c.installed() {
			clean = 0
		}
		if clean == cleanPasses {
			stop()
		}
	})
	if clean < cleanPasses {
		return errors.New("interrupted while pods were still held or marked; run it again")
	}
	opts.Log.Info("no pod is held or marked")
	return nil
}

func listen(door, addr string, log *slog.Logger) (net.Listener, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w; give a free HOST:PORT", door, err)
	}
	log.Info("listening", "door", door, "addr", l.Addr().String())
	return l, nil
}

// every does the work each second, until ctx ends.
func every(ctx context.Context, work func()) {
	for tick := time.Tick(time.Second); ctx.Err() == nil; {
		work()
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}
