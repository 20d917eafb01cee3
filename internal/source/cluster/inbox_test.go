package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/objects"
)

func TestInbox(t *testing.T) {
	in := newInbox(orDiscard(nil))
	change := func(kind, name string) {
		in.update(func() { in.add(objects.Kind[*corev1.Pod](kind).Ref("a", name), new(corev1.Pod)) })
	}
	expect := func(now time.Time, want string) {
		t.Helper()
		d, _ := in.take(now)
		var names []string
		for i := 0; d.batch != nil && i < len(d.batch.Changes); i++ {
			names = append(names, d.batch.Changes[i].Ref.Name)
		}
		if slices.Sort(names); strings.Join(names, " ") != want {
			t.Fatalf("got %q, want %q", names, want)
		}
	}
	in.unsynced["Service"] = true
	change("EndpointSlice", "early")
	expect(time.Now().Add(time.Hour), "")
	delete(in.unsynced, "Service")
	expect(time.Now(), "early")

	// Times are taken before the change, so that no delay can have passed.
	now := time.Now()
	change("EndpointSlice", "lone")
	expect(now, "lone")

	change("Service", "x")
	change("Service", "x")
	change("Ingress", "y")
	expect(now, "")
	expect(time.Now().Add(gather), "x y")

	change("Service", "with")
	change("EndpointSlice", "slice")
	expect(now, "slice with")

	in.rest(now, 100*time.Millisecond)
	change("Ingress", "held")
	change("EndpointSlice", "passes")
	expect(now, "passes")
	expect(time.Now().Add(200*time.Millisecond), "held")
}

func TestEndpointsPassACompileThatIsUnderWay(t *testing.T) {
	in := newInbox(orDiscard(nil))
	service, slice := objects.Service.Ref("a", "web"), objects.EndpointSlice.Ref("a", "web")
	compiling, _ := in.take(time.Now())
	in.update(func() { in.add(service, nil); in.add(slice, nil); in.version = 7 })

	done := make(chan struct{})
	for batch := range compiling.batch.Meanwhile(done) {
		if !slices.Equal(batch.Changes, []objects.Change{{Ref: slice}}) || batch.Version != 7 {
			t.Errorf("meanwhile: %+v", batch)
		}
		close(done)
	}
	if next, _ := in.take(time.Now().Add(gather)); next.batch == nil || !slices.Equal(next.batch.Changes, []objects.Change{{Ref: service}}) {
		t.Errorf("afterwards: %+v", next.batch)
	}
}
