package writeback

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	k8stesting "k8s.io/client-go/testing"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/internal/compile/gatewayapi"
)

const storedRoute = `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: app, name: r, uid: u, generation: 2}
status:
  parents:
  - {controllerName: limpet.dev/gateway, parentRef: {name: gone}, conditions: []}
  - controllerName: limpet.dev/gateway
    parentRef: {name: edge}
    conditions:
    - {type: Accepted, status: "True", reason: Accepted, observedGeneration: 1, lastTransitionTime: "2020-01-01T00:00:00Z"}
    - {type: PartiallyInvalid, status: "True", reason: UnsupportedValue, lastTransitionTime: "2020-01-01T00:00:00Z"}
    - {type: example.com/Audited, status: "True", reason: Done, lastTransitionTime: "2020-01-01T00:00:00Z"}
  - {controllerName: example.com/other, parentRef: {name: edge}, conditions: []}
`

func route(t *testing.T) *unstructured.Unstructured {
	o := new(unstructured.Unstructured)
	if err := yaml.Unmarshal([]byte(storedRoute), o); err != nil {
		t.Fatal(err)
	}
	return o
}

func accepted(o *unstructured.Unstructured, reason string) gatewayapi.Status {
	return gatewayapi.Status{Object: o, Route: &gatewayv1.RouteStatus{Parents: []gatewayv1.RouteParentStatus{{
		ControllerName: gatewayapi.DefaultController, ParentRef: gatewayv1.ParentReference{Name: "edge"},
		Conditions: []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionTrue, Reason: reason, ObservedGeneration: 2}},
	}}}}
}

func TestMergeKeepsWhatIsNotOurs(t *testing.T) {
	stored := route(t)
	if changed, err := merge(stored, accepted(route(t), "Accepted"), gatewayapi.DefaultController); !changed || err != nil {
		t.Fatal(changed, err)
	}
	got, _ := yaml.Marshal(stored.Object["status"])
	want := `parents:
- conditions:
  - lastTransitionTime: "2020-01-01T00:00:00Z"
    message: ""
    observedGeneration: 2
    reason: Accepted
    status: "True"
    type: Accepted
  - lastTransitionTime: "2020-01-01T00:00:00Z"
    message: ""
    reason: Done
    status: "True"
    type: example.com/Audited
  controllerName: limpet.dev/gateway
  parentRef:
    name: edge
- controllerName: example.com/other
  parentRef:
    name: edge
`
	if string(got) != want {
		t.Errorf("got\n%s", got)
	}
}

func TestMergeSkipsANewerObject(t *testing.T) {
	stored := route(t)
	stored.SetGeneration(3)
	if changed, err := merge(stored, accepted(route(t), "Accepted"), gatewayapi.DefaultController); changed || err != nil {
		t.Error(changed, err)
	}
}

type bench struct {
	t      *testing.T
	client *fake.FakeDynamicClient
	now    time.Time
}

func newBench(t *testing.T) *bench {
	return &bench{t, fake.NewSimpleDynamicClient(runtime.NewScheme(), route(t)), time.Now()}
}

func (b *bench) writer() *gatewayWriter {
	return newGatewayWriter(b.client, nil, Options{Controller: gatewayapi.DefaultController, Log: slog.New(slog.DiscardHandler)})
}

// pass checks which calls a writer makes for a status.
func (b *bench) pass(w *gatewayWriter, audit bool, s gatewayapi.Status, want string) {
	b.t.Helper()
	b.client.ClearActions()
	wanted := withAddresses([]gatewayapi.Status{s}, nil, true)
	if audit {
		w.audit(b.t.Context(), wanted)
	}
	w.writeChanges(b.t.Context(), wanted, b.now)
	var verbs []string
	for _, a := range b.client.Actions() {
		verbs = append(verbs, a.GetVerb())
	}
	if got := strings.Join(verbs, " "); got != want {
		b.t.Errorf("calls: %q, want %q", got, want)
	}
}

func TestReplicasDoNotFight(t *testing.T) {
	b := newBench(t)
	first, second, status := b.writer(), b.writer(), accepted(route(t), "Accepted")
	b.pass(first, true, status, "list get update")
	b.pass(second, true, status, "list")

	// One that disagrees has its say once, and is overruled at the next audit alone.
	other := accepted(route(t), "Otherwise")
	b.pass(second, false, other, "get update")
	b.pass(first, false, status, "")
	b.pass(second, false, other, "")
	b.pass(first, true, status, "list get update")
}

func TestOthersRoutesCostNoCalls(t *testing.T) {
	b := newBench(t)
	w, none := b.writer(), gatewayapi.Status{Object: route(t), Route: &gatewayv1.RouteStatus{}}
	b.pass(w, false, none, "")
	b.pass(w, true, none, "list get update") // takes back the entries of an earlier run
	b.pass(w, true, none, "list")
}

func TestFailedWritesAreRetriedAfterAPause(t *testing.T) {
	b, down := newBench(t), true
	b.client.PrependReactor("update", "*", func(k8stesting.Action) (bool, runtime.Object, error) {
		return down, nil, errors.New("down")
	})
	w, status := b.writer(), accepted(route(t), "Accepted")
	b.pass(w, false, status, "get update")
	b.pass(w, false, status, "")
	b.now, down = b.now.Add(poll), false
	b.pass(w, false, status, "get update")
	b.pass(w, false, status, "")
}

func TestSharedAddresses(t *testing.T) {
	report := []gatewayapi.Status{{Object: route(t), Gateway: &gatewayv1.GatewayStatus{}, Shared: true}}
	if got := withAddresses(report, nil, false); len(got) > 0 {
		t.Errorf("before the addresses are known: %v", got)
	}
	got := withAddresses(report, []string{"2001:db8::1", "lb.example.com"}, true)["u"].Gateway.Addresses
	if len(got) != 2 || *got[0].Type != gatewayv1.IPAddressType || *got[1].Type != gatewayv1.HostnameAddressType {
		t.Errorf("got %v", got)
	}
}
