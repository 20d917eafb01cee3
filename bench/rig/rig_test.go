//go:build linux

package rig

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestRow(t *testing.T) {
	var order []string
	// A contender fails when it runs out of values.
	contender := func(name string, values ...float64) Contender {
		return Contender{name, func(b *B) Trial {
			return func(time.Duration) Sample {
				if order = append(order, name); len(values) == 0 {
					b.Fatalf("a wrong answer")
				}
				s := Sample{Value: values[0]}
				values = values[1:]
				return s
			}
		}}
	}
	b := &B{name: "s", run: new(run), Settings: Settings{Repeats: 3, rows: regexp.MustCompile("^s/r$")}}
	b.Row(Row{Name: "unwanted", Contenders: []Contender{contender("x")}})
	b.Row(Row{
		Name: "r", Unit: "u", Cold: true,
		Contenders: []Contender{contender("a", 9000, 1200, 1100), contender("b", 1000, 900, 1001), contender("c", 600, 600, 600), contender("d", 1)},
		Targets:    []Target{AtLeast(1.2, "c", "b"), AtMost(1.5, "b", "c"), AtLeast(1, "d"), {Of: "c", AtMost: 600}},
	})

	if got, want := strings.Join(order, ""), "abcd"+"bcda"+"cab"; got != want {
		t.Errorf("turns were %s, want %s", got, want)
	}
	if !b.Failed() {
		t.Error("a contender's failure did not fail the run")
	}
	tables := b.run.tables()
	if diff := cmp.Diff([][]string{
		{"s/r", "u", "≥ 1.2× the best of c, b", "1.20×", "met"},
		{"s/r", "u", "≤ 1.5× the best of b, c", "2.00×", "**missed**"},
		{"s/r", "u", "≥ 1× d", "d failed", "**not measured**"},
		{"s/r", "u", "c ≤ 600", "600", "met"},
	}, tables[0].rows); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"s/r", "a", "1,200", "1,100–9,000", "", "", ""}, tables[1].rows[0]); diff != "" {
		t.Error(diff)
	}
}

func TestRewrite(t *testing.T) {
	page := func(rows string) string {
		return "before\n<!-- t -->\n\n| k | v |\n| --- | --- |\n" + rows + "\n<!-- /t -->\nafter\n"
	}
	old := page("| a | 1 |\n| a | 2 |\n| b |  |\n")
	fresh := []table{{name: "t", head: []string{"k", "v"}, rows: [][]string{{"c", "4"}, {"a", "3"}}}}
	for whole, want := range map[bool]string{
		false: page("| a | 3 |\n| b |  |\n| c | 4 |\n"),
		true:  page("| c | 4 |\n| a | 3 |\n"),
	} {
		if got, err := rewrite(old, fresh, whole); err != nil || got != want {
			t.Errorf("whole=%v: %v\n%s", whole, err, cmp.Diff(want, got))
		}
	}
	if _, err := rewrite("no markers", fresh, true); err == nil {
		t.Error("a page without markers was accepted")
	}
}
