package rules

import (
	"regexp"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

// withScripts serves a plain route, and beside it two with the usual snippets.
func withScripts(t testing.TB, scripts bool) *gateway {
	g, rules := newGateway(t, Options{}), []*snapshot.Rule{to("/headers", "web", byCookie()), to("/key", "web", keyed(snapshot.Composed, "")), to("/", "web", byCookie())}
	hops := snapshot.Template{{Variable: snapshot.VarHeader, Text: "X-Forwarded-For"}}
	rules[1].Backends[0].Policy.Template = hops
	if scripts {
		rules[0].Filters.Script = &snapshot.Script{Headers: snapshot.ScriptHeaders{Response: []*snapshot.HeaderEdit{
			{Set: []snapshot.HeaderField{{Name: "X-Frame-Options", Value: "DENY"}}}, {Remove: []string{"X-Powered-By"}},
		}}}
		rules[1].Backends[0].Policy.Template = snapshot.Template{{Variable: snapshot.VarLocal, Text: "first"}}
		rules[1].Filters.Script = &snapshot.Script{Statements: []snapshot.Statement{
			{Action: snapshot.SetVariable, Name: "first", Value: snapshot.Template{{Variable: snapshot.VarClient}}},
			{Action: snapshot.If, Value: hops, Pattern: &snapshot.Pattern{Regexp: regexp.MustCompile("^([^,]+)"), Size: 7}, Then: []snapshot.Statement{
				{Action: snapshot.SetVariable, Name: "first", Value: snapshot.Template{{Variable: snapshot.VarGroup, Text: "1"}}},
			}},
		}}
	}
	g.serve(rules...)
	return g
}

func TestOnlyAScriptsVariablesAllocate(t *testing.T) {
	g := withScripts(t, true)
	for _, path := range []string{"/", "/headers"} {
		equal(t, "allocations for "+path, testing.AllocsPerRun(100, g.repeat(path, "Cookie: "+g.get(path).cookie())), 0)
	}
}

func BenchmarkScript(b *testing.B) {
	for _, c := range []struct {
		name, path string
		scripts    bool
	}{{"none", "/", false}, {"beside", "/", true}, {"headers", "/headers", true}, {"key", "/key", true}} {
		b.Run(c.name, func(b *testing.B) {
			g := withScripts(b, c.scripts)
			send := g.repeat(c.path, "Cookie: "+g.get("/").cookie(), "X-Forwarded-For: 192.0.2.1, 10.0.0.1")
			b.ReportAllocs()
			for b.Loop() {
				send()
			}
		})
	}
}
