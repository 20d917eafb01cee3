package cluster

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"testing"

	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/test/process"
)

func TestOnlyAFaultOfTheWholeServerKeepsAReplicaWaiting(t *testing.T) {
	// A stand-in for the API server, which answers with the status that a Secret is named for.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(path.Base(r.URL.Path))
		w.Header().Set("Content-Type", "application/json")
		if w.WriteHeader(status); status == http.StatusOK {
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Secret"}`)
		}
	}))
	defer server.Close()
	c, err := newClient(&rest.Config{Host: server.URL}, -1)
	process.Check(t, err)
	secrets, _ := kindNamed(string(objects.Secret))

	for name, test := range map[string]struct {
		other, failing string
		waits          bool
	}{
		"one cannot be decrypted":  {"200", "500", false},
		"none can be decrypted":    {"404", "500", true},
		"the server is overloaded": {"200", "429", true},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInbox(slog.New(slog.DiscardHandler))
			f := newFetcher(c, scope{kind: secrets}, in)
			defer f.queue.ShutDown()
			other, failing := objects.Secret.Ref("a", test.other), objects.Secret.Ref("b", test.failing)
			f.want([]finding.Ref{other, failing})
			f.fetch(t.Context(), other)
			if f.fetch(t.Context(), failing); !in.loading[failing] {
				t.Fatal("it gave up at the first failure")
			}
			for range 20 {
				f.fetch(t.Context(), failing)
			}
			if waits := len(in.loading) > 0; waits != test.waits {
				t.Errorf("it waits for %v", in.loading)
			}
		})
	}
}
