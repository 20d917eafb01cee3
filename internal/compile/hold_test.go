package compile

import "testing"

func TestAHoldThatWillNotHappenIsAFinding(t *testing.T) {
	const asks, selects = "limpet.dev/hold: 30m", "selector: {app: web}"
	component := serviceDoc("limpet/limpet-hold-0", "", "selector: {app.kubernetes.io/name: limpet, app.kubernetes.io/component: hold}")
	for _, c := range []struct{ documents, want []string }{
		{[]string{component, serviceDoc("x/web", asks+", limpet.dev/hold-idle: 1m, limpet.dev/hold-max-pods: '9'", selects)}, nil},
		{[]string{serviceDoc("x/web", asks, selects)}, []string{"hold.enabled=true"}},
		{[]string{component, serviceDoc("x/web", "limpet.dev/hold: 'true'", selects)}, []string{"not a duration"}},
		{[]string{component, serviceDoc("x/web", "limpet.dev/hold: 25h", selects)}, []string{"up to 24h"}},
		{[]string{component, serviceDoc("x/web", "limpet.dev/hold-idle: 1m", selects)}, []string{"no effect without"}},
		{[]string{component, serviceDoc("x/web", asks, "")}, []string{"has no selector"}},
		{[]string{component, serviceDoc("kube-system/web", asks, selects)}, []string{"never held"}},
	} {
		expectFindings(t, Compile(setOf(t, c.documents...), Options{}).Findings, c.want...)
	}
	expectFindings(t, Compile(setOf(t, serviceDoc("x/web", asks, selects)), allClasses).Findings)
}
