package gatewayapi_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/source/files"
)

// brokenRules each have a finding, and answer with a status or, with none, are dropped.
var brokenRules = []struct {
	rule    string
	status  int
	finding string
}{
	{`matches: [{path: {type: RegularExpression, value: "/a)(b"}}]`, 0, "matches[0].path.value: error parsing regexp"},
	{`matches: [{path: {type: Prefix, value: /a}}]`, 0, `use "PathPrefix"`},
	{`matches: [{path: {value: a}}]`, 0, "start with a slash"},
	{`matches: [{path: {value: /a/../b}}]`, 0, "not a plain path"},
	{`matches: [{method: get}]`, 0, `use "GET"`},
	{`matches: [{headers: [{name: "a b", value: c}]}]`, 0, "not a valid name"},
	{`matches: [` + strings.Repeat("{},", 65) + `]`, 0, "limit of 64"},
	{`filters: [{type: ExternalAuth}]`, 503, `filter of type "ExternalAuth"`},
	{`filters: [{type: ExternalAuth}]`, 503, `filter of type "ExternalAuth"`},
	{`backendRefs: [{name: web, port: 80, filters: [{type: URLRewrite, urlRewrite: {}}]}]`, 503, "backendRefs[0].filters[0]"},
	{`backendRefs: [{name: web, port: 80, weight: -1}]`, 500, "not a weight"},
	{`filters: [{type: RequestHeaderModifier}]`, 500, "settings are missing"},
	{`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: "b\r\nc: d"}]}}]`, 500, "control character"},
	{`filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: Content-Length, value: "0"}]}}]`, 500, "belongs to the connection"},
	{`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: host, value: "a b"}]}}]`, 500, "not a valid Host"},
	{`filters: [{type: RequestRedirect, requestRedirect: {statusCode: 200}}]`, 500, "not a redirect"},
	{`filters: [{type: RequestRedirect, requestRedirect: {hostname: "a/b"}}]`, 500, "not a host name"},
	{`filters: [{type: RequestRedirect, requestRedirect: {port: 65616}}]`, 500, "not a port"},
	{`filters: [{type: RequestRedirect, requestRedirect: {}}, {type: URLRewrite, urlRewrite: {}}]`, 500, "both redirected and rewritten"},
	{`filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: "/a HTTP/1.1"}}}]`, 500, "not a plain path"},
	{`filters: [{type: CORS, cors: {allowOrigins: ["https://a.test/"]}}]`, 500, "not an origin"},
	{`matches: [{path: {type: Exact, value: /a}}], filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}]`, 500, "only a PathPrefix"},
}

func TestBrokenRules(t *testing.T) {
	for _, c := range brokenRules {
		t.Run(c.finding, func(t *testing.T) {
			r := build(t, gateway("edge", plain), route("r", "{"+c.rule+"}", "{"+toWeb+"}"))
			mustFind(t, r, c.finding)
			equal(t, "faults", faults(r), []string{"r PartiallyInvalid=True UnsupportedValue"})
			got := rules(r)
			if sound := got[len(got)-1]; sound.Status != 0 || len(sound.Backends) != 1 {
				t.Errorf("the sound rule became %+v", sound)
			}
			if dropped := len(got) == 1; dropped != (c.status == 0) || got[0].Status != c.status {
				t.Errorf("%d rules, the first with status %d, want %d", len(got), got[0].Status, c.status)
			}
			alone := faults(build(t, gateway("edge", plain), route("r", "{"+c.rule+"}")))
			if len(alone) != 1 || !strings.HasPrefix(alone[0], "r Accepted=False") {
				t.Errorf("alone, the rule gives %v", alone)
			}
		})
	}
}

