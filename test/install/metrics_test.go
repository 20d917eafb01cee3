package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

func deployPath(t *testing.T, name string) string {
	return filepath.Join(process.Root(t), "deploy", name)
}

// matches returns the groups of each match of a pattern in a file.
func matches(t *testing.T, path, pattern string) [][]string {
	t.Helper()
	text, err := os.ReadFile(path)
	process.Check(t, err)
	return regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
}

type metricDoc struct{ kind, labels string }

func documentedMetrics(t *testing.T) map[string]metricDoc {
	docs := map[string]metricDoc{}
	for _, row := range matches(t, filepath.Join(process.Root(t), "docs", "metrics.md"), "(?m)^\\| `(limpet_\\w+)` \\| (\\w+) \\|([^|]*)\\|") {
		docs[row[1]] = metricDoc{row[2], row[3]}
	}
	return docs
}

// The source is read because a metric with labels is in no scrape until it has counted something.
func TestEveryMetricIsDocumented(t *testing.T) {
	docs, defined := documentedMetrics(t), map[string]bool{}
	process.Check(t, filepath.WalkDir(filepath.Join(process.Root(t), "internal"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") && matches(t, path, `/client_golang/`) != nil {
			for _, name := range matches(t, path, `"(limpet_\w+)"`) {
				defined[name[1]] = true
			}
		}
		return err
	}))
	for name := range defined {
		if _, ok := docs[name]; !ok {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
	for name := range docs {
		if !defined[name] {
			t.Errorf("docs/metrics.md has %s, which no code defines", name)
		}
	}
	for _, file := range []string{"monitoring/dashboard.json", "monitoring/alerts.yaml"} {
		used := matches(t, deployPath(t, file), `limpet_\w+`)
		if len(used) == 0 {
			t.Errorf("%s uses no metric", file)
		}
		for _, name := range used {
			if !defined[strings.TrimSuffix(name[0], "_bucket")] {
				t.Errorf("%s uses %s, which no code defines", file, name[0])
			}
		}
	}
}
