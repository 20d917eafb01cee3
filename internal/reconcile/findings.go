package reconcile

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/model/finding"
)

// problems are the present findings, by where they come from.
type problems struct {
	routes, source, doors []finding.Finding
	byPool                map[string][]finding.Finding
	changed               bool
}

func (p *problems) set(part *[]finding.Finding, findings []finding.Finding) {
	p.changed = p.changed || !slices.Equal(*part, findings)
	*part = findings
}

func (p *problems) setPool(name string, findings []finding.Finding) {
	p.changed = p.changed || !slices.Equal(p.byPool[name], findings)
	if p.byPool[name] = findings; len(findings) == 0 {
		delete(p.byPool, name)
	}
}

// publish logs what is new.
func (e *Engine) publish() {
	if !e.problems.changed {
		return
	}
	e.problems.changed = false
	all := slices.Concat(e.problems.routes, e.problems.source, e.problems.doors)
	for _, findings := range e.problems.byPool {
		all = append(all, findings...)
	}
	all = finding.Sort(all)

	known := map[finding.Finding]bool{}
	for _, f := range e.Findings() {
		known[f] = true
	}
	for _, f := range all {
		if !known[f] {
			f.Log(e.opts.Log)
		}
	}
	e.findings.Store(&all)
	if e.opts.Report != nil && e.result != nil {
		e.opts.Report(e.result, all)
	}
}

func (e *Engine) register(metrics prometheus.Registerer) {
	e.reloads = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "limpet_snapshots_total",
		Help: "Snapshots given to the doors. Endpoint changes make none.",
	})
	metrics.MustRegister(e.reloads)
	for _, severity := range []finding.Severity{finding.Error, finding.Warning} {
		metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "limpet_findings",
			Help:        "Present problems with objects or files, by severity.",
			ConstLabels: prometheus.Labels{"severity": string(severity)},
		}, func() (n float64) {
			for _, f := range e.Findings() {
				if f.Severity == severity {
					n++
				}
			}
			return n
		}))
	}
}
