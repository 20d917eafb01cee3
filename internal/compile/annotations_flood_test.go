package compile

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func TestAFloodOfAnnotationsIsBoundedAndHidesNoGuard(t *testing.T) {
	const count = 5000
	set := setOf(t, serviceDoc("a/web", "x: y", ""), ingressDoc("a/flood", "x: y", rulesFor("shop.test", "/")))
	service, _ := objects.Service.Get(set, "a", "web")
	in, _ := objects.Ingress.Get(set, "a", "flood")
	for i := range count {
		for _, prefix := range []string{native.AnnotationPrefix, nginx.Prefix} {
			key := fmt.Sprint(prefix, "annotation-", i)
			service.Annotations[key], in.Annotations[key] = "x", "x"
		}
	}
	for _, guard := range []string{"enable-modsecurty", "z-auth-" + strings.Repeat("x", 1<<20)} {
		in.Annotations[nginx.Prefix+guard] = "true"
		result := Compile(set, Options{FromFiles: true})
		delete(in.Annotations, nginx.Prefix+guard)

		text, rule := fmt.Sprint(result.Findings), result.Snapshot.Site.Hosts[0].Rules[0]
		if len(result.Findings) > 4*(finding.MaxOfAKind+1) || len(text) > 32<<10 || !strings.Contains(text, string(dialect.CodeGuardClosed)) {
			t.Errorf("%d findings in %d bytes: %.1000s", len(result.Findings), len(text), text)
		}
		if rule.Status != 503 || len(rule.Cause) > 1000 { // the cause is in each line of the access log
			t.Errorf("the route answers %d, for a cause of %d bytes", rule.Status, len(rule.Cause))
		}
	}
}
