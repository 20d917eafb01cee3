// Package native reads Services, and Limpet's own annotations, which outrank every other dialect.
package native

import (
	"fmt"
	"strconv"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Limpet's own annotations.
const (
	AnnotationPrefix = "limpet.dev/"

	AnnotationAffinity      = AnnotationPrefix + "affinity"
	AnnotationTimeout       = AnnotationPrefix + "affinity-timeout"
	AnnotationCookie        = AnnotationPrefix + "cookie"
	AnnotationOnFailure     = AnnotationPrefix + "on-failure"
	AnnotationOnMissingKey  = AnnotationPrefix + "on-missing-key"
	AnnotationEnds          = AnnotationPrefix + "ends"
	AnnotationPlacement     = AnnotationPrefix + "placement"
	AnnotationMaxSessions   = AnnotationPrefix + "max-sessions"
	AnnotationAppHeaders    = AnnotationPrefix + "app-headers"
	AnnotationListen        = AnnotationPrefix + "listen"
	AnnotationProxyProtocol = AnnotationPrefix + "proxy-protocol"
	AnnotationPodHost       = AnnotationPrefix + "pod-host"
	AnnotationPodPath       = AnnotationPrefix + "pod-path"
	AnnotationPassthrough   = AnnotationPrefix + "tls-passthrough"
	AnnotationTLSRedirect   = AnnotationPrefix + "tls-redirect"
	AnnotationAuthCA        = AnnotationPrefix + "auth-url-ca"
	AnnotationAuthVerify    = AnnotationPrefix + "auth-url-verify"
	AnnotationKeepHeaders   = AnnotationPrefix + "keep-headers"
	AnnotationDrain         = AnnotationPrefix + "drain"
)

// An annotation is a row of the table. Each reader makes it valid on the kinds that have its target.
type annotation struct {
	name string
	// policy reads it on a Service and on an Ingress, which outranks the Service.
	policy    reader[snapshot.Policy]
	onService reader[ir.Service]
	onPath    reader[ir.Path]
	// onIngress runs after the others, and may add paths.
	onIngress func(m *ir.Model, in *ir.Ingress)
	// onRoute gets the rules of an HTTPRoute or a GRPCRoute that issue a cookie.
	onRoute   reader[ir.CookieRule]
	onGateway reader[ir.Gateway]
	onPod     reader[affinity.Pod]
}

// table has every annotation, in the order in which they apply.
var table = []annotation{
	{name: AnnotationAffinity, policy: sets(ParseSources, func(p *snapshot.Policy, sources []snapshot.Source) { p.Sources = sources })},
	{name: AnnotationCookie, policy: readCookie, onRoute: readRouteCookie},
	{name: AnnotationTimeout, policy: sets(dialect.ParseTimeout, func(p *snapshot.Policy, d time.Duration) { p.Timeout, p.Cookie.Idle = d, d })},
	{name: AnnotationOnFailure, policy: sets(parseOnFailure, func(p *snapshot.Policy, v snapshot.Policy) { p.OnFailure, p.Wait = v.OnFailure, v.Wait })},
	{name: AnnotationOnMissingKey, policy: sets(parseOnMissingKey, func(p *snapshot.Policy, reject bool) { p.RejectMissing = reject })},
	{name: AnnotationEnds, policy: sets(parseEnds, func(p *snapshot.Policy, last bool) { p.EndsWithLastConnection = last })},
	{name: AnnotationPlacement, onService: sets(parsePlacement, func(s *ir.Service, v affinity.Placement) { s.Balance.Placement = v })},
	{name: AnnotationMaxSessions, onService: sets(parseMaxSessions, func(s *ir.Service, n int) { s.Balance.MaxSessions = n })},
	{name: AnnotationAppHeaders, onService: sets(dialect.ParseSwitch, func(s *ir.Service, on bool) { s.AppHeaders = on })},
	{name: AnnotationProxyProtocol, onService: sets(parseProxyProtocol, func(s *ir.Service, v uint8) { s.ProxyProtocol = v }),
		onPath: sets(parseProxyProtocol, func(p *ir.Path, v uint8) { p.ProxyProtocol = v })},
	{name: AnnotationPassthrough, onPath: sets(dialect.ParseSwitch, func(p *ir.Path, on bool) { p.Passthrough = p.Passthrough || on })},
	{name: AnnotationListen, onService: sets(splitListen, func(s *ir.Service, entries []string) { s.Listen = entries })},
	{name: AnnotationHold, onService: readHold},
	{name: AnnotationHoldIdle, onService: readHoldIdle},
	{name: AnnotationHoldMaxPods, onService: readHoldMaxPods},
	{name: AnnotationKeepHeaders, onPath: sets(parseKeptHeaders, keepHeaders)},
	{name: AnnotationTLSRedirect, onPath: sets(dialect.ParseSwitch, redirectToTLS)},
	{name: AnnotationAuthVerify, onPath: readAuthVerify},
	{name: AnnotationAuthCA, onIngress: readAuthCA},
	{name: AnnotationPodHost, onIngress: readPodHost},
	{name: AnnotationPodPath, onIngress: readPodPath},
	{name: gatewayapi.AnnotationSharedAddress, onGateway: sets(dialect.ParseSwitch, func(g *ir.Gateway, on bool) { g.SharesAddress = on })},
	{name: AnnotationDrain, onPod: sets(dialect.ParseSwitch, drain)},
}

var (
	parsePlacement     = dialect.OneOf(map[string]affinity.Placement{"hash": affinity.Hash, "least-sessions": affinity.LeastSessions})
	parseProxyProtocol = dialect.OneOf(map[string]uint8{"none": 0, "v1": 1, "v2": 2})
)

func parseMaxSessions(text string) (int, *dialect.Problem) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return 0, dialect.Bad(fmt.Sprintf("%.60q is not a positive whole number", text), `write the most sessions that one pod may have, such as "100"`)
	}
	return int(n), nil
}

func redirectToTLS(p *ir.Path, wanted bool) {
	if !wanted || !p.IsACME() {
		p.Rule.Filters.RequireTLS, p.Rule.Filters.PreferTLS = wanted, false
	}
}

func drain(pod *affinity.Pod, on bool) {
	if on {
		pod.State = min(pod.State, affinity.Draining)
	}
}
