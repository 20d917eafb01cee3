package gatewayapi_test

import (
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

func cookies(t *testing.T, manifests ...string) (all []snapshot.Cookie) {
	t.Helper()
	for _, r := range rules(build(t, append(manifests, gateway("edge", plain))...)) {
		for _, b := range r.Backends {
			all = append(all, b.Policy.Cookie)
		}
	}
	return all
}

func sticky(matches, persistence string) string {
	return "{matches: [" + matches + "], sessionPersistence: " + persistence + ", " + toWeb + "}"
}

// Cookies in browsers are bound to these values: a release that changes one ends their sessions.
func TestScopesAreFixed(t *testing.T) {
	for rule, want := range map[string]string{
		"{name: cart, sessionPersistence: {}, " + toWeb + "}": "f1b8352ce5afd041",
		sticky("", "{}"): "7733f16d9e71d859",
		sticky("{path: {type: PathPrefix, value: /}}", "{}"): "7733f16d9e71d859",
		sticky(`{path: {type: Exact, value: /a}, method: GET, headers: [{name: H, value: x}], queryParams: [{name: q, type: RegularExpression, value: z}]},
      {path: {type: RegularExpression, value: /b}}`, "{}"): "843770556183053e",
	} {
		c := cookies(t, route("r", rule))[0]
		equal(t, rule, []string{c.Scope, c.Name}, []string{want, "limpet-" + want[:10]})
	}
}

func TestNamedRuleKeepsSessionsWhenItsMatchesChange(t *testing.T) {
	named := func(path string) snapshot.Cookie {
		return cookies(t, route("r", "{name: cart, matches: [{path: {value: "+path+"}}], sessionPersistence: {}, "+toWeb+"}"))[0]
	}
	equal(t, "cookie", named("/b"), named("/a"))
}

func TestShapes(t *testing.T) {
	const matches = "{path: {value: /shop/cart}}, {path: {type: Exact, value: /shop/pay}}"
	cookie := func(c snapshot.Cookie) snapshot.Cookie {
		c.HTTPOnly, c.SecureOnTLS, c.SameSite = true, true, "Lax"
		return c
	}
	for persistence, want := range map[string]snapshot.Cookie{
		"{sessionName: s, idleTimeout: 5m, absoluteTimeout: 1h}":                         cookie(snapshot.Cookie{Name: "s", Path: "/shop", Idle: 5 * time.Minute, Lifetime: time.Hour}),
		"{sessionName: s, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}": cookie(snapshot.Cookie{Name: "s", Path: "/shop", MaxAge: time.Hour, Lifetime: time.Hour}),
		"{absoluteTimeout: 1h, cookie: {name: s, path: /x, lifetimeType: Permanent}}":    cookie(snapshot.Cookie{Name: "s", Path: "/x", MaxAge: time.Hour, Lifetime: time.Hour}),
		"{cookie: {name: s}}":                              cookie(snapshot.Cookie{Name: "s", Path: "/"}),
		"{sessionName: __Host-s}":                          cookie(snapshot.Cookie{Name: "__Host-s", Path: "/", Secure: true}),
		"{type: Header}":                                   {Name: "Limpet-Session"},
		"{type: Header, sessionName: S, idleTimeout: 30s}": {Name: "S", Idle: 30 * time.Second},
		"{type: Header, header: {name: S}}":                {Name: "S"},
	} {
		got := cookies(t, route("r", sticky(matches, persistence)))[0]
		got.Scope = ""
		equal(t, persistence, got, want)
	}
}

func TestCookieNameStaysWithTheBroadestRule(t *testing.T) {
	broad, canary := sticky("{}", "{sessionName: s}"), sticky("{headers: [{name: canary, value: x}]}", "{sessionName: s}")
	before, after := cookies(t, route("r", broad)), cookies(t, route("r", canary, broad))
	equal(t, "the old rule's cookie", after[1], before[0])
	equal(t, "the new rule's name", after[0].Name, "s-"+after[0].Scope[:10])

	on := func(name, host string) string {
		return api("HTTPRoute", name, "parentRefs: [{name: edge}], hostnames: ["+host+"], rules: ["+broad+"]")
	}
	equal(t, "the name on another host", cookies(t, on("old", "z.test"), on("new", "a.test"))[0].Name, "s")
}

func TestAffinityPrecedence(t *testing.T) {
	keyed := func(name string) string {
		return object("v1", "Service", name, "spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}")
	}
	policy := object("gateway.networking.k8s.io/v1alpha2", "BackendLBPolicy", "p", `spec: {targetRefs: [{group: "", kind: Service, name: both}], sessionPersistence: {type: Header}}`)
	kinds := func(rule string) (all []snapshot.SourceKind) {
		for _, b := range rules(build(t, gateway("edge", plain), keyed("both"), keyed("own"), policy, route("r", rule)))[0].Backends {
			all = append(all, b.Policy.Sources[0].Kind)
		}
		return all
	}
	const backends = "backendRefs: [{name: web, port: 80}, {name: both, port: 80}, {name: own, port: 80}]"
	equal(t, "without the rule's", kinds("{"+backends+"}"), []snapshot.SourceKind{snapshot.IssuedHeader, snapshot.IssuedHeader, snapshot.ClientIP})
	equal(t, "with the rule's", kinds("{sessionPersistence: {}, "+backends+"}"), []snapshot.SourceKind{snapshot.IssuedCookie, snapshot.IssuedCookie, snapshot.IssuedCookie})
}

func TestTwoPortsOfOneServiceHaveTheirOwnSessions(t *testing.T) {
	c := cookies(t, route("r", "{sessionPersistence: {}, backendRefs: [{name: web, port: 80}, {name: web, port: 81}]}"))
	if c[0].Scope == c[1].Scope {
		t.Errorf("both have scope %s, so every session would return to the first", c[0].Scope)
	}
}
