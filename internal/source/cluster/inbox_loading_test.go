package cluster

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func TestRoutesWaitWhileASecretLoads(t *testing.T) {
	in, start := newInbox(orDiscard(nil)), time.Now()
	secret, ingress, slice := objects.Secret.Ref("a", "tls"), objects.Ingress.Ref("a", "web"), objects.EndpointSlice.Ref("a", "web")
	expect := func(after time.Duration, want finding.Ref, complete bool) {
		t.Helper()
		d, _ := in.take(start.Add(after))
		var got objects.Batch
		if d.batch != nil {
			got = *d.batch
		}
		if changes := append(got.Changes, objects.Change{}); len(changes) > 2 || changes[0].Ref != want || got.Complete != complete {
			t.Fatalf("after %v: got %+v, want %v and complete %v", after, got, want, complete)
		}
	}
	var nothing finding.Ref
	expect(0, nothing, true)

	// A replica that has yet to serve waits for as long as it takes.
	in.load(secret, start)
	in.add(ingress, nil)
	in.add(slice, nil)
	expect(time.Hour, slice, false)
	expect(time.Hour, nothing, false)
	(&fetcher{inbox: in}).settle(secret, new(wantedObject), new(corev1.Secret))
	expect(0, secret, true)
	expect(time.Hour, ingress, true)

	in.serving = true
	in.load(secret, start)
	in.add(ingress, nil)
	expect(maxLoading-time.Millisecond, nothing, false)
	expect(maxLoading, nothing, true)
	expect(time.Hour, ingress, true)
}
