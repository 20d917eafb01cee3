package finding

import (
	"slices"
	"testing"
)

func TestSortGivesOneOrderAndNoRepeats(t *testing.T) {
	a, b, c := Finding{Fix: "a", Severity: Error}, Finding{Fix: "a", Severity: Warning}, Finding{Fix: "b", Severity: Error}
	if got := Sort([]Finding{c, a, b, c, a}); !slices.Equal(got, []Finding{a, b, c}) {
		t.Errorf("got %+v", got)
	}
}
