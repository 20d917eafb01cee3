package reconcile

import (
	"fmt"
	"net/netip"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestOnlyWhatIsUsedIsCompiled(t *testing.T) {
	ingress := func(name, class, host, address string) string {
		return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s},
  spec: {ingressClassName: %s, tls: [{secretName: %[1]s}], rules: [{host: %[3]s}]}, status: {loadBalancer: {ingress: [{ip: %[4]s}]}}}`, name, class, host, address)
	}
	gateway := func(port int, status string) string {
		return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
  spec: {gatewayClassName: limpet, listeners: [{name: http, protocol: HTTP, port: %d}]}, status: {%s}}`, port, status)
	}
	service := func(port int, address string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: %d}]}, status: {loadBalancer: {ingress: [{ip: %s}]}}}`, port, address)
	}
	snapshots, reported := 0, ""
	e := newEngine(func(*snapshot.Snapshot) { snapshots++ })
	e.fake().wanted = map[finding.Ref]bool{objects.Secret.Ref("default", "ours"): true, objects.Secret.Ref("default", "theirs"): true}
	e.compileWith(compile.Options{Gateway: gatewayapi.Options{Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/32")}}})
	e.opts.Report = func(r *compile.Result, _ []finding.Finding) {
		reported = r.Ingresses[0].Status.LoadBalancer.Ingress[0].IP
	}
	e.consume(batchOf(parse(t, `{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: limpet}, spec: {controllerName: limpet.dev/gateway}}
---
`+gateway(80, "")+"\n---\n"+service(80, "192.0.2.1")+"\n---\n"+
		ingress("ours", "limpet", "a.test", "192.0.2.1")+"\n---\n"+ingress("theirs", "other", "b.test", "192.0.2.1"))...))

	for _, step := range []struct {
		what, manifest string
		compiles       bool
	}{
		{"an Ingress's status", ingress("ours", "limpet", "a.test", "192.0.2.2"), false},
		{"an Ingress of another class", ingress("theirs", "other", "c.test", "192.0.2.1"), false},
		{"a Service's status", service(80, "192.0.2.2"), false},
		{"a Gateway's conditions", gateway(80, "conditions: []"), false},
		{"the address that a Gateway was assigned", gateway(80, "addresses: [{value: 192.0.2.7}]"), false},
		{"a Secret that nothing names", `{apiVersion: v1, kind: Secret, metadata: {name: other}}`, false},
		{"a Namespace that no selector looks at", `{apiVersion: v1, kind: Namespace, metadata: {name: other}}`, false},
		{"a BackendConfig that nothing names", `{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: other}}`, false},
		{"an address that a Gateway gives up", gateway(80, ""), true},
		{"an address that it was not assigned", gateway(80, "addresses: [{value: 192.0.2.8}]"), true},
		{"a Gateway's listener", gateway(81, "addresses: [{value: 192.0.2.8}]"), true},
		{"a Service's port", service(81, "192.0.2.2"), true},
		{"a Secret that was missing", `{apiVersion: v1, kind: Secret, metadata: {name: ours}}`, true},
		{"an Ingress's host", ingress("ours", "limpet", "d.test", "192.0.2.2"), true},
		{"an Ingress that joins the class", ingress("theirs", "limpet", "c.test", "192.0.2.1"), true},
		{"an Ingress that leaves it", ingress("theirs", "other", "c.test", "192.0.2.1"), true},
	} {
		snapshots = 0
		if e.consume(batchOf(parse(t, step.manifest)...)); (snapshots > 0) != step.compiles {
			t.Errorf("%s made %d snapshots", step.what, snapshots)
		}
		if reported != "192.0.2.2" {
			t.Errorf("after %s, the status writer takes the Ingress's address to be %s", step.what, reported)
		}
	}
}
