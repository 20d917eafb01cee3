package gatewayapi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestRouteDoesNotOutrankAGuardedPathThatIsNoExpression(t *testing.T) {
	for _, c := range []struct{ path, prefix, request string }{
		{"/api/v1/(?!open)", "/api/v1", "/api/v1/secret"},
		{"/api/v1(?!/open)", "/api", "/api/v1/secret"},
		{"/admins?/(?!open)", "/", "/admin/secret"},
		{"/a/(?!open)|/b/", "/b", "/b/secret"},
	} {
		guarded := strings.Replace(ingress("i", "shop.test", fmt.Sprintf("%q", c.path)), "AGE",
			`AGE, annotations: {nginx.ingress.kubernetes.io/use-regex: "true", nginx.ingress.kubernetes.io/allowlist-source-range: 127.0.0.1}`, 1)
		open := api("HTTPRoute", "r", fmt.Sprintf("parentRefs: [{name: edge}], hostnames: [shop.test], rules: [{matches: [{path: {value: %s}}], %s}]", c.prefix, toWeb))
		all := rules(build(t, gateway("edge", plain), guarded, open))
		first := all[slices.IndexFunc(all, func(r *snapshot.Rule) bool { return r.Match.Regex == nil || r.Match.Regex.MatchString(c.request) })]
		if first.Status != 503 {
			t.Errorf("%s goes around %s to %s", c.request, c.path, first.Owner)
		}
	}
}
