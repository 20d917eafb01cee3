package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestOtherProgramsFilesAreSkipped(t *testing.T) {
	dir := t.TempDir()
	put := func(name, text string) {
		t.Helper()
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	put("app.yaml", "{apiVersion: v1, kind: Service, metadata: {name: web}}\n")
	put("kustomization.yaml", "resources: [app.yaml]\n")
	put("Chart.yaml", "apiVersion: v2\nname: web\n")
	put("values.yaml", "kind: Deployment\nreplicas: 3\n")
	put("patch.yaml", "- {op: remove, path: /spec}\n")
	put("package.json", `{"name": "web"}`)
	put("tsconfig.json", "{\"a\": 1, /* why */\n\"b\": [}")

	tree, now := newTree([]string{dir}), time.Now()
	batch, err := tree.start(now)
	if err != nil || len(batch.Changes) != 1 || len(batch.Findings) != 2 ||
		!strings.HasSuffix(batch.Findings[0].Fix, "helm template "+dir) || !strings.HasSuffix(batch.Findings[1].Fix, "kubectl kustomize "+dir) {
		t.Fatalf("got %+v, %v", batch, err)
	}
	if _, err := newTree([]string{filepath.Join(dir, "package.json")}).start(now); err == nil {
		t.Error("a file that was named passes without an object")
	}

	put("app.yaml", "Error: the chart could not be rendered\n")
	tree.poll(now)
	if batch, _ := tree.poll(now.Add(time.Minute)); len(batch.Changes) > 0 || !broken(batch.Findings) {
		t.Errorf("a manifest that was overwritten gives %+v", batch)
	}
	put("app.yaml", "metadata: {name: web}\nspec: {}\n")
	if _, err := newTree([]string{dir}).start(now); err == nil {
		t.Error("an object without a kind passes")
	}
}
