//go:build lab

package cluster_test

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestCluster(t *testing.T) {
	c := cluster.Start(t)

	t.Run("controllers follow pods", func(t *testing.T) {
		c := c.For(t)
		c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}}`)
		pods := c.AddPods("web", 0, 3)
		c.WaitForEndpoints("default", "web", 3)
		for _, ip := range pods[1].IPs {
			resp, err := http.Get("http://" + netip.AddrPortFrom(ip, 8080).String())
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			if string(body) != "web-1\n" {
				t.Errorf("%v answered %q, want web-1", ip, body)
			}
		}
		pods[0].SetReady(false)
		pods[1].Terminate()
		c.WaitForEndpoints("default", "web", 1)
		if slice := c.Kubectl("get", "endpointslices", "-o", "yaml"); !strings.Contains(slice, "terminating: true") {
			t.Errorf("no endpoint is terminating:\n%s", slice)
		}
	})

	t.Run("accounts have only their rights", func(t *testing.T) {
		client := kubernetes.NewForConfigOrDie(c.For(t).Account("reader",
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"list"}}))
		process.Eventually(t, "the right to list Services", func() bool {
			_, err := client.CoreV1().Services("").List(t.Context(), metav1.ListOptions{})
			return err == nil
		})
		if _, err := client.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing Secrets: %v, want a refusal", err)
		}
	})

	t.Run("custom resources outlive a restart", func(t *testing.T) {
		c := c.For(t)
		c.Apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rocks.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Rock, plural: rocks}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
---
{apiVersion: example.com/v1, kind: Rock, metadata: {name: granite}}`)
		c.RestartAPIServer()
		if got := c.Kubectl("get", "--raw", "/apis/example.com/v1/rocks"); !strings.Contains(got, "granite") {
			t.Errorf("after the restart: %s", got)
		}
	})
}
