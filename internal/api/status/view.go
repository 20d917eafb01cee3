package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/internal/model/finding"
)

// MaxRows bounds one page of a list.
const MaxRows = 50

// A Request says what a browser is about to show.
type Request struct {
	// Service, if set, leaves only its pods and its namespace's findings, and adds Seconds of history.
	Service string `json:"service"`
	Seconds int    `json:"seconds"`
	// Filter must occur in a row's text, in any case. A Service also matches by its pods.
	Filter string `json:"filter"`
	// Troubled leaves out the pods that are ready, or removed and empty.
	Troubled bool   `json:"troubled"`
	Services Paging `json:"services"`
	Pods     Paging `json:"pods"`
	Findings Paging `json:"findings"`
}

// Paging selects rows of a list. Sort is a column, with a minus before it for descending order.
type Paging struct {
	Sort  string `json:"sort"`
	From  int    `json:"from"`
	Count int    `json:"count"`
}

// A List is some rows, the place of the first, and how many there are in all.
type List[T any] struct {
	Rows  []T `json:"rows"`
	From  int `json:"from"`
	Total int `json:"total"`
}

// A View is the answer to a [Request].
type View struct {
	// Time is that of the replicas' clocks, which the browser's may differ from.
	Time time.Time `json:"time"`
	// Whole is set if the board looks for all replicas.
	Whole    bool         `json:"whole"`
	Replicas []ReplicaRow `json:"replicas"`
	// FindError says why the list of replicas may be out of date.
	FindError string `json:"findError,omitempty"`
	// Totals and ServiceCount are of everything, whatever was asked.
	Totals       Counts                `json:"totals"`
	ServiceCount int                   `json:"serviceCount"`
	Services     List[*ServiceRow]     `json:"services"`
	Pods         List[*PodRow]         `json:"pods"`
	Findings     List[finding.Finding] `json:"findings"`
	// Service is nil if none was asked for, or there is no such one.
	Service *ServiceRow `json:"service,omitempty"`
	History *History    `json:"history,omitempty"`
}

// view changes nothing in the installation, which requests share.
func (all *installation) view(r Request) View {
	v := View{Totals: all.totals, ServiceCount: len(all.services)}
	filter := strings.ToLower(strings.TrimSpace(r.Filter))
	matches := func(texts ...string) bool {
		return filter == "" || slices.ContainsFunc(texts, func(s string) bool { return strings.Contains(strings.ToLower(s), filter) })
	}

	var pods []*PodRow
	hasMatch := map[string]bool{}
	for i := range all.pods {
		p := &all.pods[i]
		if (r.Service == "" || r.Service == p.Service) && (!r.Troubled || p.trouble() > 0 || filter != "") &&
			matches(p.Name, p.Service, string(p.Condition), strings.ReplaceAll(string(p.Condition), "-", " ")) {
			pods, hasMatch[p.Service] = append(pods, p), true
		}
	}
	var services []*ServiceRow
	for i := range all.services {
		if s := &all.services[i]; s.Name == r.Service {
			v.Service = s
		} else if r.Service == "" && (hasMatch[s.Name] || matches(s.Name)) {
			services = append(services, s)
		}
	}
	var findings []finding.Finding
	namespace, _, _ := strings.Cut(r.Service, "/")
	for _, f := range all.findings {
		if (r.Service == "" || f.Object.Namespace == namespace) && (filter == "" || matches(f.String(), string(f.Severity))) {
			findings = append(findings, f)
		}
	}
	v.Services = cut(sorted(services, serviceOrders, r.Services), r.Services)
	v.Pods = cut(sorted(pods, podOrders, r.Pods), r.Pods)
	v.Findings = cut(findings, r.Findings)
	return v
}

// sorted takes an unknown column for none, so that an old link still opens. Names settle ties.
func sorted[T any](rows []T, orders map[string]order[T], p Paging) []T {
	if p.Count <= 0 {
		return rows
	}
	column, descending := strings.CutPrefix(p.Sort, "-")
	compare, byName := orders[column], orders["name"]
	if compare == nil {
		compare, descending = orders[byTrouble], false
	}
	slices.SortFunc(rows, func(a, b T) int {
		switch c := compare(a, b); {
		case c == 0:
			return byName(a, b)
		case descending:
			return -c
		default:
			return c
		}
	})
	return rows
}

// cut gives the last page if the list has shrunk to before the one that was asked for.
func cut[T any](rows []T, p Paging) List[T] {
	count, from := min(max(p.Count, 0), MaxRows), max(p.From, 0)
	if from >= len(rows) {
		from = max(len(rows)-1, 0) / cmp.Or(count, 1) * count
	}
	return List[T]{append([]T{}, rows[from:min(from+count, len(rows))]...), from, len(rows)}
}
