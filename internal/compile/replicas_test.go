package compile

import (
	"fmt"
	"slices"
	"testing"

	"limpet.dev/limpet/internal/compile/native"
)

func TestEachRouteThatNeedsAStoreIsNamed(t *testing.T) {
	documents := []string{serviceDoc("a/web", "", "ports: [{port: 80}]")}
	for name, sources := range map[string]string{"cookie": "cookie", "header": "header:X-Room,cookie", "learned": "learn-header:Id", "plain": "none", "query": "query:room"} {
		documents = append(documents, ingressDoc("a/"+name, fmt.Sprintf("limpet.dev/affinity: %q", sources),
			fmt.Sprintf("rules: [{host: %s.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]", name)))
	}
	set := setOf(t, documents...)
	var got []string
	for _, f := range NeedStore(set, Compile(set, Options{FromFiles: true}).Snapshot, false) {
		got = append(got, fmt.Sprint(f.Object.Name, " ", f.Severity))
	}
	if slices.Sort(got); !slices.Equal(got, []string{"header warning", "learned error", "query warning"}) {
		t.Error(got)
	}
}

func TestAClusterOpensNoStreamPortUnasked(t *testing.T) {
	set := setOf(t, serviceDoc("a/game", `limpet.dev/listen: "1000"`, "ports: [{port: 1000}]"))
	for name, c := range map[string]struct {
		options Options
		open    int
	}{
		"files":             {Options{FromFiles: true}, 1},
		"a cluster":         {Options{}, 0},
		"a cluster, listed": {Options{StreamPorts: []native.PortRange{{First: 1000, Last: 1000}}}, 1},
	} {
		if result := Compile(set, c.options); len(result.Snapshot.Streams) != c.open || len(result.Findings) != 1-c.open {
			t.Errorf("%s: %v, %v", name, result.Snapshot.Streams, result.Findings)
		}
	}
}
