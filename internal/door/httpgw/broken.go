package httpgw

import (
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
)

// brokenRules reports the rules that are closed because preparing them panicked.
func brokenRules(routers []*rules.Router) (findings []finding.Finding) {
	for _, router := range routers {
		for _, owner := range router.Broken {
			findings = append(findings, panics.Finding(finding.Place{Object: owner}, "one of this object's rules answers 503"))
		}
	}
	return finding.Sort(findings)
}