func TestRouteFindings(t *testing.T) {
	policy := func(name, target string) string {
		return object("gateway.networking.x-k8s.io/v1alpha1", "XBackendTrafficPolicy", name, `spec: {targetRefs: [{group: "", kind: Service, name: `+target+`}], sessionPersistence: {}}`)
	}
	degraded := []string{"r limpet.dev/Degraded=True UnsupportedValue"}
	for _, c := range []struct {
		finding         string
		objects, faults []string
	}{
		{`use "web"`, []string{route("r", "{backendRefs: [{name: wbe, port: 80}]}")}, []string{"r ResolvedRefs=False BackendNotFound"}},
		{"has no TCP port 99", []string{route("r", "{backendRefs: [{name: web, port: 99}]}")}, []string{"r ResolvedRefs=False BackendNotFound"}},
		{"create a ReferenceGrant in b", []string{route("r", "{backendRefs: [{namespace: b, name: web, port: 80}]}")}, []string{"r ResolvedRefs=False RefNotPermitted"}},
		{"only to Services", []string{route("r", "{backendRefs: [{kind: Pod, name: web, port: 80}]}")}, []string{"r ResolvedRefs=False InvalidKind"}},
		{"spec.rules[0].sessionPersistance: Limpet does not know", []string{route("r", "{sessionPersistance: {}}")}, degraded},
		{"spec.rules[0].retry", []string{route("r", "{retry: {attempts: 11}}")}, degraded},
		{"such as 1h30m", []string{route("r", "{timeouts: {request: 1.5s}}")}, degraded},
		{`"my shop" is not a valid name`, []string{route("r", "{sessionPersistence: {sessionName: my shop}}")}, degraded},
		{"needs an absoluteTimeout", []string{route("r", "{sessionPersistence: {cookieConfig: {lifetimeType: Permanent}}}")}, degraded},
		{"semicolon", []string{route("r", `{sessionPersistence: {cookie: {path: "/;Domain=test"}}}`)}, degraded},
		{"already has a meaning", []string{route("r", "{sessionPersistence: {type: Header, sessionName: Set-Cookie}}")}, degraded},
		{"Gateway app/typo is not in the files", []string{api("HTTPRoute", "r", "parentRefs: [{name: typo}]")}, nil},
		{"has no such listener", []string{api("HTTPRoute", "r", "parentRefs: [{name: edge, sectionName: x}]")}, []string{"r Accepted=False NoMatchingParent"}},
		{"allowedRoutes", []string{api("HTTPRoute", "b/r", "parentRefs: [{namespace: app, name: edge}]")}, []string{"r Accepted=False NotAllowedByListeners"}},
		{"not a host name", []string{api("HTTPRoute", "r", `parentRefs: [{name: edge}], hostnames: ["a.test:80"]`)}, []string{"r Accepted=False UnsupportedValue"}},
		{"app/old is older", []string{route("r", "{"+toWeb+"}"), policy("old", "web"), policy("new", "web")}, []string{"new Accepted=False Conflicted"}},
		{"Service app/gone does not exist", []string{route("r", "{backendRefs: [{name: gone, port: 80}]}"), policy("p", "gone")},
			[]string{"r ResolvedRefs=False BackendNotFound", "p Accepted=False TargetNotFound"}},
	} {
		t.Run(c.finding, func(t *testing.T) {
			r := build(t, append(c.objects, gateway("edge", plain))...)
			mustFind(t, r, c.finding)
			equal(t, "faults", faults(r), c.faults)
		})
	}
}

func TestWrongTypes(t *testing.T) {
	set := load(t, gateway("edge", plain), route("sound", "{"+toWeb+"}"))
	o := new(unstructured.Unstructured)
	if err := yaml.Unmarshal([]byte(strings.Replace(route("r", "{backendRefs: [{name: web, port: http}]}"), "AGE", "null", 1)), o); err != nil {
		t.Fatal(err)
	}
	field, cause, fix := gatewayapi.CheckTypes(o)
	equal(t, "problem", []string{field, cause, fix}, []string{"spec.rules.backendRefs.port", "a value of type string does not fit here", "write a number"})

	set.Apply(objects.Change{Ref: objects.HTTPRoute.RefOf(o), Object: o})
	r := compile.Compile(set, compile.Options{FromFiles: true})
	mustFind(t, r, field+": "+cause)
	equal(t, "hosts", hosts(r.Snapshot.Site), []string{"any: sound/"})
}

