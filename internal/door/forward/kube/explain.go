package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/model/finding"
)

const loggedOut = "the API server does not accept the credentials; log in again"

func denied(err error) string {
	return fmt.Sprintf("%v; forwarding needs get on the target, list on pods and create on pods/portforward", err)
}

// describeError says what is wrong between the user and the API server.
func (c *Cluster) describeError(err error) string {
	var transport *url.Error
	switch {
	case apierrors.IsForbidden(err):
		return denied(err)
	case apierrors.IsUnauthorized(err):
		return loggedOut
	case errors.As(err, &transport):
		return fmt.Sprintf("cannot reach the API server at %s: %v", c.client().Core.Get().URL().Host, transport.Err)
	}
	return err.Error()
}

// explain says why a target cannot be read and, as far as the user may see, what there is instead.
func (c *Cluster) explain(ctx context.Context, r Request, err error) error {
	if !apierrors.IsNotFound(err) {
		return errors.New(c.describeError(err))
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	namespace := c.opts.Namespace
	cause := fmt.Sprintf("there is no %v in namespace %s", r, namespace)

	namespaces, _ := c.list(ctx, kind{name: "namespace"}, "", "")
	noNamespace := len(namespaces) > 0 && len(namespaces) < maxListed && !slices.Contains(namesOf(namespaces), namespace)
	if noNamespace {
		cause = "there is no namespace " + namespace
	}
	if namesakes, _ := c.list(ctx, r.kind, "", r.name); len(namesakes) > 0 {
		var flags []string
		for _, o := range namesakes {
			flags = append(flags, "-n "+o.Namespace)
		}
		return fmt.Errorf("%s; there is a %v with %s", cause, r, display.List(flags))
	}
	if noNamespace {
		return fmt.Errorf("%s; there are %s", cause, nearestFirst(namespace, namesOf(namespaces)))
	}
	for _, other := range kinds[:4] {
		if namesakes, _ := c.list(ctx, other, namespace, r.name); len(namesakes) > 0 {
			return fmt.Errorf("%s; there is %s/%s", cause, other.name, r.name)
		}
	}
	switch others, ok := c.list(ctx, r.kind, namespace, ""); {
	case !ok:
		return fmt.Errorf("%s, where this user may not list %s", cause, r.kind.resource())
	case len(others) == 0:
		return fmt.Errorf("%s, which has no %s", cause, r.kind.resource())
	default:
		return fmt.Errorf("%s, which has %s", cause, nearestFirst(r.name, namesOf(others)))
	}
}

const maxListed = 500

// list is for hints, so any error is just no answer. An empty namespace or name matches all.
func (c *Cluster) list(ctx context.Context, k kind, namespace, name string) (items []metav1.PartialObjectMetadata, ok bool) {
	request := c.client().Core.Get().AbsPath(k.apiPath()).NamespaceIfScoped(namespace, namespace != "").Resource(k.resource()).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json").
		Param("limit", fmt.Sprint(maxListed))
	if name != "" {
		request.Param("fieldSelector", "metadata.name="+name)
	}
	data, err := request.DoRaw(ctx)
	var list metav1.PartialObjectMetadataList
	if err != nil || json.Unmarshal(data, &list) != nil {
		return nil, false
	}
	return list.Items, true
}

func namesOf(items []metav1.PartialObjectMetadata) []string {
	var names []string
	for _, item := range items {
		names = append(names, item.Name)
	}
	return names
}

func nearestFirst(wrong string, names []string) string {
	nearest, _ := finding.Nearest(wrong, names)
	return display.List(append([]string{nearest}, slices.DeleteFunc(names, func(name string) bool { return name == nearest })...))
}
