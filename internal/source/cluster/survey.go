package cluster

// What only doctor reads.

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A Custom is a namespaced custom resource that Limpet does not serve.
type Custom struct{ Group, Kind, Resource string }

// LoadCustom is [Load] for those of these kinds that are installed.
func LoadCustom(ctx context.Context, config *rest.Config, namespace string, customs []Custom) (objects.Batch, error) {
	c, err := newClient(config, -1)
	if err != nil {
		return objects.Batch{}, err
	}
	var scopes []scope
	for _, k := range customs {
		scopes = append(scopes, scope{kind: kind{name: k.Kind, resource: schema.GroupVersionResource{Group: k.Group, Resource: k.Resource}}, namespace: namespace})
	}
	return c.load(ctx, scopes)
}

// FindConfigMaps names those of all namespaces that a label selector matches.
func FindConfigMaps(ctx context.Context, config *rest.Config, selector string) (refs []finding.Ref, err error) {
	c, err := newClient(config, -1)
	if err != nil {
		return nil, err
	}
	k, _ := kindNamed(string(objects.ConfigMap))
	list, err := c.metadata.Resource(k.resource).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, explain(err, "list", k.resource.GroupResource(), "")
	}
	for _, m := range list.Items {
		refs = append(refs, objects.ConfigMap.Ref(m.Namespace, m.Name))
	}
	return refs, nil
}
