package cluster

import (
	"context"
	"errors"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/finding"
)

// targetQPS keeps thousands of new Ingresses from crowding out other clients.
const targetQPS = 50

// TargetOptions say which addresses Ingresses and Gateways get.
type TargetOptions struct {
	// PublishAddresses are IP addresses or host names.
	PublishAddresses []string
	// PublishService, as namespace/name, is a Service whose addresses are published.
	PublishService string
	Log            *slog.Logger
}

// A Target is a cluster as the status writer needs it: its clients, and what it reads there.
type Target struct {
	client    *client
	published *published
}

// NewTarget returns a target. It does not yet talk to the API server.
func NewTarget(config *rest.Config, options TargetOptions) (t *Target, err error) {
	t = &Target{}
	if t.published, err = newPublished(options); err != nil {
		return nil, err
	}
	t.client, err = newClient(config, targetQPS)
	return t, err
}

// Typed returns the client for Kubernetes' own kinds.
func (t *Target) Typed() *kubeapi.Client { return t.client.typed }

// Dynamic returns the client for custom resources.
func (t *Target) Dynamic() dynamic.Interface { return t.client.dynamic }

// Explain adds the rule that is missing to an error that says Forbidden.
func (*Target) Explain(err error, verb string, resource schema.GroupResource, namespace string) error {
	return explain(err, verb, resource, namespace)
}

// Locate returns nil for an object that does not exist, or cannot.
func (t *Target) Locate(ctx context.Context, ref finding.Ref) (*corev1.ObjectReference, error) {
	k, known := kindNamed(ref.Kind)
	if !known || !validRef(ref) {
		return nil, nil
	}
	var object *metav1.PartialObjectMetadata
	resource, err := t.client.versions.resolve(ctx, k)
	if err == nil {
		object, err = t.client.metadata.Resource(resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) || errors.Is(err, errNotInstalled) {
		return nil, nil
	} else if err != nil {
		return nil, explain(err, "get", resource.GroupResource(), ref.Namespace)
	}
	return &corev1.ObjectReference{APIVersion: resource.GroupVersion().String(), Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: object.UID}, nil
}
