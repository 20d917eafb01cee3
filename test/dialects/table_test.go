package dialects

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/model/finding"
)

// documented returns the level that docs/compatibility.md gives each name of a dialect.
func documented(t *testing.T, dialect string) map[string]string {
	page, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	levels := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^\| `+dialect+` \| (.*?) \| (.*?) \|`).FindAllStringSubmatch(string(page), -1) {
		for name := range strings.SplitSeq(row[1], ", ") {
			levels[strings.Trim(name, "`")] = row[2]
		}
	}
	if len(levels) == 0 {
		t.Fatalf("no rows for %s", dialect)
	}
	return levels
}

// checkLevel is given a site whose manifest has a senseless value at place. What is
// supported must have been read to be found wrong.
func (s *site) checkLevel(place, level string) {
	s.t.Helper()
	a := s.get("h/", "Origin: https://a.example")
	switch level {
	case "supported", "different":
		for _, f := range s.findings {
			if strings.Contains(f.Field, place) && f.Severity == finding.Error && f.Code != "unsupported" && f.Code != "unknown-annotation" {
				place = ""
			}
		}
		equal(s.t, "a field whose bad value gets no error", place, "")
	case "no effect":
		s.found(place, "no effect in Limpet")
		equal(s.t, place, a.outcome(), "web /")
	case "retired":
		s.found(place, "no longer reads")
		equal(s.t, place, a.outcome(), "web /")
	case "not supported":
		s.found(place, "serves without it")
		equal(s.t, place, a.outcome(), "web /")
	default:
		s.found(place, "[guard-not-enforced]")
		equal(s.t, place, a.outcome(), "503")
	}
	equal(s.t, place+" adds the header", a.header.Get("Injected")+a.Header.Get("Injected"), "")
}

func TestNginxTableIsTrue(t *testing.T) {
	s := newSite(t)
	companions := map[string]notes{
		"auth-tls-": {"auth-tls-secret": "ca"}, "auth-secret": {"auth-type": "basic"}, "auth-realm": {"auth-type": "basic", "auth-secret": "users"},
		"auth-secret-type": {"auth-secret": "users"}, "canary-": {"canary": "true"}, "affinity-canary": {"canary": "true"},
		"permanent-": {"permanent-redirect": "https://a.example"}, "temporal-": {"temporal-redirect": "https://a.example"},
		"auth-": {"auth-url": "http://web", "auth-signin": "https://a.example"},
	}
	for name, level := range documented(t, "ingress-nginx") {
		n := notes{"affinity": "cookie", "enable-cors": "true"}
		for prefix, more := range companions {
			if strings.HasPrefix(name, prefix) {
				n = n.with(more)
			}
		}
		n[name] = "(\r\nInjected: 1"
		manifests := s.service("web", 0) + users + ingress("web", n, "h / web")
		if n["canary"] == "true" {
			manifests += ingress("main", nil, "h / web")
		}
		s.apply(manifests)
		s.checkLevel("/"+name+"]", level)
	}
}

func TestBackendConfigTableIsTrue(t *testing.T) {
	s := newSite(t)
	for path, level := range documented(t, "BackendConfig") {
		spec := strings.ReplaceAll(path, ".", ": {") + ": [1]" + strings.Repeat("}", strings.Count(path, "."))
		s.apply(s.gke(notes{configKey: defaultConfig}, spec, 0))
		s.checkLevel("spec."+path, level)
	}
	for name, level := range documented(t, "GKE") {
		if name != "cloud.google.com/neg" { // has no value to get wrong
			s.apply(serviceOf("web", notes{name: "("}), s.slices("web", 0), ingress("web", notes{name: "("}, "h / web"))
			s.checkLevel("["+name+"]", level)
		}
	}
}
