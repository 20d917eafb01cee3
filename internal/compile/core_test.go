package compile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/files"
)

func setOf(t testing.TB, documents ...string) *objects.Set {
	t.Helper()
	changes, findings := files.Decode("test.yaml", []byte(strings.Join(documents, "\n---\n")))
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	set := new(objects.Set)
	for _, change := range changes {
		set.Apply(change)
	}
	return set
}

// metaOf takes namespace/name, and makes objects older the earlier their name's first letter.
func metaOf(id, annotations string) string {
	namespace, name, _ := strings.Cut(id, "/")
	return fmt.Sprintf(`metadata: {namespace: %s, name: %s, creationTimestamp: "2020-01-01T00:00:%02dZ", annotations: {%s}}`,
		namespace, name, name[0]-'a', annotations)
}

func serviceDoc(id, annotations, spec string) string {
	if spec == "" {
		spec = "ports: [{name: http, port: 80}, {name: grpc, port: 81, appProtocol: kubernetes.io/h2c}, {name: voice, port: 82, protocol: UDP}]"
	}
	return fmt.Sprintf("apiVersion: v1\nkind: Service\n%s\nspec: {%s}", metaOf(id, annotations), spec)
}

func ingressDoc(id, annotations, spec string) string {
	return fmt.Sprintf("apiVersion: networking.k8s.io/v1\nkind: Ingress\n%s\nspec: {%s}", metaOf(id, annotations), spec)
}

const toWeb = "{service: {name: web, port: {number: 80}}}"

// rulesFor takes paths as written, with = before an exact one.
func rulesFor(host string, paths ...string) string {
	var items []string
	for _, path := range paths {
		kind := "Prefix"
		if exact, ok := strings.CutPrefix(path, "="); ok {
			kind, path = "Exact", exact
		}
		items = append(items, fmt.Sprintf("{path: %q, pathType: %s, backend: %s}", path, kind, toWeb))
	}
	return fmt.Sprintf("rules: [{host: %q, http: {paths: [%s]}}]", host, strings.Join(items, ", "))
}

// expectFindings takes, for each finding, a text that it must contain.
func expectFindings(t *testing.T, got []finding.Finding, want ...string) {
	t.Helper()
	ok := len(got) == len(want)
	for i := 0; ok && i < len(want); i++ {
		ok = strings.Contains(got[i].String(), want[i]) && got[i].Fix != "" && got[i].Line > 0
	}
	if !ok {
		t.Errorf("findings:\n%v\nwant those with:\n%q", got, want)
	}
}

// expectHosts takes, for each host, its rules in order as INGRESS:PATH.
func expectHosts(t *testing.T, result *Result, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, host := range result.Snapshot.Site.Hosts {
		var rules []string
		for _, r := range host.Rules {
			rules = append(rules, r.Owner.Name+":"+[]string{"", "=", "^", "~"}[r.Match.PathKind]+r.Match.Path)
		}
		got[host.Name] = strings.Join(rules, " ")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
