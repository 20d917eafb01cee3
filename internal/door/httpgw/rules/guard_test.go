package rules

import (
	"encoding/base64"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestAPasswordIsHashedOnce(t *testing.T) {
	g := newGateway(t, Options{})
	serve := func(users map[string]string) {
		r := to("/", "web")
		r.Filters.Guard = &snapshot.Guard{Basic: &snapshot.BasicAuth{Users: users}}
		g.serve(r)
	}
	as := func(credentials string) string {
		return "authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
	}
	serve(map[string]string{"ali": "{PLAIN}one"})
	g.expect(map[string]string{"/ | " + as("ali:one"): "web /"})

	serve(map[string]string{"ali": "{PLAIN}one"})
	equal(t, "the step under a new snapshot", g.x.Begin(g.router, g.request("/", as("ali:one"))), Forward)
	g.x.End(200, 0, 0, nil)
	g.expect(map[string]string{"/ | " + as("ali:two"): "401 unauthorized", "/ | " + as("nobody:one"): "401 unauthorized"})

	serve(map[string]string{"ali": "{PLAIN}two"})
	g.expect(map[string]string{"/ | " + as("ali:one"): "401 unauthorized", "/ | " + as("ali:two"): "web /"})
}
