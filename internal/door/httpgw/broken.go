package httpgw

import (
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
)

// brokenRules reports the rules that are closed because preparing them panicked.
func (d *Door) brokenRules() (findings []finding.Finding) {
	add := func(s *site) {
		for _, owner := range s.router.Load().Broken {
			findings = append(findings, panics.Finding(finding.Place{Object: owner}, "one of this object's rules answers 503"))
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	add(d.main)
	for _, l := range d.extra {
		add(l.site)
	}
	return finding.Sort(findings)
}
