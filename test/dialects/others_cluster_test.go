//go:build lab

package dialects

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/doctor"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const beforeASwitch = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: destinationrules.networking.istio.io}
spec:
  group: networking.istio.io
  scope: Namespaced
  names: {kind: DestinationRule, plural: destinationrules}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: rooms}
spec: {host: rooms, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: x-room}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
`

const controllersConfig = `
apiVersion: v1
kind: ConfigMap
metadata: {namespace: edge, name: ingress-nginx-controller, labels: {app.kubernetes.io/name: ingress-nginx}}
data: {whitelist-source-range: 10.0.0.0/8}
`

func TestDoctorInACluster(t *testing.T) {
	c := cluster.Start(t)
	c.Apply(beforeASwitch + ingress("web", byCookie.with(notes{"kubernetes.io/ingress.class": "nginx"}), "h / web"))
	expect := func(verdict doctor.Verdict, findings ...string) {
		t.Helper()
		report, err := doctor.Cluster(t.Context(), c.Config, "default", doctor.Options{AsLimpet: true})
		process.Check(t, err)
		for _, want := range findings {
			if !strings.Contains(fmt.Sprint(report.Findings), want) {
				t.Errorf("no finding has %q: %v", want, report.Findings)
			}
		}
		equal(t, "the verdict", report.Paths[0].Verdict, verdict)
	}
	expect(doctor.Works, `limpet.dev/affinity: "header:x-room"`, "has not found ingress-nginx's ConfigMap")

	c.AddNamespace("edge")
	c.Apply(controllersConfig)
	expect(doctor.Differs, "data.whitelist-source-range: ingress-nginx guards all its routes", "--nginx-configmap edge/ingress-nginx-controller")
}
