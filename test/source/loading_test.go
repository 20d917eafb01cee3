//go:build lab

package source

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/reconcile"
	"limpet.dev/limpet/internal/session/pools"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const loadingIngress = `
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: %[1]s
  annotations: {nginx.ingress.kubernetes.io/auth-url: "https://auth.test", limpet.dev/auth-url-ca: configmap/%[3]s}
spec:
  ingressClassName: loading
  tls: [{hosts: [%[1]s.test], secretName: %[2]s}]
  rules: [{host: %[1]s.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: loading, port: {number: 80}}}}]}}]
`

// testLoading looks at every snapshot that the doors are given.
func testLoading(t *testing.T, c *cluster.Cluster) {
	ca := certs.NewCA(t)
	manifests := `{apiVersion: v1, kind: Service, metadata: {name: loading}, spec: {ports: [{port: 80}]}}`
	for _, name := range []string{"first", "second", "stuck"} {
		manifests += ca.Issue(name).Secret(name, nil) + ca.ConfigMap(name)
	}
	manifests += fmt.Sprintf(loadingIngress, "shop", "first", "first")
	c.Apply(manifests)
	defer c.Delete(manifests)

	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			_, name, ofMaps := strings.Cut(r.URL.Path, "/configmaps")
			if ofMaps && name == "" && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
				t.Errorf("%s asks for the data of ConfigMaps that are not in use", r.URL)
			}
			if strings.HasSuffix(r.URL.Path, "/secrets/stuck") {
				<-r.Context().Done()
			}
			return next.RoundTrip(r)
		})
	})
	var mu sync.Mutex
	var served []string // for each snapshot, the certificate and the state of shop.test, and the number of hosts
	log, metrics := slog.New(slog.DiscardHandler), prometheus.NewRegistry()
	s, err := source.New(config, source.Options{})
	process.Check(t, err)
	engine := reconcile.New(s, reconcile.Options{
		Compile: compile.Options{IngressClasses: []string{"loading"}},
		Pools:   pools.New(pools.Options{Log: log, Metrics: metrics}), Log: log, Metrics: metrics,
		Apply: func(s *snapshot.Snapshot) []finding.Finding {
			certificate, state := "none", "open"
			if len(s.Site.Certificates) > 0 {
				certificate = s.Site.Certificates[0].Pair.Leaf.DNSNames[0]
			}
			if slices.ContainsFunc(s.Site.Hosts, func(h snapshot.Host) bool { return h.Rules[0].Status != 0 }) {
				state = "closed"
			}
			mu.Lock()
			defer mu.Unlock()
			served = slices.Compact(append(served, fmt.Sprint(certificate, " ", state, " ", len(s.Site.Hosts))))
			return nil
		},
	})
	background(t, func(ctx context.Context) {
		if err := engine.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	var wanted []string
	expect := func(next string) {
		t.Helper()
		wanted = append(wanted, next)
		var got []string
		process.Eventually(t, "a snapshot with "+next, func() bool {
			mu.Lock()
			defer mu.Unlock()
			got = slices.Clone(served)
			return len(got) >= len(wanted)
		})
		if !slices.Equal(got, wanted) {
			t.Fatalf("the doors got %q, want %q", got, wanted)
		}
	}
	expect("first open 1")
	c.Apply(fmt.Sprintf(loadingIngress, "shop", "second", "second"))
	expect("second open 1")

	// One that never arrives holds up other changes only for a while.
	other := fmt.Sprintf(loadingIngress, "shop2", "stuck", "second")
	c.Apply(other)
	defer c.Delete(other)
	expect("second open 2")
	c.Delete(ca.ConfigMap("second"))
	expect("second closed 2")
	c.Apply(ca.ConfigMap("second"))
	expect("second open 2")
}