func TestRuleSettings(t *testing.T) {
	got := rules(build(t, gateway("edge", plain), route("r", `{timeouts: {request: 10s, backendRequest: 2s},
    backendRefs: [{name: web, port: 80, weight: 3}, {name: gone, port: 80}], filters: [
    {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Host, value: "in.test:81"}, {name: A, value: "1"}, {name: a, value: "2"}]}},
    {type: CORS, cors: {allowOrigins: ["https://*.a.test", "http://b.test:81"]}}]}`)))[0]
	equal(t, "timeout", got.Timeouts.Total, 2*time.Second)
	equal(t, "host", got.Filters.Host, "in.test:81")
	equal(t, "headers", got.Filters.RequestHeaders.Set, []snapshot.HeaderField{{Name: "A", Value: "1"}})
	equal(t, "weights", []int32{got.Backends[0].Weight, got.Backends[1].Weight}, []int32{3, 1})
	equal(t, "statuses", []int{got.Backends[0].Status, got.Backends[1].Status}, []int{0, 500})
	for origin, want := range map[string]bool{
		"https://x.y.a.test": true, "https://x.a.test:443": true, "http://b.test:81": true,
		"https://a.test": false, "https://x.a.test.evil": false, "http://x.a.test": false, "http://b.test": false, "": false,
	} {
		equal(t, origin, got.Filters.CORS.Origins.MatchString(origin), want)
	}
}

func TestGRPCMatches(t *testing.T) {
	got := rules(build(t, gateway("edge", plain), api("GRPCRoute", "r", `parentRefs: [{name: edge}], rules: [{`+toWeb+`, matches: [
    {}, {method: {method: Get}}, {method: {type: RegularExpression, service: "^a|b$"}}, {method: {service: pkg.Shop}}, {method: {service: pkg.Shop, method: Buy}}]}]`)))
	var described []string
	for _, r := range got {
		if equal(t, "protocol", r.Backends[0].Protocol, snapshot.H2C); r.Match.Regex != nil {
			described = append(described, r.Match.Regex.String())
		} else {
			described = append(described, r.Match.Path)
		}
	}
	equal(t, "matches", described, []string{"/pkg.Shop/Buy", "/pkg.Shop", "^(?:/(?:a|b)/(?:[^/]+))$", "^(?:/[^/]+/Get)$", "/"})
}

// FuzzRule checks that no rule panics, or gets text into a header that does not fit there.
func FuzzRule(f *testing.F) {
	for _, c := range brokenRules {
		f.Add(c.rule)
	}
	f.Add(toWeb + `, matches: [{path: {value: /a}}], sessionPersistence: {sessionName: s, absoluteTimeout: 1h, cookie: {path: /}}`)
	f.Fuzz(func(t *testing.T, rule string) {
		set := load(t, gateway("edge", plain))
		changes, _ := files.Decode("fuzz.yaml", []byte(strings.Replace(route("r", "{"+rule+"}"), "AGE", "null", 1)))
		for _, c := range changes {
			set.Apply(c)
		}
		for _, host := range compile.Compile(set, compile.Options{FromFiles: true}).Snapshot.Site.Hosts {
			for _, r := range host.Rules {
				texts := []string{r.Filters.Host}
				edits := []snapshot.HeaderEdit{r.Filters.RequestHeaders, r.Filters.ResponseHeaders}
				if c := r.Filters.CORS; c != nil {
					texts = append(texts, c.Methods, c.Headers, c.Expose)
				}
				if to := r.Filters.Redirect; to != nil {
					texts = append(texts, to.Scheme, to.Host)
				}
				for _, b := range r.Backends {
					edits = append(edits, b.RequestHeaders, b.ResponseHeaders)
					if c := b.Policy.Cookie; strings.ContainsAny(c.Name+c.Path, "; \r\n") {
						t.Errorf("cookie %+v", c)
					}
				}
				for _, e := range edits {
					for _, h := range slices.Concat(e.Set, e.Add) {
						texts = append(texts, h.Name, h.Value)
					}
				}
				if text := strings.Join(texts, " "); !httpguts.ValidHeaderFieldValue(text) {
					t.Errorf("headers %q", text)
				}
			}
		}
	})
}
