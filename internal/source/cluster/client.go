package cluster

import (
	"context"
	"fmt"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	// requestTimeout bounds each request that is not a list or a watch.
	requestTimeout = 15 * time.Second
	pageSize       = 500
)

// A client is the ways to talk to one API server, over one pool of connections.
type client struct {
	host     string
	typed    *kubeapi.Client
	dynamic  dynamic.Interface
	metadata metadata.Interface
	versions *discovery
}

// newClient limits requests to qps a second, or not at all if that is negative.
func newClient(config *rest.Config, qps float32) (*client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = qps, 100
	config.WarningHandler = rest.NoWarnings{}
	if config.Dial == nil && config.Transport == nil {
		// A watch is silent while nothing changes, and so is a host that has died.
		config.Dial = (&net.Dialer{
			Timeout:         5 * time.Second,
			KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 8},
		}).DialContext
	}
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	c := &client{host: config.Host}
	shared, err := rest.HTTPClientFor(config)
	if err == nil {
		c.dynamic, err = dynamic.NewForConfigAndClient(config, shared)
	}
	if err == nil {
		c.metadata, err = metadata.NewForConfigAndClient(config, shared)
	}
	if err == nil {
		c.typed, err = kubeapi.NewSharing(config, shared)
	}
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", config.Host, err)
	}
	c.versions = &discovery{api: c.typed.Core}
	return c, nil
}

// A lister is the part of client-go's typed, dynamic and metadata clients that a watch needs.
type lister[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// listWatch asks for the present state. A reflector would ask first for any,
// however old, and later for its last version, which the server's cache of a
// quiet resource can take half a minute to reach. Each page is trimmed as it arrives.
func listWatch[List runtime.Object](api lister[List]) *cache.ListWatch {
	return &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				options.ResourceVersion = ""
			}
			return api.Watch(ctx, options)
		},
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion, options.Limit = "", pageSize
			list, err := api.List(ctx, options)
			if err != nil {
				return nil, err
			}
			return list, meta.EachListItem(list, func(item runtime.Object) error {
				trim(item.(objects.Object))
				return nil
			})
		},
	}
}

// lister returns the way to list and watch a scope at a version.
func (c *client) lister(s scope, resource schema.GroupVersionResource) *cache.ListWatch {
	var api rest.Interface
	switch {
	case s.custom():
		return listWatch(c.dynamic.Resource(resource).Namespace(s.namespace))
	case s.fetched:
		return listWatch(c.metadata.Resource(resource).Namespace(s.namespace))
	case resource.Group == "discovery.k8s.io":
		api = c.typed.Discovery
	case resource.Group == "networking.k8s.io":
		api = c.typed.Networking
	case resource.Group == "apps":
		api = c.typed.Apps
	default:
		api = c.typed.Core
	}
	return listWatch(builtIn{api, s})
}

// builtIn lists any of Kubernetes' own kinds, as its Go type.
type builtIn struct {
	api rest.Interface
	scope
}

func (b builtIn) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = b.labels, b.fields
	return b.api.Get().UseProtobufAsDefault().NamespaceIfScoped(b.namespace, b.namespace != "").
		Resource(b.resource.Resource).VersionedParams(&options, kubeapi.Parameters)
}

func (b builtIn) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if b.cached {
		options.ResourceVersion = "0"
	}
	return b.request(options).Do(ctx).Get()
}

func (b builtIn) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return b.request(options).Watch(ctx)
}
