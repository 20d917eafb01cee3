//go:build linux

package rig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A comparison is one contender's figure over another's. Each round gives a ratio of its
// own, so the machine's drift between rounds cancels.
type comparison struct {
	peer      string
	median    float64
	low, high float64 // of the middle half of the rounds
}

// compare takes the peer with the best median. It reports false if a trial lacks the figure.
func (r result) compare(name string, peers []string, field func(Sample) float64, higherWins bool) (comparison, bool) {
	best := slices.MinFunc[[]string]
	if higherWins {
		best = slices.MaxFunc[[]string]
	}
	peer := best(peers, func(x, y string) int { return cmp.Compare(median(r.samples[x], field), median(r.samples[y], field)) })
	var ratios []float64
	for round, theirs := range r.samples[peer] {
		if field(theirs) == 0 {
			return comparison{}, false
		}
		ratios = append(ratios, field(r.samples[name][round])/field(theirs))
	}
	slices.Sort(ratios)
	quarter := len(ratios) / 4
	return comparison{peer, middle(ratios), ratios[quarter], ratios[len(ratios)-1-quarter]}, true
}

func (c comparison) tied() bool { return c.low <= 1 && 1 <= c.high }

// judge returns the cells of a target: its wording, the result, the three other measures,
// and the verdicts without and with memory.
func (r result) judge(t Target) []string {
	name := cmp.Or(t.Of, r.Contenders[0].Name)
	unmeasured := func(why string) []string {
		return []string{t.String(), why, "", "", "", "**not measured**", "**not measured**"}
	}
	for _, each := range append([]string{name}, t.Against...) {
		if len(r.samples[each]) == 0 {
			return unmeasured(each + " failed")
		}
	}
	if len(t.Against) == 0 {
		got := median(r.samples[name], value)
		return []string{t.String(), number(got), "", "", "", t.verdict(got), t.verdict(got)}
	}
	c, ok := r.compare(name, t.Against, value, t.AtLeast != 0)
	if !ok {
		return unmeasured("no ratio to zero")
	}
	verdict := t.verdict(c.median)
	if t.AtLeast+t.AtMost == 1 && c.tied() {
		verdict = "tie"
	}
	cells := []string{t.String(), fmt.Sprintf("%s× %s (%s–%s)", number(c.median), c.peer, number(c.low), number(c.high))}
	if name != Product {
		return append(cells, "", "", "", verdict, verdict)
	}

	var lost []string
	other := func(measure string, field func(Sample) float64, higherWins bool, allowed float64) {
		c, ok := r.compare(name, t.Against, field, higherWins)
		cell := number(c.median) + "× " + c.peer
		switch {
		case !ok:
			cell = ""
		case c.tied():
			cell += ", a tie"
		case higherWins && c.high < allowed, !higherWins && c.low > allowed:
			cell, lost = "**"+cell+"**", append(lost, measure)
		}
		cells = append(cells, cell)
	}
	other("by the clock", rate, true, 1)
	other("p99", p99, false, cmp.Or(t.P99, 1))
	withoutMemory := withLosses(verdict, lost)
	other("memory", memory, false, 1)
	return append(cells, withoutMemory, withLosses(verdict, lost))
}

const missed = "**missed**"

func withLosses(verdict string, lost []string) string {
	switch {
	case len(lost) == 0:
		return verdict
	case verdict == missed:
		return missed + ": the target, " + strings.Join(lost, ", ")
	}
	return missed + ": " + strings.Join(lost, ", ")
}

func (t Target) verdict(got float64) string {
	if t.AtLeast != 0 && got >= t.AtLeast || t.AtLeast == 0 && got <= t.AtMost {
		return "met"
	}
	return missed
}

func (t Target) String() string {
	text := fmt.Sprintf("%s ≥ %g", t.Of, t.AtLeast)
	if t.AtLeast == 0 {
		text = fmt.Sprintf("%s ≤ %g", t.Of, t.AtMost)
	}
	switch len(t.Against) {
	case 0:
	case 1:
		text += "× " + t.Against[0]
	default:
		text += "× the best of " + strings.Join(t.Against, ", ")
	}
	if t.P99 != 0 {
		text += fmt.Sprintf("; p99 ≤ %g×", t.P99)
	}
	return strings.TrimSpace(text)
}
