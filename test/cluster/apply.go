package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"limpet.dev/limpet/test/process"
)

// Apply applies YAML documents, server-side. An object without a namespace goes to
// "default". A kind whose CRD was just applied is waited for.
func (c *Cluster) Apply(manifests string) {
	c.t.Helper()
	for _, object := range c.decode(manifests) {
		_, err := c.resource(object).Apply(context.Background(), object.GetName(), object,
			metav1.ApplyOptions{FieldManager: "lab", Force: true})
		c.check("applying "+object.GetKind()+" "+object.GetName(), err)
		if object.GetKind() == "CustomResourceDefinition" {
			c.waitUntilServed(object)
		}
	}
}

// ApplyFiles applies every file that a glob matches, such as a directory of CRDs.
func (c *Cluster) ApplyFiles(glob string) {
	c.t.Helper()
	paths, _ := filepath.Glob(glob)
	if len(paths) == 0 {
		c.t.Fatalf("no file matches %s", glob)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		c.check("reading manifests", err)
		c.Apply(string(data))
	}
}

// Delete deletes the objects that YAML documents name.
func (c *Cluster) Delete(manifests string) {
	c.t.Helper()
	for _, object := range c.decode(manifests) {
		err := c.resource(object).Delete(context.Background(), object.GetName(), metav1.DeleteOptions{})
		c.check("deleting "+object.GetKind()+" "+object.GetName(), err)
	}
}

// Kubectl runs the real kubectl as the administrator and returns its output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return process.Run(c.t, "kubectl", append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(c.plane.dir, "kubectl")}, args...)...)
}

func (c *Cluster) decode(manifests string) []*unstructured.Unstructured {
	c.t.Helper()
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		object := new(unstructured.Unstructured)
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		c.check("decoding manifests", err)
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
}

func (c *Cluster) resource(object *unstructured.Unstructured) dynamic.ResourceInterface {
	c.t.Helper()
	found, ok := c.discover(object.GetAPIVersion(), object.GetKind())
	if !ok {
		c.t.Fatalf("the cluster serves no %s in %s", object.GetKind(), object.GetAPIVersion())
	}
	resource := c.Dynamic.Resource(object.GroupVersionKind().GroupVersion().WithResource(found.Name))
	if found.Namespaced {
		return resource.Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	}
	return resource
}

func (c *Cluster) discover(apiVersion, kind string) (metav1.APIResource, bool) {
	if list, err := c.Client.Discovery().ServerResourcesForGroupVersion(apiVersion); err == nil {
		for _, r := range list.APIResources {
			if r.Kind == kind && !strings.Contains(r.Name, "/") {
				return r, true
			}
		}
	}
	return metav1.APIResource{}, false
}

func (c *Cluster) waitUntilServed(crd *unstructured.Unstructured) {
	c.t.Helper()
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	process.Eventually(c.t, kind+" to be served", func() bool {
		return slices.ContainsFunc(versions, func(version any) bool {
			name, _ := version.(map[string]any)["name"].(string)
			_, ok := c.discover(group+"/"+name, kind)
			return ok
		})
	})
}
