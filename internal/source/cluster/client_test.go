package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/test/process"
)

func TestOnlyNodesAreListedFromTheCache(t *testing.T) {
	for name, want := range map[string]string{
		"Node":    "fieldSelector=spec.unschedulable%3Dtrue&limit=500&resourceVersion=0",
		"Service": "limit=500",
	} {
		// A stand-in for the API server, which has no objects.
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery != want {
				t.Errorf("%ss are listed with %s, want %s", name, r.URL.RawQuery, want)
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "%sList"}`, name)
		}))
		defer server.Close()
		c, err := newClient(&rest.Config{Host: server.URL}, -1)
		process.Check(t, err)
		k, _ := kindNamed(name)
		_, err = c.lister(scope{kind: k}, k.resource).ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "7"})
		process.Check(t, err)
	}
}
