// Package manual keeps the README, the docs and the examples true.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/files"
	"limpet.dev/limpet/test/process"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(process.Root(t), pattern))
		if len(found) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		paths = append(paths, found...)
	}
	return paths
}

// matches fails on none: a test of all that it finds would otherwise pass when its pattern is out of date.
func matches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func pages(t *testing.T) []string { return glob(t, "*.md", "docs/*.md") }

func TestEveryExampleLoadsWithoutAFinding(t *testing.T) {
	for _, dir := range glob(t, "examples/*") {
		batch, err := files.Load([]string{dir}, nil)
		var set objects.Set
		for _, change := range batch.Changes {
			set.Apply(change)
		}
		result := compile.Compile(&set, compile.Options{FromFiles: true})
		if findings := append(batch.Findings, result.Findings...); err != nil || len(findings) > 0 || len(result.Snapshot.Services) == 0 {
			t.Errorf("%s: %v %v", dir, err, findings)
		}
	}
}

func TestTheReadmesCommandsRun(t *testing.T) {
	ran := 0
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, glob(t, "README.md")[0]), -1) {
		for line := range strings.Lines(block[1]) {
			args, ours := strings.CutPrefix(line, "go run ./cmd/limpet ")
			switch {
			case ours:
				cmd := process.Command(t, process.Limpet(t), strings.Fields(args)...)
				cmd.Dir = process.Root(t)
				process.RunCmd(t, cmd)
				ran++
			case line != "go test ./...\n": // which is running
				t.Errorf("nothing runs %q", line)
			}
		}
	}
	if ran == 0 {
		t.Error("found no command")
	}
}

func TestLinksLead(t *testing.T) {
	link, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`[^a-z0-9 _-]`)
	matches(t, link.String(), read(t, glob(t, "README.md")[0]))
	for _, page := range pages(t) {
		for _, m := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			_, err := os.Stat(target)
			isAnchor := func(line string) bool {
				title := punctuation.ReplaceAllString(strings.ToLower(strings.TrimLeft(line, "# ")), "")
				return strings.HasPrefix(line, "#") && strings.ReplaceAll(title, " ", "-") == m[2]
			}
			if err != nil || m[2] != "" && !slices.ContainsFunc(strings.Split(read(t, target), "\n"), isAnchor) {
				t.Errorf("%s: %s leads nowhere", page, m[0])
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := read(t, glob(t, "docs/README.md")[0])
	for _, page := range glob(t, "docs/*.md") {
		if name := filepath.Base(page); name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md has no link to %s", name)
		}
	}
}

func TestContributingQuotesTheCode(t *testing.T) {
	var code strings.Builder
	for _, path := range glob(t, "internal/compile/*/*.go", "internal/model/snapshot/*.go", "internal/door/httpgw/*/*.go") {
		code.WriteString(read(t, path))
	}
	page := read(t, glob(t, "CONTRIBUTING.md")[0])
	for _, block := range matches(t, "(?s)```go\n(.*?)```", page) {
		for line := range strings.Lines(block[1]) {
			if line = strings.TrimSpace(line); !strings.Contains(code.String(), line) {
				t.Errorf("the code has no line %q", line)
			}
		}
	}
	for _, name := range matches(t, "`(?:\\w+\\.)?([a-zA-Z]+[A-Z]\\w*)[`(]", page) {
		if !regexp.MustCompile(`\b` + name[1] + `\b`).MatchString(code.String()) {
			t.Errorf("the code has no %s", name[1])
		}
	}
}

func TestTheReferenceListsEveryAnnotation(t *testing.T) {
	reference := read(t, glob(t, "docs/reference.md")[0])
	for _, m := range matches(t, "(?m)^\\| `(limpet\\.dev/[a-z-]+)` \\|", reference) {
		if native.Annotations()[m[1]] == nil {
			t.Errorf("there is no annotation %s", m[1])
		}
	}
	for name, kinds := range native.Annotations() {
		if row := "| `" + name + "` | " + strings.Join(kinds, ", ") + " |"; !strings.Contains(reference, row) {
			t.Errorf("no row starts %s", row)
		}
	}
}

func TestEveryFlagOfServeIsDocumented(t *testing.T) {
	var manual strings.Builder
	for _, page := range pages(t) {
		manual.WriteString(read(t, page))
	}
	for _, m := range matches(t, `(?m)^ +(?:(-\w), )?(--[a-z-]+)`, process.Run(t, process.Limpet(t), "serve", "--help")) {
		if !strings.Contains(manual.String(), m[2]) && (m[1] == "" || !strings.Contains(manual.String(), "`"+m[1])) {
			t.Errorf("no page mentions %s", m[2])
		}
	}
}
