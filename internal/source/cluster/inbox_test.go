package cluster

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func TestInbox(t *testing.T) {
	in := newInbox(slog.New(slog.DiscardHandler))
	change := func(name string) { in.update(func() { in.add(objects.Pod.Ref("a", name), new(corev1.Pod)) }) }
	expect := func(want string) {
		t.Helper()
		batch, ok := in.take()
		var names []string
		for _, c := range batch.Changes {
			names = append(names, c.Ref.Name)
		}
		if slices.Sort(names); strings.Join(names, " ") != want || ok != (want != "") {
			t.Fatalf("got %q and %v, want %q", names, ok, want)
		}
	}
	in.unsynced["Service"] = true
	change("early")
	expect("")
	delete(in.unsynced, "Service")
	expect("early")
	expect("")

	change("x")
	change("x")
	change("y")
	expect("x y")

	newMirror(scope{kind: kind{name: string(objects.EndpointSlice)}}, in).reached("7")
	if batch, ok := in.take(); !ok || batch.Version != 7 {
		t.Errorf("after a bookmark: %+v", batch)
	}
}

func TestOnlyNewlyNamedSecretsAreWaitedFor(t *testing.T) {
	in := newInbox(slog.New(slog.DiscardHandler))
	f := newFetcher(nil, scope{kind: fetchedKinds[0]}, in)
	defer f.queue.ShutDown()
	s := &Source{inbox: in, fetchers: []*fetcher{f}}
	stuck, one, two := objects.Secret.Ref("a", "stuck"), objects.Secret.Ref("a", "one"), objects.Secret.Ref("a", "two")
	if s.Want([]finding.Ref{stuck}) == nil || s.Want([]finding.Ref{stuck}) != nil {
		t.Error("a Secret is not waited for exactly once")
	}
	loaded := s.Want([]finding.Ref{stuck, one, two})
	for _, ref := range []finding.Ref{one, two} {
		select {
		case <-loaded:
			t.Fatalf("loaded without %s", ref)
		default:
			f.settle(ref, f.wanted[ref], new(corev1.Secret))
		}
	}
	<-loaded
	if batch, _ := s.Take(); len(batch.Changes) != 2 {
		t.Errorf("got %+v", batch)
	}
}
