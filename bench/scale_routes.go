//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A routeEdit makes the nth change of its kind, and returns the host and the status by which it shows.
type routeEdit func(e *estate, n int64) (host string, status int, err error)

// editIngress gives an Ingress a new host, which has to be claimed too.
func editIngress(e *estate, n int64) (string, int, error) {
	host := fmt.Sprintf("edit-%d.example.com", n)
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/rules/0/host", "value": %q}]`, host)
	_, err := e.cluster.Client.NetworkingV1().Ingresses(e.namespace).Patch(context.Background(), "service-1", types.JSONPatchType, patch, metav1.PatchOptions{})
	return host, http.StatusOK, err
}

func editHTTPRoute(e *estate, n int64) (string, int, error) {
	host := fmt.Sprintf("edit-%d.example.org", n)
	_, err := e.httpRoutes().Patch(context.Background(), "service-1", types.MergePatchType, fmt.Appendf(nil, `{"spec": {"hostnames": [%q]}}`, host), metav1.PatchOptions{})
	return host, http.StatusOK, err
}

// editService has a Service refuse requests without a key, and take them again, in turn.
func editService(e *estate, n int64) (string, int, error) {
	value, status := "balance", http.StatusOK
	if n%2 == 1 {
		value, status = "reject", http.StatusBadRequest
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"limpet.dev/on-missing-key": %q}}}`, value)
	_, err := e.cluster.Client.CoreV1().Services(e.namespace).Patch(context.Background(), "service-2", types.MergePatchType, patch, metav1.PatchOptions{})
	return "service-2.example.com", status, err
}

// editToTraffic times ten edits for each second of the trial, with a pause after each.
func editToTraffic(edit routeEdit) func(*rig.B, *estate, *httpFront) rig.Trial {
	return func(b *rig.B, e *estate, f *httpFront) rig.Trial {
		return func(d time.Duration) rig.Sample {
			took := make([]time.Duration, 2*int(5*d.Seconds())) // even, so that editService ends as it began
			for i := range took {
				started := time.Now()
				host, status, err := edit(e, e.edits.Add(1))
				b.Check(err)
				awaitStatus(b, f, host, "/first", status)
				took[i] = time.Since(started)
				time.Sleep(75 * time.Millisecond)
			}
			return rig.Sample{Value: rig.Percentile(took, 0.5).Seconds() * 1000, P99: rig.Percentile(took, 0.99)}
		}
	}
}

func (e *estate) httpRoutes() dynamic.ResourceInterface {
	return e.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "httproutes"}).Namespace(e.namespace)
}

func installGatewayAPI(b *rig.B, c *cluster.Cluster) {
	module := strings.TrimSpace(process.Run(b, "go", "list", "-C", process.Root(b), "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"))
	for _, kind := range []string{"gatewayclasses", "gateways", "httproutes"} {
		c.ApplyFiles(filepath.Join(module, "config", "crd", "standard", "*_"+kind+".yaml"))
	}
	c.Apply("{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: limpet}, spec: {controllerName: limpet.dev/gateway}}")
}

// addHTTPRoutes gives each small Service one, on one Gateway. Each gets the status that Limpet has given
// the first, since Limpet paces its writes, and would still be at them during the trials.
func (e *estate) addHTTPRoutes(b *rig.B) {
	e.cluster.Apply(fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {namespace: %s, name: edge},
  spec: {gatewayClassName: limpet, listeners: [{name: http, port: 80, protocol: HTTP}]}}`, e.namespace))
	ctx := context.Background()
	create := func(i int) (*unstructured.Unstructured, error) {
		route := new(unstructured.Unstructured)
		if err := route.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "service-%d"},
  "spec": {"parentRefs": [{"name": "edge"}], "hostnames": ["service-%[1]d.example.org"], "rules": [{"backendRefs": [{"name": "service-%[1]d", "port": 80}]}]}}`, i)); err != nil {
			return nil, err
		}
		return e.httpRoutes().Create(ctx, route, metav1.CreateOptions{})
	}
	first, err := create(0)
	b.Check(err)
	b.Scope(func(b *rig.B) {
		e.serve(b)
		for started := time.Now(); first.Object["status"] == nil; time.Sleep(50 * time.Millisecond) {
			if time.Since(started) > process.Patience {
				b.Fatalf("the first HTTPRoute has no status")
			}
			first, err = e.httpRoutes().Get(ctx, first.GetName(), metav1.GetOptions{})
			b.Check(err)
		}
	})
	var writes errgroup.Group
	writes.SetLimit(16)
	for i := 1; i < e.services; i++ {
		writes.Go(func() error {
			route, err := create(i)
			if err == nil {
				route.Object["status"] = first.Object["status"]
				_, err = e.httpRoutes().UpdateStatus(ctx, route, metav1.UpdateOptions{})
			}
			return err
		})
	}
	b.Check(writes.Wait())
}
