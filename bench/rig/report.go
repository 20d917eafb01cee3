//go:build linux

package rig

import (
	"maps"
	"math"
	"slices"
	"strconv"
)

func (r *run) tables() []table {
	targets := table{name: "targets", head: []string{"row", "measure", "target", "result", "by the clock", "p99", "memory", "verdict without memory", "verdict with memory"}}
	figures := table{name: "figures", head: []string{"row", "contender", "median", "range", "per second", "p99 ms", "RSS MiB", "anonymous MiB"}}
	versions := table{name: "versions", head: []string{"part", "version"}}
	for _, res := range r.results {
		if len(res.Targets) == 0 {
			targets.rows = append(targets.rows, []string{res.Name, res.Unit, "none", "", "", "", "", "", ""})
		}
		for _, t := range res.Targets {
			targets.rows = append(targets.rows, append([]string{res.Name, res.Unit}, res.judge(t)...))
		}
		for _, c := range res.Contenders {
			figures.rows = append(figures.rows, append([]string{res.Name, c.Name}, summarize(res.samples[c.Name])...))
		}
	}
	for _, part := range slices.Sorted(maps.Keys(r.versions)) {
		versions.rows = append(versions.rows, []string{part, r.versions[part]})
	}
	return []table{targets, figures, versions}
}

func value(s Sample) float64  { return s.Value }
func rate(s Sample) float64   { return s.Rate }
func p99(s Sample) float64    { return s.P99.Seconds() * 1e3 }
func memory(s Sample) float64 { return float64(s.RSS) / (1 << 20) }

func summarize(samples []Sample) []string {
	if len(samples) == 0 {
		return []string{"**failed**", "", "", "", "", ""}
	}
	optional := func(field func(Sample) float64) string {
		if m := median(samples, field); m != 0 {
			return number(m)
		}
		return ""
	}
	values := sorted(samples, value)
	return []string{
		number(median(samples, value)),
		number(values[0]) + "–" + number(values[len(values)-1]),
		optional(rate),
		optional(p99),
		optional(memory),
		optional(func(s Sample) float64 { return float64(s.Anonymous) / (1 << 20) }),
	}
}

func sorted(samples []Sample, field func(Sample) float64) []float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values
}

func median(samples []Sample, field func(Sample) float64) float64 {
	return middle(sorted(samples, field))
}

func middle(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

// number writes v with separators and no more decimals than three digits need.
func number(v float64) string {
	switch {
	case v == 0:
		return "0"
	case math.Abs(v) < 100:
		return strconv.FormatFloat(v, 'f', 2-int(math.Floor(math.Log10(math.Abs(v)))), 64)
	}
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
