// Package secretgen makes an installation's random Secrets in the cluster. A value
// that was made while rendering the chart would differ at every rendering.
package secretgen

import (
	"context"
	"crypto/rand"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/util/retry"
)

// A Secret names one that should exist, with a random value at each key.
type Secret struct {
	Name string
	Keys []string
	// Labels mark the Secret as the installation's own.
	Labels labels.Set
}

// noPruning keeps Helm and Argo CD from deleting a Secret that has the installation's
// labels but is in no rendering.
var noPruning = map[string]string{
	"helm.sh/resource-policy":            "keep",
	"argocd.argoproj.io/sync-options":    "Prune=false",
	"argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}

// Ensure makes what is missing of the Secret, and never changes a value. It reports
// whether it wrote anything.
func Ensure(ctx context.Context, api *gentype.Client[*corev1.Secret], want Secret) (wrote bool, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		have, err := api.Get(ctx, want.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			empty := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: want.Name, Labels: want.Labels}}
			_, err = api.Create(ctx, want.fill(empty), metav1.CreateOptions{})
			wrote = err == nil
		case err == nil:
			next := want.fill(have)
			if wrote = !reflect.DeepEqual(next, have); wrote {
				_, err = api.Update(ctx, next, metav1.UpdateOptions{})
			}
		}
		return err
	})
	return wrote, err
}

func (want Secret) fill(have *corev1.Secret) *corev1.Secret {
	next := have.DeepCopy()
	if next.Data == nil {
		next.Data = map[string][]byte{}
	}
	for _, key := range want.Keys {
		if len(next.Data[key]) == 0 {
			next.Data[key] = []byte(rand.Text() + rand.Text())
		}
	}
	if len(want.Labels) == 0 || !want.Labels.AsSelector().Matches(labels.Set(next.Labels)) {
		return next // somebody else's
	}
	// A key that was rotated out must not come back with its old value.
	maps.DeleteFunc(next.Data, func(key string, _ []byte) bool { return !slices.Contains(want.Keys, key) })
	for key, value := range noPruning {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
	}
	return next
}
