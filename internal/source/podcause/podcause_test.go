package podcause

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/session/journal"
)

// test/journal has the common causes, with real controllers. These are the ones that it cannot make.

const (
	healthy    = `conditions: [{type: Ready, status: "True"}]`
	unready    = `conditions: [{type: Ready, status: "False", lastTransitionTime: "2030-01-01T12:00:00Z"}]`
	deleted    = `deletionTimestamp: "2030-01-01T12:00:30Z", deletionGracePeriodSeconds: 30, `
	ofSet      = `ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: set, uid: set, controller: true}]`
	ofStateful = `labels: {controller-revision-hash: old}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: web, uid: set, controller: true}]`
)

// podOf returns the pod as the source trims it.
func podOf(t *testing.T, n int, metadata, status string) *corev1.Pod {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, `{metadata: {name: web-%d, uid: u%[1]d, namespace: x, %s}, status: {%s}}`, n, metadata, status), &pod); err != nil {
		t.Fatal(err)
	}
	trimmed := corev1.Pod{ObjectMeta: pod.ObjectMeta, Status: corev1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}}
	trimmed.Labels, trimmed.OwnerReferences, trimmed.DeletionGracePeriodSeconds = nil, nil, nil
	Keep(&trimmed, &pod)
	return &trimmed
}

// witnessOf reads owners from a stand-in for the API server, which has them by resource.
func witnessOf(t *testing.T, owners map[string]string) (*Witness, *atomic.Int64) {
	reads := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reads.Add(1)
		w.Header().Set("Content-Type", "application/json")
		var object map[string]json.RawMessage
		switch text := owners[path.Base(path.Dir(r.URL.Path))]; {
		case text == "":
			w.WriteHeader(http.StatusNotFound)
		case yaml.Unmarshal([]byte(text), &object) != nil:
			w.WriteHeader(http.StatusForbidden)
		default:
			_ = json.NewEncoder(w).Encode(object)
		}
	}))
	t.Cleanup(server.Close)
	client, err := kubeapi.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return New(client), reads
}

func expect(t *testing.T, w *Witness, n int, cause journal.Cause, detail string) {
	t.Helper()
	if got, _ := w.Explain(t.Context(), fmt.Sprint("u", n), time.Now()); got.Cause != cause || !strings.Contains(got.Detail, detail) {
		t.Errorf("got %+v, want %q with %q", got, cause, detail)
	}
}

func TestCausesInAPodsStatus(t *testing.T) {
	disrupted := func(reason, message, more string) string {
		return fmt.Sprintf(`conditions: [{type: DisruptionTarget, status: "True", reason: %s, message: %q}, %s]`, reason, message, more)
	}
	restarted := func(at string) string {
		return unready + `, containerStatuses: [{name: app, state: {running: {startedAt: "2030-01-01T` + at + `Z"}}, lastState: {terminated: {reason: OOMKilled}}}]`
	}
	for name, c := range map[string]struct {
		metadata, status string
		cause            journal.Cause
		detail           string
	}{
		"healthy":               {"", healthy, "", ""},
		"preempted":             {deleted, disrupted("PreemptionByScheduler", "for a higher priority", ""), journal.Eviction, "higher priority"},
		"tainted":               {deleted, disrupted("DeletionByTaintManager", "", `{type: Ready, status: "True"}`), journal.Eviction, "Taint"},
		"on an unreachable one": {deleted, disrupted("DeletionByTaintManager", "", `{type: ContainersReady, status: "True"}`), journal.NodeLost, ""},
		"on a deleted node":     {deleted, disrupted("DeletionByPodGC", "", ""), journal.NodeLost, "no longer exists"},
		"shut down":             {"", disrupted("TerminationByKubelet", "Pod was terminated in response to imminent node shutdown.", ""), journal.NodeLost, "shut down"},
		"under pressure":        {"", `phase: Failed, reason: Evicted, message: low on memory`, journal.Eviction, "low on memory"},
		"eviction not yet done": {"", disrupted("EvictionByEvictionAPI", "", ""), journal.NotReady, ""},
		"restarted just now":    {"", restarted("12:00:01"), journal.OutOfMemory, "app"},
		"restarted long ago":    {"", restarted("11:00:00"), journal.NotReady, "running"},
		"after an init step":    {"", unready + `, initContainerStatuses: [{name: init, ready: true, state: {terminated: {reason: Completed}}}]`, journal.NotReady, ""},
		"in a crash loop":       {"", unready + `, containerStatuses: [{name: app, state: {waiting: {}}, lastState: {terminated: {exitCode: 3}}}]`, journal.Crash, "code 3"},
		"bare and deleted":      {deleted, healthy, journal.Operator, "no controller"},
	} {
		t.Run(name, func(t *testing.T) {
			w := New(nil)
			w.Changed(podOf(t, 0, c.metadata, c.status), false)
			expect(t, w, 0, c.cause, c.detail)
		})
	}
}

