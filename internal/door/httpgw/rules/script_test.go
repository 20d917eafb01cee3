package rules

import (
	"regexp"
	"strings"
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

func TestASlowScriptLeavesTheEventLoop(t *testing.T) {
	g := withScripts(t, true)
	waits := func(path string) bool {
		var x Exchange
		defer x.End(0, 0, 0, nil)
		return x.Begin(g.router, g.request(path, "X-Forwarded-For: 192.0.2.1")) == Wait
	}
	equal(t, "a quick script waits", waits("/key"), false)
	equal(t, "a long header's status", g.get("/key", "X-Forwarded-For: "+strings.Repeat("a", 8000)).status, 200)
	equal(t, "the slow script waits", waits("/key"), true)
	equal(t, "its status", g.get("/key", "X-Forwarded-For: 192.0.2.1").status, 200)
	equal(t, "another rule waits", waits("/headers"), false)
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
