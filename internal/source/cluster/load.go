package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// Load lists a cluster once, without its Secrets and ConfigMaps. It needs no right to watch.
func Load(ctx context.Context, config *rest.Config, options Options) (objects.Batch, error) {
	s, err := New(config, options)
	if err != nil {
		return objects.Batch{}, err
	}
	return s.client.load(ctx, s.scopes)
}

func (c *client) load(ctx context.Context, scopes []scope) (objects.Batch, error) {
	ctx = logr.NewContext(ctx, logr.Discard())
	var batch objects.Batch
	for _, scope := range scopes {
		if scope.fields != "" { // which pods take new sessions just now is no part of a check
			continue
		}
		resource, err := c.versions.resolve(ctx, scope.kind)
		if err == nil {
			pages := pager.New(c.lister(scope, resource).ListWithContext)
			err = pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
				o := item.(objects.Object)
				o.SetResourceVersion("")
				batch.Changes = append(batch.Changes, objects.Change{Ref: scope.refOf(o), Object: o})
				return nil
			})
		}
		if apierrors.IsForbidden(err) {
			right := &rightError{"list", resource.GroupResource(), scope.namespace, err}
			if err = right; !scope.required() {
				if !scope.unasked {
					batch.Findings = append(batch.Findings, right.finding(finding.Warning))
				}
				continue
			}
		}
		if err != nil && !errors.Is(err, errNotInstalled) {
			return objects.Batch{}, fmt.Errorf("read from %s: %w", c.host, err)
		}
	}
	return batch, nil
}

// LoadSecrets fetches the Secrets and ConfigMaps that exist among refs. Those that
// the account may not read are returned as hidden.
func LoadSecrets(ctx context.Context, config *rest.Config, refs []finding.Ref) (changes []objects.Change, hidden []finding.Ref, err error) {
	c, err := newClient(config, -1)
	if err != nil {
		return nil, nil, err
	}
	for _, ref := range refs {
		switch secret, err := c.get(ctx, "", ref); {
		case apierrors.IsForbidden(err):
			hidden = append(hidden, ref)
		case err != nil:
			return nil, nil, fmt.Errorf("read %s from %s: %w", ref, c.host, err)
		case secret != nil:
			changes = append(changes, objects.Change{Ref: ref, Object: secret})
		}
	}
	return changes, hidden, nil
}
