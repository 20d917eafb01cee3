//go:build linux

package rig

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// A table is Markdown. In a document it stands between <!-- name --> and <!-- /name -->.
type table struct {
	name string
	head []string
	rows [][]string // the first cell is the key, which several rows may share
}

func (t table) String() string {
	var text strings.Builder
	for _, cells := range slices.Concat([][]string{t.head, slices.Repeat([]string{"---"}, len(t.head))}, t.rows) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	return text.String()
}

// over returns t laid over an older rendering: rows keep their place, and keys that t
// lacks keep their rows, unless the columns were others.
func (t table) over(old string) table {
	if !strings.HasPrefix(strings.TrimSpace(old), "| "+strings.Join(t.head, " | ")+" |\n") {
		return t
	}
	fresh := map[string][][]string{}
	for _, row := range t.rows {
		fresh[row[0]] = append(fresh[row[0]], row)
	}
	merged, placed := table{name: t.name, head: t.head}, map[string]bool{}
	place := func(row []string) {
		switch key := row[0]; {
		case fresh[key] == nil:
			merged.rows = append(merged.rows, row)
		case !placed[key]:
			merged.rows, placed[key] = append(merged.rows, fresh[key]...), true
		}
	}
	lines := strings.Split(strings.TrimSpace(old), "\n")
	for _, line := range lines[min(2, len(lines)):] {
		place(strings.Split(strings.TrimSuffix(strings.TrimPrefix(line, "| "), " |"), " | "))
	}
	for _, row := range t.rows {
		place(row)
	}
	return merged
}

// rewrite puts tables into a document. Unless the run was whole, other rows stay.
func rewrite(doc string, tables []table, whole bool) (string, error) {
	for _, t := range tables {
		begin, end := "<!-- "+t.name+" -->\n", "<!-- /"+t.name+" -->"
		before, rest, _ := strings.Cut(doc, begin)
		old, after, ok := strings.Cut(rest, end)
		if !ok {
			return "", fmt.Errorf("no lines %q and %q to put the table between", strings.TrimSpace(begin), end)
		}
		if !whole {
			t = t.over(old)
		}
		doc = before + begin + "\n" + t.String() + "\n" + end + after
	}
	return doc, nil
}

func rewriteFile(path string, tables []table, whole bool) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	doc, err := rewrite(string(old), tables, whole)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(doc), 0o644)
}
