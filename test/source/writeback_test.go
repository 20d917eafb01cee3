//go:build lab

package source

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/writeback"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func ingress(name, class string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s},
  spec: {ingressClassName: %s, defaultBackend: {service: {name: web, port: {number: 80}}}}}`, name, class)
}

// A replica is a source and a status writer, joined as serve joins them.
type replica struct {
	*source.Target
	log    logBuffer
	writes atomic.Int32 // that succeeded
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func startReplica(t *testing.T, config *rest.Config, class string, options source.TargetOptions, findings ...finding.Finding) *replica {
	r := new(replica)
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && request.Method != http.MethodGet && response.StatusCode < 300 {
				r.writes.Add(1)
			}
			return response, err
		})
	})
	var err error
	options.Log = r.log.logger()
	r.Target, err = source.NewTarget(config, options)
	process.Check(t, err)
	writer := writeback.New(r.Target, writeback.Options{Log: options.Log})
	s, err := source.New(config, source.Options{Kinds: []string{"Ingress"}})
	process.Check(t, err)
	background(t, r.Run)
	background(t, writer.Run)
	background(t, func(ctx context.Context) {
		var set objects.Set
		err := objects.Follow(ctx, s, func(batch objects.Batch) {
			for _, change := range batch.Changes {
				set.Apply(change)
			}
			served := slices.DeleteFunc(objects.Ingress.All(&set), func(i *networkingv1.Ingress) bool { return *i.Spec.IngressClassName != class })
			writer.Report(writeback.Report{Ingresses: served, Findings: findings})
		})
		if err != nil {
			t.Error(err)
		}
	})
	return r
}

func awaitStatus(t *testing.T, c *cluster.Cluster, name, want string) {
	t.Helper()
	process.Eventually(t, fmt.Sprintf("Ingress %s to have the status %q", name, want), func() bool {
		object, err := c.Client.NetworkingV1().Ingresses("default").Get(t.Context(), name, metav1.GetOptions{})
		process.Check(t, err)
		var got []string
		for _, entry := range object.Status.LoadBalancer.Ingress {
			got = append(got, entry.IP+"|"+entry.Hostname)
		}
		return strings.Join(got, " ") == want
	})
}

func setStatus(t *testing.T, c *cluster.Cluster, name, entries string) {
	t.Helper()
	_, err := c.Client.NetworkingV1().Ingresses("default").Patch(t.Context(), name, types.MergePatchType,
		[]byte(`{"status":{"loadBalancer":{"ingress":[`+entries+`]}}}`), metav1.PatchOptions{}, "status")
	process.Check(t, err)
}

func testStatus(t *testing.T, c *cluster.Cluster) {
	config := c.Account("status", rule("get list watch", "networking.k8s.io", "ingresses"), rule("update", "networking.k8s.io", "ingresses/status"))
	options := source.TargetOptions{PublishAddresses: []string{"lb.example.com", "192.0.2.1"}}
	const ours = "192.0.2.1| |lb.example.com"
	a, b := startReplica(t, config, "status", options), startReplica(t, config, "status", options)
	c.Apply(ingress("foreign", "other"))
	c.Apply(ingress("leaves", "status"))
	awaitStatus(t, c, "leaves", ours)
	setStatus(t, c, "leaves", "")
	awaitStatus(t, c, "leaves", ours)
	c.Apply(ingress("leaves", "other"))
	awaitStatus(t, c, "leaves", "")
	awaitStatus(t, c, "foreign", "")
	process.Eventually(t, "three writes for three changes", func() bool { return a.writes.Load()+b.writes.Load() == 3 })

	// The next controller's address is not ours to clear.
	startReplica(t, config, "alone", options)
	c.Apply(ingress("taken", "alone"))
	awaitStatus(t, c, "taken", ours)
	setStatus(t, c, "taken", `{"ip":"192.0.2.99"}`)
	c.Apply(ingress("taken", "other"))
	for _, name := range []string{"later-1", "later-2"} { // two more passes
		c.Apply(ingress(name, "alone"))
		awaitStatus(t, c, name, ours)
	}
	awaitStatus(t, c, "taken", "192.0.2.99|")
}

func testRivals(t *testing.T, c *cluster.Cluster) {
	c.Apply(ingress("rolled", "rivals"))
	old := startReplica(t, c.Config, "rivals", source.TargetOptions{PublishAddresses: []string{"192.0.2.1"}})
	awaitStatus(t, c, "rolled", "192.0.2.1|")
	startReplica(t, c.Config, "rivals", source.TargetOptions{PublishAddresses: []string{"192.0.2.2"}})
	process.Eventually(t, "the old replica to notice", func() bool { return strings.Contains(old.log.String(), "another writer") })
	awaitStatus(t, c, "rolled", "192.0.2.2|")
	if n := old.writes.Load(); n != 1 {
		t.Errorf("the old replica wrote %d times", n)
	}
}

func testPublishService(t *testing.T, c *cluster.Cluster) {
	c.Apply(ingress("published", "publish"))
	c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {type: LoadBalancer, ports: [{port: 80}]}}`)
	r := startReplica(t, c.Config, "publish", source.TargetOptions{PublishService: "default/front"})
	for _, ip := range []string{"192.0.2.7", "192.0.2.8"} {
		_, err := c.Client.CoreV1().Services("default").Patch(t.Context(), "front", types.MergePatchType,
			fmt.Appendf(nil, `{"status":{"loadBalancer":{"ingress":[{"ip":%q}]}}}`, ip), metav1.PatchOptions{}, "status")
		process.Check(t, err)
		awaitStatus(t, c, "published", ip+"|")
		if got, ok := r.Addresses(); !ok || !slices.Equal(got, []string{ip}) {
			t.Errorf("Addresses() = %v, %v, want %s", got, ok, ip)
		}
	}

	reader := startReplica(t, c.Account("reader", rule("get list watch", "networking.k8s.io", "ingresses")), "publish",
		source.TargetOptions{PublishAddresses: []string{"192.0.2.9"}})
	process.Eventually(t, "the missing right to be named", func() bool {
		return strings.Contains(reader.log.String(), "no right to update ingresses/status.networking.k8s.io in namespace default")
	})
}

func testEvents(t *testing.T, c *cluster.Cluster) {
	c.Apply(ingress("faulty", "events"))
	config := c.Account("events", rule("get list watch", "networking.k8s.io", "ingresses"), rule("create patch", "", "events"))
	findings := []finding.Finding{
		{Code: "bad-value", Place: finding.Place{Object: objects.Ingress.Ref("default", "deleted")}},
		{Code: "bad-value", Place: finding.Place{Object: objects.Ingress.Ref("default", "faulty"), Field: "spec"}, Cause: "it is wrong", Fix: "mend it"},
	}
	a := startReplica(t, config, "events", source.TargetOptions{}, findings...)
	b := startReplica(t, config, "events", source.TargetOptions{}, findings...)
	process.Eventually(t, "both replicas to write", func() bool { return a.writes.Load() == 1 && b.writes.Load() == 1 })

	events, err := c.Client.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=BadValue"})
	process.Check(t, err)
	if len(events.Items) != 1 || events.Items[0].Type != corev1.EventTypeWarning {
		t.Errorf("got %v, want one warning", events.Items)
	}
	if described := c.Kubectl("describe", "ingress", "faulty"); !strings.Contains(described, "spec: it is wrong; fix: mend it") {
		t.Errorf("kubectl describe does not show the finding:\n%s", described)
	}
	awaitStatus(t, c, "faulty", "") // nothing to publish
}
