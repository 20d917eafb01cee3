package dialect

import (
	"fmt"
	"testing"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func TestOnlyTheUnknownAnnotationsThatAreShownGetAFullSearch(t *testing.T) {
	r, n := Reporter{Set: new(objects.Set)}, Annotations{Object: objects.Ingress.Ref("a", "flood")}
	for i := range 2 * finding.MaxOfAKind {
		nearest, _ := r.UnknownAnnotation(n, fmt.Sprint("p/far-from-all-", i), "p/", []string{"auth"}, "")
		if searched := nearest != ""; searched != (i <= finding.MaxOfAKind) {
			t.Errorf("annotation %d has the nearest %q", i, nearest)
		}
	}
	if nearest, edits := r.UnknownAnnotation(n, "p/uath", "p/", []string{"auth"}, ""); nearest != "auth" || edits != 2 || len(r.Findings) != finding.MaxOfAKind+1 {
		t.Errorf("got %q, %d edits and %d findings", nearest, edits, len(r.Findings))
	}
}
