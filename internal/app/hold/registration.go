package hold

import (
	"context"
	"maps"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/kubeapi"
)

// forgetAfter is how long a namespace stays selected once no Service in it asks. The other
// replica may have added it for a Service of which this one has yet to hear.
const forgetAfter = time.Minute

// A registration keeps the parts of the ValidatingWebhookConfiguration that the chart cannot
// know: how to trust and call the replicas, and the namespaces about which to call them.
// So the webhook costs nothing in a namespace where no Service asks for a hold.
type registration struct {
	client *kubeapi.Client
	view   *view
	name   string
	// unasked has since when no Service has asked in a namespace that is selected.
	unasked map[string]time.Time
}

func (r *registration) sync(ctx context.Context, c *credentials) error {
	have, ok := r.view.configuration.get("", r.name)
	if !ok {
		return nil
	}
	want := r.fill(have, c, r.view.asking(), time.Now())
	if equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	_, err := r.client.ValidatingWebhookConfigurations().Update(ctx, want, metav1.UpdateOptions{FieldManager: fieldManager})
	return err
}

func (r *registration) fill(have *admissionregistrationv1.ValidatingWebhookConfiguration, c *credentials, asking map[string]bool, now time.Time) *admissionregistrationv1.ValidatingWebhookConfiguration {
	want, unasked := have.DeepCopy(), map[string]time.Time{}
	for i := range want.Webhooks {
		hook, selected := &want.Webhooks[i], maps.Clone(asking)
		if hook.ClientConfig.Service == nil {
			continue
		}
		hook.ClientConfig.CABundle, hook.ClientConfig.Service.Path = c.bundle, &c.path
		names := ownRequirement(hook)
		for _, namespace := range names.Values {
			if asking[namespace] {
				continue
			}
			since, known := r.unasked[namespace]
			if !known {
				since = now
			}
			if unasked[namespace] = since; now.Sub(since) < forgetAfter {
				selected[namespace] = true
			}
		}
		if names.Operator, names.Values = metav1.LabelSelectorOpIn, slices.Sorted(maps.Keys(selected)); len(selected) == 0 {
			names.Operator = metav1.LabelSelectorOpDoesNotExist // every namespace has the label
		}
	}
	r.unasked = unasked
	return want
}

// ownRequirement finds or adds Limpet's part of the selector. Some providers add parts of their own to every webhook.
func ownRequirement(hook *admissionregistrationv1.ValidatingWebhook) *metav1.LabelSelectorRequirement {
	if hook.NamespaceSelector == nil {
		hook.NamespaceSelector = new(metav1.LabelSelector)
	}
	all := &hook.NamespaceSelector.MatchExpressions
	i := slices.IndexFunc(*all, func(r metav1.LabelSelectorRequirement) bool {
		return r.Key == corev1.LabelMetadataName && (r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpDoesNotExist)
	})
	if i < 0 {
		i, *all = len(*all), append(*all, metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName})
	}
	return &(*all)[i]
}
