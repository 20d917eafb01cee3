package hold

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"limpet.dev/limpet/internal/hold"
)

const (
	// maxReview has room for the largest pod that etcd keeps.
	maxReview = 8 << 20
	// reviewTimeout leaves time to answer within the configuration's three seconds.
	reviewTimeout = 2 * time.Second
	// failOpenAfter is how long an API server that does not take marks may delay removals.
	failOpenAfter = 30 * time.Second
)

// A webhook answers the API server from the controller's memory. Only a change of a mark costs a call.
type webhook struct {
	*controller
	// path is a secret, since the API server does not authenticate itself and a review can detach a pod.
	path func() string
	// failing is nil unless the last write of a mark failed.
	failing atomic.Pointer[outage]
}

// An outage is a run of failed writes.
type outage struct{ first, last time.Time }

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost || subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte(h.path())) != 1 {
		http.NotFound(w, r)
		return
	}
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is not an AdmissionReview of at most 8 MiB", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), reviewTimeout)
	defer cancel()
	response, answer := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}, "allowed"
	if refusal := h.review(ctx, review.Request); refusal != "" {
		// It has no retryAfterSeconds: with that, a controller's worker would sleep on this one pod.
		response.Result = &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Message: refusal}
		response.Allowed, answer = false, "refused"
	}
	h.metrics.reviews.WithLabelValues(answer).Inc()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // the API server has gone
}

// A removal is a request that has been read.
type removal struct {
	by     hold.Request
	pod    *corev1.Pod
	dryRun bool
}

// read reports false for a request that is not about removing a pod that it knows.
func (h *webhook) read(request *admissionv1.AdmissionRequest) (r removal, ok bool) {
	r.dryRun = request.DryRun != nil && *request.DryRun
	switch {
	case request.Resource.Resource != "pods":
	case request.Operation == admissionv1.Delete && request.SubResource == "":
		r.by, r.pod = hold.Deletion, new(corev1.Pod)
		ok = json.Unmarshal(request.OldObject.Raw, r.pod) == nil
	case request.Operation == admissionv1.Create && request.SubResource == "eviction":
		var eviction policyv1.Eviction
		r.by = hold.Eviction
		if r.pod, ok = h.view.pods.get(request.Namespace, request.Name); !ok || json.Unmarshal(request.Object.Raw, &eviction) != nil {
			return r, false
		}
		if o := eviction.DeleteOptions; o != nil {
			// kubectl drain --dry-run=server says so only here.
			r.dryRun = r.dryRun || len(o.DryRun) > 0
			ok = o.Preconditions == nil || o.Preconditions.UID == nil || *o.Preconditions.UID == r.pod.UID
		}
	}
	return r, ok
}

// review returns why the request is refused, or "".
func (h *webhook) review(ctx context.Context, request *admissionv1.AdmissionRequest) (refusal string) {
	r, ok := h.read(request)
	if !ok || !h.installed() {
		return ""
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if refusal, err = h.decide(ctx, r); apierrors.IsConflict(err) { // most often the other replica was first
			fresh, getErr := h.client.Pods(r.pod.Namespace).Get(ctx, r.pod.Name, metav1.GetOptions{})
			if getErr != nil {
				return getErr
			}
			r.pod = fresh
		}
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return ""
	case err == nil || hold.MarkOf(r.pod).Held():
		return refusal
	}
	// A busy API server must not cost sessions, so the caller is made to try again, but not for ever.
	run := outage{time.Now(), time.Now()}
	if earlier := h.failing.Load(); earlier != nil && run.last.Sub(earlier.last) < 2*failOpenAfter {
		run.first = earlier.first
	}
	h.failing.Store(&run)
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || run.last.Sub(run.first) > failOpenAfter {
		h.event(r.pod, corev1.EventTypeWarning, "HoldFailed", "is removed without a hold, since it could not be marked: "+err.Error())
		return ""
	}
	return refusal
}

func (h *webhook) decide(ctx context.Context, r removal) (refusal string, err error) {
	service, policy := h.view.serviceOf(r.pod)
	if service == nil {
		return "", nil
	}
	deployment := h.view.deploymentOf(r.pod)
	pod := hold.PodOf(r.pod, deployment)
	pod.Load = LoadOf(h.report.Load(), r.pod.Namespace+"/"+r.pod.Name, policy.Idle)

	mark, refusal := h.census.review(r, pod, service, policy)
	if mark == pod.Mark || r.dryRun {
		return refusal, nil
	}
	patch := hold.Remark(r.pod, mark)
	if mark.Detached {
		patch.Detach(r.pod, mark, deployment, service.Spec.Selector)
	}
	if err := h.patch(ctx, r.pod, patch, "mark"); err != nil {
		return refusal, err
	}
	h.failing.Store(nil)
	if !pod.Mark.Held() {
		h.event(r.pod, corev1.EventTypeNormal, "Held", heldMessage(mark, pod.Load))
	}
	return refusal, nil
}
