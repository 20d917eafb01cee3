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
	"limpet.dev/limpet/internal/model/objects"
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
	// elsewhere has the kinds on which other code reads it.
	elsewhere []string
}

// table has every annotation, in the order in which they apply.
var table = []annotation{
	{name: AnnotationAffinity, policy: sets(ParseSources, func(p *snapshot.Policy, sources []snapshot.Source) { p.Sources = sources })},
	{name: AnnotationCookie, policy: readCookie, elsewhere: []string{string(objects.HTTPRoute), string(objects.GRPCRoute)}},
	{name: AnnotationTimeout, policy: sets(dialect.ParseTimeout, func(p *snapshot.Policy, d time.Duration) { p.Timeout, p.Cookie.Idle = d, d })},
	{name: AnnotationOnFailure, policy: sets(parseOnFailure, func(p *snapshot.Policy, v snapshot.Policy) { p.OnFailure, p.Wait = v.OnFailure, v.Wait })},
	{name: AnnotationOnMissingKey, policy: sets(parseOnMissingKey, func(p *snapshot.Policy, reject bool) { p.RejectMissing = reject })},
	{name: AnnotationEnds, policy: sets(parseEnds, func(p *snapshot.Policy, last bool) { p.EndsWithLastConnection = last })},
	{name: AnnotationPlacement, onService: sets(parsePlacement, func(s *ir.Service, v affinity.Placement) { s.Balance.Placement = v })},
	{name: AnnotationMaxSessions, onService: sets(parseMaxSessions, func(s *ir.Service, n int) { s.Balance.MaxSessions = n })},
	{name: AnnotationProxyProtocol, onService: sets(parseProxyProtocol, func(s *ir.Service, v uint8) { s.ProxyProtocol = v }), onPath: readProxyProtocol},
	{name: AnnotationPassthrough, onPath: sets(dialect.ParseSwitch, func(p *ir.Path, on bool) { p.Passthrough = p.Passthrough || on })},

	{name: AnnotationListen, elsewhere: []string{string(objects.Service)}}, // Listen
	{name: AnnotationPodHost, elsewhere: onIngress},                        // podHost
	{name: AnnotationPodPath, elsewhere: onIngress},                        // podPath
	{name: AnnotationKeepHeaders, elsewhere: onIngress},                    // RequestHeaders
	{name: AnnotationTLSRedirect, elsewhere: onIngress},                    // package nginx, beside its own
	{name: AnnotationAuthCA, elsewhere: onIngress},                         // the same
	{name: AnnotationAuthVerify, elsewhere: onIngress},                     // the same
	{name: AnnotationDrain, elsewhere: []string{string(objects.Pod)}},      // package endpoints
	{name: gatewayapi.AnnotationSharedAddress, elsewhere: []string{string(objects.Gateway)}},
}

var onIngress = []string{string(objects.Ingress)}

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

// readProxyProtocol lets an Ingress's version outrank its Service's.
func readProxyProtocol(r *dialect.Reporter, n dialect.Annotations, name string, paths ...*ir.Path) {
	for _, p := range paths {
		p.ProxyProtocol = func() uint8 {
			version, given := dialect.Parse(r, n, name, parseProxyProtocol)
			if !given && p.Service != nil {
				return p.Service.ProxyProtocol
			}
			return version
		}
	}
}
