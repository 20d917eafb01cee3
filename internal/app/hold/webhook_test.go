package hold

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/test/process"
)

// A rig is a webhook whose API server is a stand-in that answers every call with one status.
type rig struct {
	*webhook
	status, calls atomic.Int32
	events        *record.FakeRecorder
}

func newRig(t *testing.T) *rig {
	r := &rig{events: record.NewFakeRecorder(10)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		r.calls.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(cmp.Or(r.status.Load(), http.StatusOK)))
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Pod"}`)
	}))
	t.Cleanup(server.Close)
	opts := Options{Cluster: &rest.Config{Host: server.URL}, Configuration: "hold", Log: slog.New(slog.DiscardHandler)}
	client, err := opts.client()
	process.Check(t, err)
	c := newController(client, opts, prometheus.NewRegistry())
	c.stopEvents()
	c.recorder, r.webhook = r.events, &webhook{controller: c, path: func() string { return "/secret" }}

	process.Check(t, c.view.configuration.Add(&admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "hold"}}))
	for name, limit := range map[string]string{"shop/short": "1m", "shop/long": "1h", "plain/app": "", "kube-system/app": "1h"} {
		s := &corev1.Service{Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "app", "tier": "web"}}}
		if s.Namespace, s.Name, _ = strings.Cut(name, "/"); limit != "" {
			s.Annotations = map[string]string{native.AnnotationHold: limit}
		}
		trimService(s)
		process.Check(t, c.view.services.Add(s))
	}
	return r
}

func (r *rig) post(path string, body []byte) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)))
	return w
}

// delete returns the refusal, if there is one.
func (r *rig) delete(t *testing.T, namespace, app string, dryRun bool) string {
	t.Helper()
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "request", Resource: metav1.GroupVersionResource{Resource: "pods"}, Operation: admissionv1.Delete, DryRun: &dryRun,
		OldObject: runtime.RawExtension{Object: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app-0", Labels: map[string]string{"app": app, "tier": "web"}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}},
	}})
	process.Check(t, err)
	var review admissionv1.AdmissionReview
	process.Check(t, json.NewDecoder(r.post("/secret", body).Body).Decode(&review))
	if review.Response.Allowed {
		return ""
	}
	if review.Response.UID != "request" || review.Response.Result.Code != http.StatusTooManyRequests {
		t.Errorf("got %+v", review.Response)
	}
	return review.Response.Result.Message
}

func TestOnlyAPodWhoseServiceAsksIsHeld(t *testing.T) {
	r := newRig(t)
	for _, c := range [][2]string{{"plain", "app"}, {"shop", "other"}, {"kube-system", "app"}} {
		if refusal := r.delete(t, c[0], c[1], false); refusal != "" {
			t.Errorf("%v: %s", c, refusal)
		}
	}
	if refusal := r.delete(t, "shop", "app", true); !strings.Contains(refusal, "Service long") || r.calls.Load() > 0 {
		t.Errorf("after %d calls to the API server, a dry run was answered %q", r.calls.Load(), refusal)
	}
	if refusal := r.delete(t, "shop", "app", false); !strings.Contains(refusal, "another 1h0m3") || r.calls.Load() != 1 {
		t.Errorf("after %d calls to the API server, a deletion was answered %q", r.calls.Load(), refusal)
	}
}

func TestAMarkThatCannotBeWritten(t *testing.T) {
	r := newRig(t)
	r.status.Store(http.StatusServiceUnavailable)
	r.failing.Store(&outage{time.Now().Add(-time.Hour), time.Now().Add(-time.Hour)})
	if r.delete(t, "shop", "app", false) == "" {
		t.Error("one failed write cost the pod its hold")
	}
	r.failing.Store(&outage{time.Now().Add(-failOpenAfter - time.Second), time.Now()})
	if refusal := r.delete(t, "shop", "app", false); refusal != "" {
		t.Errorf("writes that keep failing stop the rollout: %s", refusal)
	}
	r.failing.Store(nil)
	r.status.Store(http.StatusForbidden)
	if refusal := r.delete(t, "shop", "app", false); refusal != "" {
		t.Errorf("a write that is forbidden stops the rollout: %s", refusal)
	}
	if len(r.events.Events) != 2 || !strings.HasPrefix(<-r.events.Events, "Warning HoldFailed") {
		t.Error("each pod that lost its hold needs an Event")
	}
}

func TestBadReviews(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		path, body string
		status     int
	}{
		{"/", `{"request": {}}`, http.StatusNotFound},
		{"/secret", `{}`, http.StatusBadRequest},
		{"/secret", `{"request": {"name": "` + strings.Repeat("x", maxReview) + `"}}`, http.StatusBadRequest},
		{"/secret", `{"request": {"resource": {"resource": "pods"}, "operation": "DELETE", "oldObject": null}}`, http.StatusOK},
	} {
		if w := r.post(c.path, []byte(c.body)); w.Code != c.status || w.Code == http.StatusOK && !strings.Contains(w.Body.String(), `"allowed":true`) {
			t.Errorf("%.80s at %s was answered %d %s", c.body, c.path, w.Code, w.Body)
		}
	}
}
