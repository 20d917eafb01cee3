package reconcile

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// aliasTo returns the Service web, with a stream port. Addresses resolve without DNS.
func aliasTo(host string) objects.Change {
	c := serviceNamed("web")
	s := c.Object.(*corev1.Service)
	s.Annotations, s.Spec.Ports = map[string]string{native.AnnotationListen: "9000"}, []corev1.ServicePort{{Port: 9000}}
	if host != "" {
		s.Spec.Type, s.Spec.ExternalName = corev1.ServiceTypeExternalName, host
	}
	return c
}

func TestAPoolHasOnlyThePodsOfItsServicesPresentType(t *testing.T) {
	e := newEngine(func(*snapshot.Snapshot) {})
	e.compileWith(compile.Options{ExternalNames: true, FromFiles: true})
	expect := func(when, want string, findings int) {
		t.Helper()
		var names []string
		for _, m := range e.members("web") {
			names = append(names, m.Name())
		}
		if got := fmt.Sprint(names); got != want || len(e.Findings()) != findings {
			t.Errorf("%s: the pool has %s, want %s; findings: %v", when, got, want, e.Findings())
		}
	}
	resolve := func(host string) { e.resolved(lookUp(t.Context(), "a/web", host)); e.publish() }
	const unresolvable = "no..name"

	e.consume(batchOf(aliasTo(""), sliceOf("web", 1)))
	expect("at first", "[a/web-0]", 0)
	e.consume(batchOf(aliasTo(unresolvable))) // its slices stay
	resolve(unresolvable)
	expect("as an ExternalName that does not resolve", "[]", 1)
	e.consume(batchOf(sliceOf("web", 2)))
	expect("after a change of its old slice", "[]", 1)

	e.consume(batchOf(aliasTo("127.0.0.2")))
	resolve("127.0.0.2")
	edited := aliasTo("127.0.0.2")
	edited.Object.SetGeneration(2)
	e.consume(batchOf(edited, sliceOf("web", 1)))
	expect("after an edit that keeps the name", "[a/127.0.0.2]", 0)
	e.consume(batchOf(aliasTo(unresolvable)))
	expect("with another name", "[]", 0)

	e.consume(batchOf(aliasTo("127.0.0.2")))
	resolve("127.0.0.2")
	e.consume(batchOf(aliasTo("")))
	resolve("127.0.0.2") // a lookup that was under way
	expect("with endpoints again", "[a/web-0]", 0)
	e.consume(batchOf(aliasTo("127.0.0.2")))
	expect("with its earlier name again", "[]", 0)

	resolve("127.0.0.2")
	unused := aliasTo("127.0.0.2")
	unused.Object.SetAnnotations(nil)
	e.consume(batchOf(unused))
	expect("once nothing leads to it", "[]", 0)
}
