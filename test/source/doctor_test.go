//go:build lab

package source

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/app/doctor"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const clinic = `
{apiVersion: v1, kind: Service, metadata: {namespace: clinic, name: web}, spec: {selector: {app: web}, sessionAffinity: ClientIP, ports: [{port: 80, targetPort: http}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: clinic, name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web, ports: [{name: http, containerPort: 8080}]}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: clinic, name: web}
spec:
  ingressClassName: CLASS
  tls: [{hosts: [clinic.example.com], secretName: tls}]
  defaultBackend: {service: {name: web, port: {number: 80}}}
`

func testDoctor(t *testing.T, c *cluster.Cluster) {
	expect := func(config *rest.Config, want ...string) *doctor.Report {
		t.Helper()
		report, err := doctor.Cluster(t.Context(), config, "clinic", doctor.Options{})
		process.Check(t, err)
		var got []string
		for _, f := range report.Findings {
			got = append(got, string(f.Code))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", report.Findings, want)
		}
		return report
	}
	c.AddNamespace("clinic")
	c.Apply(strings.Replace(clinic, "CLASS", "nginx", 1))
	expect(c.Config, "clientip-bypassed", "no-ready-pods")

	c.AddPod(cluster.PodSpec{Namespace: "clinic", Name: "web-a", Labels: map[string]string{"app": "web"}, NoEcho: true})
	c.WaitForEndpoints("clinic", "web", 1)
	c.Apply(strings.Replace(clinic, "CLASS", "limpet", 1))
	if cause := expect(c.Config, "bad-certificate").Findings[0].Cause; !strings.Contains(cause, "there is no Secret") {
		t.Error(cause)
	}
	c.Apply(secret("clinic", "tls", "junk"))
	if cause := expect(c.Config, "bad-certificate").Findings[0].Cause; !strings.Contains(cause, "no usable") {
		t.Error(cause)
	}

	// One who may not read Secrets is not told that they are missing.
	viewer := c.Account("viewer", rule("list", "", "services pods"), rule("list", "discovery.k8s.io", "endpointslices"),
		rule("list", "networking.k8s.io", "ingresses"), rule("list", "apps", "deployments statefulsets"))
	process.Eventually(t, "the rights to arrive", func() bool {
		_, err := doctor.Cluster(t.Context(), viewer, "clinic", doctor.Options{})
		return err == nil
	})
	if path := expect(viewer).Paths[0]; path.Affinity != "client-ip" || *path.ReadyPods != 1 || path.Workloads[0].Name != "web" {
		t.Errorf("the path is %+v", path)
	}
	if _, err := doctor.Cluster(t.Context(), viewer, "", doctor.Options{}); err == nil || !strings.Contains(err.Error(), "no right to list namespaces") {
		t.Errorf("across the cluster: %v", err)
	}
}
