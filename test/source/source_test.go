//go:build lab

package source

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func service(namespace, name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s, annotations: {limpet.dev/affinity: cookie}},
  spec: {selector: {app: %[2]s}, ports: [{port: 80, targetPort: 8080}]}}`, namespace, name)
}

func slice(name, address, note string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [%s]}],
  metadata: {name: %s, labels: {kubernetes.io/service-name: by-hand}, annotations: {note: %q}}}`, address, name, note)
}

func secret(namespace, name, value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}, stringData: {key: %s}}`, namespace, name, value)
}

func holds(value string) func(*corev1.Secret) bool {
	return func(s *corev1.Secret) bool { return string(s.Data["key"]) == value }
}

func testTrimming(t *testing.T, c *cluster.Cluster) {
	c.Apply(service("default", "web"))
	c.AddPods("web", 0, 2)
	c.WaitForEndpoints("default", "web", 2)
	f := follow(t, c.Config, source.Options{})

	var first objects.Set
	for _, change := range f.history()[0].Changes {
		first.Apply(change)
	}
	web, _ := objects.Service.Get(&first, "default", "web")
	pod, _ := objects.Pod.Get(&first, "default", "web-0")
	_, hasNamespace := objects.Namespace.Get(&first, "", "default")
	if web == nil || pod == nil || !hasNamespace || len(first.Slices("default", "web")) == 0 {
		t.Fatalf("the first batch is not the whole picture: %v", f.history()[0].Changes)
	}
	if web.Annotations["limpet.dev/affinity"] != "cookie" || web.Spec.ClusterIP == "" || web.CreationTimestamp.IsZero() || web.ManagedFields != nil {
		t.Errorf("Service trimmed to %v", web)
	}
	if container := pod.Spec.Containers[0]; container.Image != "" || container.Ports[0].ContainerPort != 8080 || pod.Labels != nil ||
		len(pod.Status.PodIPs) != 2 || pod.Status.Conditions[0].Status != corev1.ConditionTrue {
		t.Errorf("Pod trimmed to %v", pod)
	}

	annotate := func(name, annotation string) {
		_, err := c.Client.CoreV1().Pods("default").Patch(t.Context(), name, types.MergePatchType,
			fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, annotation), metav1.PatchOptions{})
		process.Check(t, err)
	}
	annotate("web-0", "example.com/unrelated")
	annotate("web-1", "limpet.dev/drain")
	await(f, objects.Pod, "default", "web-1", func(p *corev1.Pod) bool { return p.Annotations["limpet.dev/drain"] == "true" })
	if n := len(f.changesOf(objects.Pod.Ref("default", "web-0"))); n != 1 {
		t.Errorf("a change to nothing that is kept was delivered: %d changes", n)
	}
}

func testVersion(t *testing.T, c *cluster.Cluster) {
	f := follow(t, c.Config, source.Options{Kinds: []string{"EndpointSlice"}})
	versionOf := func() uint64 {
		s, err := c.Client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "counted", metav1.GetOptions{})
		process.Check(t, err)
		version, err := strconv.ParseUint(s.ResourceVersion, 10, 64)
		process.Check(t, err)
		return version
	}
	var written []uint64
	for i := range 20 {
		c.Apply(slice("counted", fmt.Sprintf("10.9.0.%d", i+1), ""))
		written = append(written, versionOf())
	}
	// A replica that lists now has this version, so one that watches must reach it too.
	c.Apply(slice("counted", "10.9.0.20", "trimmed away"))
	last := versionOf()
	f.until("the version of a change that trims to nothing", func() bool { return f.batches[len(f.batches)-1].Version >= last })

	address := ""
	for _, batch := range f.history() {
		for _, change := range batch.Changes {
			if change.Ref.Name == "counted" {
				address = change.Object.(*discoveryv1.EndpointSlice).Endpoints[0].Addresses[0]
			}
		}
		if n, _ := slices.BinarySearch(written, batch.Version+1); n > 0 && address != fmt.Sprintf("10.9.0.%d", n) {
			t.Errorf("at version %d the address is %s, but %d writes are that old", batch.Version, address, n)
		}
	}
}

func testSecrets(t *testing.T, c *cluster.Cluster) {
	ref := func(name string) finding.Ref { return objects.Secret.Ref("default", name) }
	c.Apply(secret("default", "used", "one"))
	c.Apply(secret("default", "unused", "private"))
	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			_, name, ofSecrets := strings.Cut(r.URL.Path, "/secrets")
			if ofSecrets && name != "/used" && name != "/later" && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
				t.Errorf("%s asks for the data of Secrets that are not in use", r.URL)
			}
			return next.RoundTrip(r)
		})
	})
	f := follow(t, config, source.Options{}, ref("used"), ref("later"), ref("not/a name"))
	f.until("a complete batch after the request", func() bool { return len(f.batches) > 1 && f.batches[len(f.batches)-1].Complete })
	loaded := false
	for i, batch := range f.history() {
		loaded = loaded || slices.ContainsFunc(batch.Changes, func(c objects.Change) bool { return c.Ref == ref("used") })
		if i == 0 && loaded || i > 0 && batch.Complete && !loaded {
			t.Errorf("batch %d: complete is %v, loaded is %v", i, batch.Complete, loaded)
		}
	}

	c.Apply(secret("default", "unused", "changed"))
	c.Apply(secret("default", "used", "two"))
	await(f, objects.Secret, "default", "used", holds("two"))
	c.Apply(secret("default", "later", "three"))
	await(f, objects.Secret, "default", "later", holds("three"))

	f.source.Want([]finding.Ref{ref("later")})
	c.Delete(secret("default", "later", "three"))
	awaitGone(f, objects.Secret, "default", "later")
	awaitGone(f, objects.Secret, "default", "used")
	if changes := f.changesOf(ref("unused")); changes != nil {
		t.Errorf("a Secret that nobody asked for was delivered: %v", changes)
	}
}

func testOneNamespace(t *testing.T, c *cluster.Cluster) {
	c.AddNamespace("team")
	c.Apply(service("team", "ours") + `
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: team, name: limpet}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: team, name: limpet}
rules:
  - {apiGroups: ["", discovery.k8s.io, networking.k8s.io], resources: [services, pods, endpointslices, ingresses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [granted], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: team, name: limpet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limpet}
subjects: [{kind: ServiceAccount, namespace: team, name: limpet}]
---
` + secret("team", "granted", "seen") + "\n---\n" + secret("team", "denied", "unseen"))

	f := follow(t, c.As("team", "limpet"), source.Options{Namespace: "team"},
		objects.Secret.Ref("team", "granted"), objects.Secret.Ref("team", "denied"), objects.Secret.Ref("default", "used"))
	await(f, objects.Service, "team", "ours", nil)
	await(f, objects.Secret, "team", "granted", holds("seen"))
	f.until("a complete batch with one finding", func() bool {
		last := f.batches[len(f.batches)-1]
		return last.Complete && len(last.Findings) == 1 && last.Findings[0].Cause == "no right to get secrets in namespace team"
	})
	for _, batch := range f.history() {
		for _, change := range batch.Changes {
			if change.Ref.Namespace != "team" {
				t.Errorf("%s is outside the namespace", change.Ref)
			}
		}
	}
}

func testNoList(t *testing.T, c *cluster.Cluster) {
	expectRefusal(t, c, "no-list", "get", "no right to list services across the cluster")
}

func testNoWatch(t *testing.T, c *cluster.Cluster) {
	expectRefusal(t, c, "no-watch", "list", "no right to watch services across the cluster")
}

func expectRefusal(t *testing.T, c *cluster.Cluster, account, verbs, want string) {
	s, err := source.New(c.Account(account, rule(verbs, "", "services")), source.Options{Kinds: []string{"Service"}})
	process.Check(t, err)
	err = objects.Follow(t.Context(), s, func(objects.Batch) { t.Fatal("a batch was delivered") })
	if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "resources: [services]") {
		t.Errorf("got %v, want %q and the rule to add", err, want)
	}
}

func backendConfigs(served string) string {
	var versions []string
	for _, v := range []string{"v1beta1", "v1"} {
		versions = append(versions, fmt.Sprintf(`{name: %s, served: %t, storage: %t,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`, v, v == served, v == "v1beta1"))
	}
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: backendconfigs.cloud.google.com},
  spec: {group: cloud.google.com, scope: Namespaced, names: {kind: BackendConfig, plural: backendconfigs}, versions: [` + strings.Join(versions, ",") + `]}}`
}

func testCustomResources(t *testing.T, c *cluster.Cluster) {
	options := source.Options{Kinds: []string{"BackendConfig"}}
	f := follow(t, c.Config, options)
	c.Apply(backendConfigs("v1beta1"))
	c.Apply(`{apiVersion: cloud.google.com/v1beta1, kind: BackendConfig, metadata: {name: sticky}, spec: {timeoutSec: 40}}`)
	await(f, objects.BackendConfig, "default", "sticky", nil)
	denied := follow(t, c.Account("no-gke", rule("list", "", "services")), options)

	c.Apply(backendConfigs("v1"))
	await(f, objects.BackendConfig, "default", "sticky", func(o *unstructured.Unstructured) bool {
		return o.GetAPIVersion() == "cloud.google.com/v1"
	})
	denied.until("a warning about the right", func() bool {
		findings := denied.batches[len(denied.batches)-1].Findings
		return len(findings) == 1 && findings[0].Severity == finding.Warning && findings[0].Code == source.CodeMissingRight
	})
	c.Delete(backendConfigs("v1"))
	awaitGone(f, objects.BackendConfig, "default", "sticky")
}

func testOutage(t *testing.T, c *cluster.Cluster) {
	c.Apply(slice("outage", "10.9.1.1", ""))
	c.Apply(secret("default", "outage", "before"))
	f := follow(t, c.Config, source.Options{}, objects.Secret.Ref("default", "outage"))
	await(f, objects.Secret, "default", "outage", holds("before"))
	before := len(f.history())

	c.StopAPIServer()
	process.Eventually(t, "the outage to be logged", func() bool { return strings.Contains(f.log.String(), "cannot follow the API server") })
	c.StartAPIServer()
	back := time.Now()
	c.Apply(slice("outage", "10.9.1.2", ""))
	await(f, objects.EndpointSlice, "default", "outage", func(s *discoveryv1.EndpointSlice) bool {
		return s.Endpoints[0].Addresses[0] == "10.9.1.2"
	})
	t.Logf("caught up %v after the API server was ready", time.Since(back))
	c.Apply(secret("default", "outage", "after"))
	await(f, objects.Secret, "default", "outage", holds("after"))
	process.Eventually(t, "its end to be logged", func() bool { return strings.Contains(f.log.String(), "following the API server again") })

	for _, batch := range f.history()[before:] {
		for _, change := range batch.Changes {
			if change.Ref.Name != "outage" && change.Ref.Name != "kubernetes" && !strings.HasPrefix(change.Ref.Name, "web-") || change.Object == nil {
				t.Errorf("the outage changed %s to %v", change.Ref, change.Object)
			}
		}
	}
}
