package doctor

import (
	"cmp"
	"fmt"
	"io"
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

// Write writes the findings for people, after the paths if those are wanted.
func (r *Report) Write(w io.Writer, paths bool) error {
	if paths && len(r.Paths) > 0 {
		rows := [][]string{{"INGRESS", "ROUTE", "CONTROLLER", "BACKEND", "AFFINITY", "WORKLOAD", "READY"}}
		for _, p := range r.Paths {
			rows = append(rows, p.row())
		}
		if _, err := fmt.Fprintln(w, display.Table(rows, 2)); err != nil {
			return err
		}
	}
	return WriteFindings(w, r.Findings, display.Count(r.Objects, "object")+" with "+display.Count(len(r.Paths), "Ingress path"))
}

func (p Path) row() []string {
	workload, ready := "-", "-"
	if len(p.Workloads) > 0 {
		workload = p.Workloads[0].Kind + " " + p.Workloads[0].Name
	}
	if p.ReadyPods != nil {
		ready = strconv.Itoa(*p.ReadyPods)
	}
	return []string{
		p.Ingress.Namespace + "/" + p.Ingress.Name, cmp.Or(p.Host, "*") + cmp.Or(p.Path, " (default)"), p.Controller,
		strings.TrimSuffix(p.Backend.Kind+" "+p.Backend.Name+":"+p.Port, ":"), cmp.Or(p.Affinity, "none"), workload, ready,
	}
}
