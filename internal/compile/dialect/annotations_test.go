package dialect

import (
	"fmt"
	"testing"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func TestOnlyMisspellingsGetAdvice(t *testing.T) {
	valid := []string{"default-backend", "enable-cors", "document_uri", "affinity", "auth", "on", "Lax"}
	for word, want := range map[string]string{
		"secure-backends": "", "enable-websocket": "", "client_ip": "", "off": "", "path": "", "": "",
		"afinity": "affinity", "enabel-cors": "enable-cors", "uath": "auth", "laxx": "Lax",
	} {
		if got := Typo(word, valid); got != want {
			t.Errorf("%q is taken for %q, want %q", word, got, want)
		}
	}
}

func TestAMisspellingIsFoundPastTheAnnotationsThatAreShown(t *testing.T) {
	r, n := Reporter{Set: new(objects.Set)}, Annotations{Object: objects.Ingress.Ref("a", "flood")}
	for i := range 2 * finding.MaxOfAKind {
		r.UnknownAnnotation(n, fmt.Sprint("p/far-from-all-", i), "p/", []string{"auth"}, "")
	}
	if f := r.Findings[0]; f.Severity != finding.Warning || f.Fix != "remove it" {
		t.Errorf("got %s %s", f.Severity, f)
	}
	if nearest, edits := r.UnknownAnnotation(n, "p/uath", "p/", []string{"auth"}, ""); nearest != "auth" || edits != 2 || len(r.Findings) != finding.MaxOfAKind+1 {
		t.Errorf("got %q, %d edits and %d findings", nearest, edits, len(r.Findings))
	}
}
