// Package kubeapi is the client for those of Kubernetes' own kinds that Limpet uses.
//
// It is made of the same parts as client-go's clientset. That one is not used because any
// piece of it links every API group: a quarter of the program's size.
package kubeapi

import (
	"cmp"
	"net/http"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

var (
	// Scheme knows the kinds that a [Client] sends and receives.
	Scheme = runtime.NewScheme()
	// Parameters encodes a request's options.
	Parameters = runtime.NewParameterCodec(Scheme)
)

func init() {
	groups := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme, admissionv1.AddToScheme, policyv1.AddToScheme,
	)
	utilruntime.Must(groups.AddToScheme(Scheme))
}

// A Client has a REST client for each API group. They share their connections, and the limit of requests if one is set.
type Client struct {
	Core, Apps, Discovery, Networking, Admission rest.Interface
}

// New returns a client with connections of its own. It does not yet talk to the API server.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	connections, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return NewSharing(config, connections)
}

// NewSharing returns a client that uses the given connections.
func NewSharing(config *rest.Config, connections *http.Client) (c *Client, err error) {
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(Scheme, serializer.NewCodecFactory(Scheme)).WithoutConversion()
	if config.RateLimiter == nil && config.QPS > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(config.Burst, rest.DefaultBurst))
	}
	c = new(Client)
	for version, client := range map[schema.GroupVersion]*rest.Interface{
		corev1.SchemeGroupVersion: &c.Core, appsv1.SchemeGroupVersion: &c.Apps, discoveryv1.SchemeGroupVersion: &c.Discovery,
		networkingv1.SchemeGroupVersion: &c.Networking, admissionv1.SchemeGroupVersion: &c.Admission,
	} {
		if config.GroupVersion, config.APIPath = &version, "/apis"; version.Group == "" {
			config.APIPath = "/api"
		}
		if *client, err = rest.RESTClientForConfigAndClient(config, connections); err != nil {
			return nil, err
		}
	}
	return c, nil
}

type pointerTo[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

func typed[T any, P pointerTo[T]](api rest.Interface, resource, namespace string) *gentype.Client[P] {
	return gentype.NewClient(resource, api, Parameters, namespace, func() P { return new(T) }, gentype.PrefersProtobuf[P]())
}

func listed[T, List any, P pointerTo[T], L interface {
	*List
	runtime.Object
}](api rest.Interface, resource, namespace string) *gentype.ClientWithList[P, L] {
	return gentype.NewClientWithList(resource, api, Parameters, namespace, func() P { return new(T) }, func() L { return new(List) }, gentype.PrefersProtobuf[P]())
}

// Pods returns the client for one namespace's pods. The methods below do the same for their kinds.
func (c *Client) Pods(namespace string) *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return listed[corev1.Pod, corev1.PodList](c.Core, "pods", namespace)
}

func (c *Client) Services(namespace string) *gentype.ClientWithList[*corev1.Service, *corev1.ServiceList] {
	return listed[corev1.Service, corev1.ServiceList](c.Core, "services", namespace)
}

func (c *Client) Secrets(namespace string) *gentype.Client[*corev1.Secret] {
	return typed[corev1.Secret](c.Core, "secrets", namespace)
}

func (c *Client) ConfigMaps(namespace string) *gentype.Client[*corev1.ConfigMap] {
	return typed[corev1.ConfigMap](c.Core, "configmaps", namespace)
}

func (c *Client) Events(namespace string) *gentype.Client[*corev1.Event] {
	return typed[corev1.Event](c.Core, "events", namespace)
}

func (c *Client) Namespaces() *gentype.Client[*corev1.Namespace] {
	return typed[corev1.Namespace](c.Core, "namespaces", "")
}

func (c *Client) Nodes() *gentype.ClientWithList[*corev1.Node, *corev1.NodeList] {
	return listed[corev1.Node, corev1.NodeList](c.Core, "nodes", "")
}

func (c *Client) Deployments(namespace string) *gentype.Client[*appsv1.Deployment] {
	return typed[appsv1.Deployment](c.Apps, "deployments", namespace)
}

func (c *Client) ReplicaSets(namespace string) *gentype.Client[*appsv1.ReplicaSet] {
	return typed[appsv1.ReplicaSet](c.Apps, "replicasets", namespace)
}

func (c *Client) StatefulSets(namespace string) *gentype.Client[*appsv1.StatefulSet] {
	return typed[appsv1.StatefulSet](c.Apps, "statefulsets", namespace)
}

func (c *Client) DaemonSets(namespace string) *gentype.Client[*appsv1.DaemonSet] {
	return typed[appsv1.DaemonSet](c.Apps, "daemonsets", namespace)
}

func (c *Client) Ingresses(namespace string) *gentype.Client[*networkingv1.Ingress] {
	return typed[networkingv1.Ingress](c.Networking, "ingresses", namespace)
}

func (c *Client) ValidatingWebhookConfigurations() *gentype.Client[*admissionv1.ValidatingWebhookConfiguration] {
	return typed[admissionv1.ValidatingWebhookConfiguration](c.Admission, "validatingwebhookconfigurations", "")
}
