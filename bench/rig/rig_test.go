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
		{"s/r", "u", "≥ 1.2× the best of c, b", "1.33× b (1.10–9.00)", "", "", "", "met", "met"},
		{"s/r", "u", "≤ 1.5× the best of b, c", "2.00× c (1.83–15.0)", "", "", "", "**missed**", "**missed**"},
		{"s/r", "u", "≥ 1× d", "d failed", "", "", "", "**not measured**", "**not measured**"},
		{"s/r", "u", "c ≤ 600", "600", "", "", "", "met", "met"},
	}, tables[0].rows); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"s/r", "a", "1,200", "1,100–9,000", "", "", "", ""}, tables[1].rows[0]); diff != "" {
		t.Error(diff)
	}
}

func TestPanicLosesOnlyItsContender(t *testing.T) {
	b := &B{name: "s", run: new(run), Settings: Settings{Repeats: 1, rows: regexp.MustCompile("")}}
	b.Row(Row{Name: "r", Cold: true, Contenders: []Contender{
		{"a", func(*B) Trial { panic("a fault in the suite") }},
		{"b", func(*B) Trial { return func(time.Duration) Sample { return Sample{Value: 7} } }},
	}})
	if rows := b.run.tables()[1].rows; !b.Failed() || rows[0][2] != "**failed**" || rows[1][2] != "7.00" {
		t.Errorf("failed: %v; figures: %q", b.Failed(), rows)
	}
}

func TestVerdicts(t *testing.T) {
	// The machine's speed differs tenfold between rounds, so only ratios within a round tell anything.
	rounds := func(value, rate, p99, rss float64, stray ...float64) (samples []Sample) {
		for i, speed := range []float64{1, 10, 3, 7, 2} {
			if stray != nil {
				speed *= stray[i]
			}
			samples = append(samples, Sample{Value: value * speed, Rate: rate * speed, P99: time.Duration(p99 * 1e6 / speed), RSS: int64(rss * (1 << 20))})
		}
		return samples
	}
	for name, c := range map[string]struct {
		ours   []Sample
		target Target
		want   []string
	}{
		"a win on all":       {rounds(130, 120, 1, 5), Target{AtLeast: 1.25}, []string{"met", "met"}},
		"a win too small":    {rounds(120, 120, 1, 5), Target{AtLeast: 1.25}, []string{"**missed**", "**missed**"}},
		"more memory":        {rounds(130, 120, 1, 15), Target{AtLeast: 1.25}, []string{"met", "**missed**: memory"}},
		"lost to the second": {rounds(130, 105, 3, 15), Target{AtLeast: 1.25}, []string{"**missed**: by the clock, p99", "**missed**: by the clock, p99, memory"}},
		"an allowed p99":     {rounds(130, 120, 2.2, 5), Target{AtLeast: 1.25, P99: 1.2}, []string{"met", "met"}},
		"a tie":              {rounds(100, 110, 2, 10, 0.8, 0.9, 0.99, 1.1, 1.2), Target{AtLeast: 1}, []string{"tie", "tie"}},
		"one lucky round":    {rounds(100, 200, 1, 10, 0.8, 0.9, 0.9, 0.95, 1.2), Target{AtLeast: 1}, []string{"**missed**", "**missed**"}},
	} {
		r := result{
			Row:     Row{Contenders: []Contender{{Name: Product}}},
			samples: map[string][]Sample{Product: c.ours, "x": rounds(100, 100, 4, 10), "y": rounds(90, 110, 2, 20)},
		}
		c.target.Against = []string{"x", "y"}
		if cells := r.judge(c.target); !cmp.Equal(cells[5:], c.want) {
			t.Errorf("%s: got %q, want the verdicts %q", name, cells, c.want)
		}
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
	if got, _ := rewrite(strings.Replace(old, "| v |", "| w |", 1), fresh, false); got != page("| c | 4 |\n| a | 3 |\n") {
		t.Errorf("rows of other columns were kept:\n%s", got)
	}
	if _, err := rewrite("no markers", fresh, true); err == nil {
		t.Error("a page without markers was accepted")
	}
}
