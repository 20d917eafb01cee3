package hold

import (
	"bytes"
	"crypto/x509"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/process"
)

const host = "*.limpet.svc"

func trusts(bundle []byte, c *credentials) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	_, err := c.serving.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "limpet-hold-1.limpet.svc"})
	return err == nil
}

func TestARenewalFailsNoHandshake(t *testing.T) {
	now := time.Now()
	first, err := renew(map[string][]byte{newestKey: []byte("damaged")}, host, now)
	process.Check(t, err)
	if same, err := renew(first, host, now.Add(200*24*time.Hour)); err != nil || !maps.EqualFunc(first, same, bytes.Equal) {
		t.Errorf("a young certificate was replaced: %v", err)
	}
	second, err := renew(first, host, now.Add(250*24*time.Hour))
	process.Check(t, err)

	before, during, after := credentialsOf(first, now), credentialsOf(second, now), credentialsOf(second, now.Add(2*time.Hour))
	if !trusts(before.bundle, before) || !trusts(before.bundle, during) {
		t.Error("an API server that has not heard of the renewal would refuse the certificate")
	}
	if !trusts(during.bundle, before) || !trusts(during.bundle, after) {
		t.Error("the new bundle lacks a certificate")
	}
	if trusts(before.bundle, after) {
		t.Error("the old certificate is still served")
	}
	if before.path != after.path || len(before.path) < 20 || bytes.Contains(after.bundle, []byte("PRIVATE")) {
		t.Errorf("the path was %q and is %q, and the bundle:\n%s", before.path, after.path, after.bundle)
	}
}

func TestOnlyNamespacesThatAskAreSelected(t *testing.T) {
	providers := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"managed"}}
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{Webhooks: []admissionregistrationv1.ValidatingWebhook{{
		ClientConfig:      admissionregistrationv1.WebhookClientConfig{Service: new(admissionregistrationv1.ServiceReference)},
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{providers}},
	}}}
	r, now := new(registration), time.Now()
	for _, step := range []struct {
		after          time.Duration
		asking, called []string
	}{
		{0, nil, nil},
		{time.Second, []string{"b", "a"}, []string{"a", "b"}},
		{time.Second, []string{"b"}, []string{"a", "b"}},
		{forgetAfter, []string{"b"}, []string{"b"}},
		{time.Second, nil, []string{"b"}},
		{forgetAfter, nil, nil},
	} {
		asking := map[string]bool{}
		for _, namespace := range step.asking {
			asking[namespace] = true
		}
		now = now.Add(step.after)
		configuration = r.fill(configuration, &credentials{path: "/secret"}, asking, now)
		own := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: slices.Clone(step.called)}
		if step.called == nil {
			own.Operator = metav1.LabelSelectorOpDoesNotExist
		}
		if diff := cmp.Diff([]metav1.LabelSelectorRequirement{providers, own}, configuration.Webhooks[0].NamespaceSelector.MatchExpressions); diff != "" {
			t.Errorf("%+v:\n%s", step, diff)
		}
	}
}
