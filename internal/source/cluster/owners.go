package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

const (
	// ownersKey is the ConfigMap's key that has the record.
	ownersKey = "owners"
	ownersQPS = 5
	// fieldManager is who the API server says wrote it.
	fieldManager = "limpet"
)

var ownersKind = kind{name: "ConfigMap", resource: corev1.SchemeGroupVersion.WithResource("configmaps")}

// Owners is an [ownership.Store] in one ConfigMap, which it creates if it has to.
type Owners struct {
	client *client
	ref    finding.Ref
}

// NewOwners returns the store in that ConfigMap. It does not yet talk to the API server.
func NewOwners(config *rest.Config, namespace, name string) (*Owners, error) {
	ref := finding.Ref{Kind: ownersKind.name, Namespace: namespace, Name: name}
	if !validRef(ref) {
		return nil, fmt.Errorf("%s is not a valid name", ref)
	}
	client, err := newClient(config, ownersQPS)
	return &Owners{client, ref}, err
}

// Load reads the record once.
func (o *Owners) Load(ctx context.Context) (ownership.Stored, error) {
	object, err := o.client.typed.ConfigMaps(o.ref.Namespace).Get(ctx, o.ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ownership.Stored{}, nil
	} else if err != nil {
		return ownership.Stored{}, o.explain("get", err)
	}
	return storedIn(object), nil
}

// Follow implements [ownership.Store].
func (o *Owners) Follow(ctx context.Context, seen func(ownership.Stored, error)) {
	o.client.followOne(ctx, ownersKind, o.ref, func(object objects.Object, err error) {
		// An outage is left to the source, which waits and says so.
		if object != nil {
			seen(storedIn(object.(*corev1.ConfigMap)), nil)
		} else if err == nil || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			seen(ownership.Stored{}, err)
		}
	})
}

// Save implements [ownership.Store].
func (o *Owners) Save(ctx context.Context, old ownership.Stored, text string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api, verb := o.client.typed.ConfigMaps(o.ref.Namespace), "create"
	data := map[string]string{ownersKey: text}
	if old.Version == "" {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: o.ref.Name}, Data: data}
		_, err = api.Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
	} else { // a patch leaves Helm's labels alone, and the version makes it conditional
		var patch []byte
		if patch, err = json.Marshal(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: old.Version}, Data: data}); err != nil {
			return err
		}
		verb = "patch"
		_, err = api.Patch(ctx, o.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return ownership.ErrChanged
	}
	return o.explain(verb, err)
}

func (o *Owners) explain(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", o.ref, explain(err, verb, ownersKind.resource.GroupResource(), o.ref.Namespace))
}

func storedIn(object *corev1.ConfigMap) ownership.Stored {
	return ownership.Stored{Text: object.Data[ownersKey], Version: object.ResourceVersion}
}
