package doctor

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/model/finding"
)

// Errors counts the findings that say that something asked for is not being done.
func Errors(findings []finding.Finding) (n int) {
	for _, f := range findings {
		if f.Severity == finding.Error {
			n++
		}
	}
	return n
}

// WriteFindings writes each finding as a paragraph, and then their number.
func WriteFindings(w io.Writer, findings []finding.Finding, checked string) error {
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintln(&text, strings.TrimSuffix(fmt.Sprintf("%s [%s] %s", f.Severity, f.Code, display.Printable(f.Place.String())), " "))
		fmt.Fprintf(&text, "  why: %s\n", display.Printable(f.Cause))
		label := "fix:"
		for line := range strings.SplitSeq(f.Fix, "\n") {
			fmt.Fprintf(&text, "  %4s %s\n", label, display.Printable(line))
			label = ""
		}
		text.WriteString("\n")
	}
	if errors := Errors(findings); len(findings) == 0 {
		fmt.Fprintf(&text, "No findings in %s.\n", checked)
	} else {
		fmt.Fprintf(&text, "%s and %s in %s.\n", display.Count(errors, "error"), display.Count(len(findings)-errors, "warning"), checked)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Write writes the findings for people, after the paths if those are wanted. Before a switch it ends with each path's verdict.
func (r *Report) Write(w io.Writer, paths bool) error {
	var text strings.Builder
	if paths && len(r.Paths) > 0 {
		rows := [][]string{{"INGRESS", "ROUTE", "CONTROLLER", "BACKEND", "AFFINITY", "WORKLOAD", "READY", "VERDICT"}}
		for _, p := range r.Paths {
			rows = append(rows, p.row())
		}
		fmt.Fprintln(&text, display.Table(rows, 2))
	}
	if err := WriteFindings(&text, r.Findings, display.Count(r.Objects, "object")+" with "+display.Count(len(r.Paths), "Ingress path")); err != nil {
		return err
	}
	r.writeSkipped(&text)
	if r.asLimpet && len(r.Paths) > 0 {
		r.writeVerdicts(&text)
	} else if slices.ContainsFunc(r.Paths, func(p Path) bool { return p.Verdict == "" }) {
		text.WriteString("Each path was judged by its own controller's rules. To see what Limpet would make of them, add --as-limpet.\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (r *Report) writeSkipped(text *strings.Builder) {
	const most = 20
	var all []string
	for _, kind := range slices.Sorted(maps.Keys(r.Skipped)) {
		all = append(all, fmt.Sprintf("%.60s (%d)", kind, r.Skipped[kind]))
	}
	if all = append(all, r.SkippedFiles...); len(all) > most {
		all = append(all[:most], fmt.Sprintf("and %d more", len(all)-most))
	}
	if len(all) > 0 {
		fmt.Fprintf(text, "Not examined: %s.\n", display.Printable(strings.Join(all, ", ")))
	}
}

// writeVerdicts gives the reasons once for paths that follow one another and share them.
func (r *Report) writeVerdicts(text *strings.Builder) {
	text.WriteString("\nWith Limpet:\n")
	count := map[Verdict]int{}
	for i, p := range r.Paths {
		count[p.Verdict]++
		fmt.Fprintf(text, "  %-8s %s\n", p.Verdict, display.Printable(fmt.Sprintf("%s (%s), affinity %s", p.route(), p.Ingress, cmp.Or(p.Affinity, "none"))))
		if i+1 < len(r.Paths) && slices.Equal(p.Reasons, r.Paths[i+1].Reasons) {
			continue
		}
		for _, reason := range p.Reasons {
			fmt.Fprintf(text, "           - %s\n", display.Printable(reason))
		}
	}
	fmt.Fprintf(text, "Of %s, working: %d, differing: %d, closed: %d.\n", display.Count(len(r.Paths), "path"), count[Works], count[Differs], count[Closed])
}

func (p Path) route() string { return cmp.Or(p.Host, "*") + cmp.Or(p.Path, " (default)") }

func (p Path) row() []string {
	workload, ready := "-", "-"
	if len(p.Workloads) > 0 {
		workload = p.Workloads[0].Kind + " " + p.Workloads[0].Name
	}
	if p.ReadyPods != nil {
		ready = strconv.Itoa(*p.ReadyPods)
	}
	return []string{
		p.Ingress.Namespace + "/" + p.Ingress.Name, p.route(), p.Controller,
		strings.TrimSuffix(p.Backend.Kind+" "+p.Backend.Name+":"+p.Port, ":"), cmp.Or(p.Affinity, "none"), workload, ready, cmp.Or(string(p.Verdict), "-"),
	}
}
