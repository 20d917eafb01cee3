package doctor

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"limpet.dev/limpet/internal/finding"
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
		fmt.Fprintln(&text, strings.TrimSuffix(fmt.Sprintf("%s [%s] %s", f.Severity, f.Code, plain(f.Place.String())), " "))
		fmt.Fprintf(&text, "  why: %s\n", plain(f.Cause))
		label := "fix:"
		for line := range strings.SplitSeq(f.Fix, "\n") {
			fmt.Fprintf(&text, "  %4s %s\n", label, plain(line))
			label = ""
		}
		text.WriteString("\n")
	}
	if errors := Errors(findings); len(findings) == 0 {
		fmt.Fprintf(&text, "No findings in %s.\n", checked)
	} else {
		fmt.Fprintf(&text, "%s and %s in %s.\n", count(errors, "error"), count(len(findings)-errors, "warning"), checked)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Write writes the findings for people, after the paths if those are wanted.
func (r *Report) Write(w io.Writer, paths bool) error {
	if paths && len(r.Paths) > 0 {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "INGRESS\tROUTE\tCONTROLLER\tBACKEND\tAFFINITY\tWORKLOAD\tREADY")
		for _, p := range r.Paths {
			workload, ready := "-", "-"
			if len(p.Workloads) > 0 {
				workload = p.Workloads[0].Kind + " " + p.Workloads[0].Name
			}
			if p.ReadyPods != nil {
				ready = strconv.Itoa(*p.ReadyPods)
			}
			fmt.Fprintf(table, "%s/%s\t%s\t%s\t%s\t%s\t%s\t%s\n", p.Ingress.Namespace, p.Ingress.Name, plain(cmp.Or(p.Host, "*")+cmp.Or(p.Path, " (default)")),
				p.Controller, plain(strings.TrimSuffix(p.Backend.Kind+" "+p.Backend.Name+":"+p.Port, ":")), plain(cmp.Or(p.Affinity, "none")), workload, ready)
		}
		fmt.Fprintln(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	return WriteFindings(w, r.Findings, count(r.Objects, "object")+" with "+count(len(r.Paths), "Ingress path"))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// plain keeps a manifest's text from steering the terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
