package gatewayapi_test

import (
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestRetriesAreBoundedAndTimedByAttempt(t *testing.T) {
	r := build(t, gateway("edge", plain), route("r", "{retry: {codes: [503, 200], attempts: 99, backoff: 1s}, timeouts: {request: 9s, backendRequest: 2s}, "+toWeb+"}"))
	rule := rules(r)[0]
	equal(t, "retry", *rule.Retry, snapshot.Retry{Attempts: 10, Backoff: time.Second, Codes: []int{503}, Errors: true, Timeouts: true, AnyMethodOnCodes: true})
	equal(t, "timeouts", []time.Duration{rule.Timeouts.Total, rule.Timeouts.Attempt}, []time.Duration{9 * time.Second, 2 * time.Second})
	mustFind(t, r, "10 retries, not 99")
	mustFind(t, r, "retry.codes[1]")
}

func TestARuleIsServedWithoutAMirrorThatCannotBeUsed(t *testing.T) {
	mirror := func(namespace, share string) string {
		return "{type: RequestMirror, requestMirror: {backendRef: {namespace: " + namespace + ", name: web, port: 80}, " + share + "}}, "
	}
	r := build(t, gateway("edge", plain),
		api("ReferenceGrant", "a/g", `from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: app}], to: [{group: "", kind: Service}]`),
		route("r", "{filters: ["+mirror("a", "percent: 20")+mirror("b", "")+mirror("app", "fraction: {numerator: 0, denominator: 0}")+"], "+toWeb+"}"))
	rule := rules(r)[0]
	if m := rule.Filters.Mirrors; rule.Status != 0 || len(m) != 1 || m[0].Pool != "a/web" || m[0].Numerator != 20 || m[0].Denominator != 100 {
		t.Errorf("the rule is %+v", rule)
	}
	equal(t, "faults", faults(r), []string{"r ResolvedRefs=False RefNotPermitted", "r limpet.dev/Degraded=True UnsupportedValue"})
}
