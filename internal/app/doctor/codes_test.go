package doctor

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDocsListEveryCode(t *testing.T) {
	root := os.DirFS("../../..")
	matches := func(path, pattern string) (codes []string) {
		text, err := fs.ReadFile(root, path)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			codes = append(codes, string(m[1]))
		}
		return codes
	}
	var declared []string
	err := fs.WalkDir(root, "internal", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			declared = append(declared, matches(path, `finding\.Code(?: += |\()"(.*?)"`)...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	documented := matches("docs/doctor.md", "(?m)^\\| `([a-z][a-z-]*)` \\|")
	for _, code := range declared {
		if !slices.Contains(documented, code) {
			t.Errorf("docs/doctor.md has no row for the code %s", code)
		}
	}
	for _, code := range documented {
		if !slices.Contains(declared, code) {
			t.Errorf("docs/doctor.md lists %s, which nothing declares", code)
		}
	}
}
