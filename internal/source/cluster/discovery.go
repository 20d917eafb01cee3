package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

var errNotInstalled = errors.New("the custom resource is not installed")

// discovery finds the version at which a custom resource is served. It asks only
// about the groups that Limpet reads, where client-go's would fetch them all.
type discovery struct {
	api rest.Interface

	mu     sync.Mutex // held while asking, so that the kinds of a group share an answer
	groups map[string]servedGroup
}

type servedGroup struct {
	asked    time.Time
	versions map[string]string // by resource
}

// resolve returns k's resource at the server's best version, or errNotInstalled.
func (d *discovery) resolve(ctx context.Context, k kind) (schema.GroupVersionResource, error) {
	resource := k.resource
	if !k.custom() {
		return resource, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	group := d.groups[resource.Group]
	if time.Since(group.asked) > time.Second {
		versions, err := d.ask(ctx, resource.Group)
		if err != nil {
			return resource, err
		}
		if group = (servedGroup{time.Now(), versions}); d.groups == nil {
			d.groups = map[string]servedGroup{}
		}
		d.groups[resource.Group] = group
	}
	if resource.Version = group.versions[resource.Resource]; resource.Version == "" {
		return resource, errNotInstalled
	}
	return resource, nil
}

func (d *discovery) ask(ctx context.Context, name string) (map[string]string, error) {
	get := func(path string, into runtime.Object) error {
		if err := d.api.Get().AbsPath("/apis", path).Timeout(requestTimeout).Do(ctx).Into(into); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}
	var group metav1.APIGroup
	if err := get(name, &group); err != nil {
		return nil, err
	}
	versions := map[string]string{}
	for _, version := range group.Versions { // best first
		var list metav1.APIResourceList
		if err := get(version.GroupVersion, &list); err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			if versions[resource.Name] == "" {
				versions[resource.Name] = version.Version
			}
		}
	}
	return versions, nil
}
