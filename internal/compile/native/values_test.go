package native

import (
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Whatever is accepted must be safe to write into a header.
func FuzzAnnotationValues(f *testing.F) {
	for _, seed := range []string{"sid; Path=/a; Domain=.example.com; Max-Age=1.5s", "path:/a/{key},header:X", "wait:3s", "1-2:3-4/udp", "a-{ordinal}.example.com", "/p/{pod}/x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, p := parseCookie(text); p == nil {
			if err := (&http.Cookie{Name: c.Name + "x", Path: c.Path}).Valid(); err != nil || strings.ContainsAny(c.Domain+c.SameSite, "; \r\n") {
				t.Errorf("%q gives %+v: %v", text, c, err)
			}
		}
		if sources, p := ParseSources(text); p == nil && strings.Count(snapshot.Describe(sources), ",") >= maxSources {
			t.Errorf("%d sources", len(sources))
		}
		if policy, p := parseOnFailure(text); p == nil && (policy.Wait < 0 || policy.Wait > maxWait) {
			t.Errorf("a wait of %s", policy.Wait)
		}
		if item, p := parseListenItem(text); p == nil && (item.listen.First == 0 || item.listen.size() < 1) {
			t.Errorf("listens on %v", item.listen)
		}
		for _, parse := range []func(string) (*snapshot.PodSelector, *dialect.Problem){parsePodHost, parsePodPath} {
			if s, p := parse(text); p == nil && strings.ContainsAny(s.Prefix+s.Suffix, "{} \r\n") {
				t.Errorf("%q gives %+v", text, s)
			}
		}
	})
}