func TestTheFirstPreciseCauseStandsUntilThePodRecovers(t *testing.T) {
	w, crashed := New(nil), unready+`, containerStatuses: [{name: app, state: {terminated: {exitCode: 137}}}]`
	w.Changed(podOf(t, 0, deleted, healthy), false)
	w.Changed(podOf(t, 0, deleted, crashed), true)
	expect(t, w, 0, journal.Operator, "")

	w.Changed(podOf(t, 1, "", crashed), false)
	w.Changed(podOf(t, 1, "", unready), false)
	expect(t, w, 1, journal.Crash, "")
	w.Changed(podOf(t, 1, "", healthy), false)
	if e, ok := w.Explain(t.Context(), "u1", time.Now().Add(time.Second)); ok {
		t.Errorf("a later loss is explained by %+v", e)
	}
	w.Changed(podOf(t, 1, "", unready), false)
	expect(t, w, 1, journal.NotReady, "")
}

func TestADeletionIsPutDownToNobodyWithoutProof(t *testing.T) {
	owner := func(changed, metadata, rest string) string {
		return fmt.Sprintf(`{metadata: {uid: set, managedFields: [{time: "2030-01-01T%sZ"}], %s}, %s}`, changed, metadata, rest)
	}
	const argo = `ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: web, controller: true}]`
	const outdated = `status: {updateRevision: new}, spec: {replicas: 2, `
	for name, c := range map[string]struct {
		pod, owner string
		cause      journal.Cause
		detail     string
	}{
		"too many pods":            {ofSet, owner("12:00:00", "", "spec: {replicas: 1}"), journal.ScaleDown, "to 1"},
		"as many as wanted":        {ofSet, owner("11:00:00", "", "spec: {replicas: 2}"), journal.Operator, "directly"},
		"perhaps scaled up again":  {ofSet, owner("12:00:00", "", "spec: {replicas: 2}"), journal.Deleted, "could not tell"},
		"scaled down much later":   {ofSet, owner("12:01:00", "", "spec: {replicas: 1}"), journal.Deleted, "could not tell"},
		"of another controller":    {ofSet, owner("12:00:00", argo, "spec: {replicas: 1}"), journal.Deleted, "Rollout web"},
		"with its workload":        {ofSet, "", journal.Deleted, "workload"},
		"without the right":        {ofSet, "forbidden", journal.Deleted, "right to get"},
		"an old revision":          {ofStateful, owner("11:00:00", "", outdated+"}"), journal.Rollout, ""},
		"below the partition":      {ofStateful, owner("11:00:00", "", outdated+"updateStrategy: {rollingUpdate: {partition: 1}}}"), journal.Operator, ""},
		"updated only on deletion": {ofStateful, owner("11:00:00", "", outdated+"updateStrategy: {type: OnDelete}}"), journal.Operator, ""},
		"below the first ordinal":  {ofStateful, owner("12:00:00", "", outdated+"ordinals: {start: 1}}"), journal.ScaleDown, ""},
		"before the status":        {ofStateful, owner("12:00:00", "generation: 2", outdated+"}"), journal.Deleted, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := witnessOf(t, map[string]string{"replicasets": c.owner, "statefulsets": c.owner})
			w.Listed([]*corev1.Pod{podOf(t, 0, c.pod, healthy), podOf(t, 1, c.pod, healthy), podOf(t, 2, c.pod, "phase: Failed")})
			w.Changed(podOf(t, 0, deleted+c.pod, healthy), false)
			expect(t, w, 0, c.cause, c.detail)
		})
	}
}

func TestOwnersAreReadOnlyWhenAskedAndOnceForPodsThatGoTogether(t *testing.T) {
	w, reads := witnessOf(t, map[string]string{"replicasets": `{metadata: {uid: set}, spec: {replicas: 0}}`})
	const pods = 20
	for n := range pods {
		w.Changed(podOf(t, n, ofSet, healthy), false)
	}
	for n := range pods {
		w.Changed(podOf(t, n, deleted+ofSet, healthy), true)
	}
	if reads.Load() != 0 || len(w.setOf)+len(w.active) != 0 {
		t.Errorf("unasked, it made %d reads, and counts %d pods", reads.Load(), len(w.setOf))
	}
	for n := range pods {
		expect(t, w, n, journal.ScaleDown, "to 0")
	}
	if reads.Load() > pods/2 {
		t.Errorf("%d pods took %d reads", pods, reads.Load())
	}
}
