package gatewayapi

import (
	"fmt"
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
)

// A row says what Limpet makes of one part of the Gateway API.
type row struct {
	name  string
	level dialect.Level
	note  string
	// features are the conformance features that a GatewayClass claims for it.
	features []string
	// cause and fix are the finding for a part that is not supported. cause is a format.
	cause, fix string
}

// rows are in the order of the compatibility page.
var rows = []row{
	classParameters,
	{name: "Gateway listeners: HTTP, HTTPS", level: dialect.Different, note: "Ports 80 and 443 are served on `--http` and `--https`; others need `--gateway-ports`.",
		features: []string{"Gateway", "GatewayPort8080"}},
	{name: "Gateway listeners: TLS, TCP, UDP", level: dialect.Different, note: "Their ports need `--stream-ports`, but for TLS on 443. See [Gateway API](gateway-api.md#tls-tcp-and-udp-routes).",
		features: []string{"TLSRoute", "TCPRoute", "UDPRoute"}},
	terminatedTLS,
	otherProtocols,
	{name: "Gateway listeners: hostname, allowedRoutes", level: dialect.Supported, features: []string{"GatewayHTTPListenerIsolation", "GatewayHTTPSListenerDetectMisdirectedRequests"}},
	otherRoutes,
	listenerOptions,
	otherCertificates,
	{name: "Gateway addresses", level: dialect.Different, note: "Only those of `--publish-address` or `--gateway-addresses`.",
		features: []string{"GatewayAddressEmpty", "GatewayStaticAddresses"}},
	otherAddresses,
	infrastructure,
	gatewayParameters,
	{name: "Gateway tls.frontend", level: dialect.Supported, note: "See [Gateway API](gateway-api.md#client-certificates).",
		features: []string{"GatewayFrontendClientCertificateValidation", "GatewayFrontendClientCertificateValidationInsecureFallback"}},
	{name: "Gateway tls.backend", level: dialect.Supported, note: "See [TLS to pods](pod-tls.md#client-certificates).",
		features: []string{"GatewayBackendClientCertificate"}},
	{name: "Gateway allowedListeners, ListenerSet", level: dialect.Supported, note: "See [Gateway API](gateway-api.md#listenersets).", features: []string{"ListenerSet"}},
	defaultScope,
	defaultGateways,
	{name: "route parentRefs: sectionName, port", level: dialect.Supported, features: []string{"HTTPRouteParentRefPort", "HTTPRouteDestinationPortMatching"}},
	{name: "route hostnames", level: dialect.Different, note: "A host stays with the namespace that serves it. An HTTPRoute and a GRPCRoute conflict only on an equal hostname.",
		features: []string{"HTTPRoute", "GRPCRoute"}},
	{name: "route matches: path, method, headers, queryParams", level: dialect.Supported, note: "Expressions are RE2 and match the whole value. For paths they rank between Exact and PathPrefix.",
		features: []string{"HTTPRouteMethodMatching", "HTTPRouteQueryParamMatching"}},
	{name: "route rules: name", level: dialect.Supported, features: []string{"HTTPRouteNamedRouteRule", "GRPCRouteNamedRouteRule"}},
	{name: "route backendRefs: Service, weight", level: dialect.Supported, note: "In another namespace with a ReferenceGrant.",
		features: []string{"ReferenceGrant", "HTTPRouteBackendProtocolH2C", "HTTPRouteBackendProtocolWebSocket"}},
	otherBackends,
	{name: "route timeouts", level: dialect.Supported, note: "With `retry`, `backendRequest` bounds each attempt.",
		features: []string{"HTTPRouteRequestTimeout", "HTTPRouteBackendTimeout"}},
	{name: "route retry", level: dialect.Supported, note: "A session is retried on its own pod. See [Gateway API](gateway-api.md#retries).", features: []string{"HTTPRouteRetry"}},
	{name: "route sessionPersistence", level: dialect.Supported, note: "See [Gateway API](gateway-api.md#session-persistence)."},
	{name: "filter RequestHeaderModifier, ResponseHeaderModifier", level: dialect.Supported, note: "On rules and backends. Not for headers of the connection or its framing.",
		features: []string{"HTTPRouteBackendRequestHeaderModification", "HTTPRouteResponseHeaderModification"}},
	{name: "filter RequestRedirect, URLRewrite, CORS", level: dialect.Supported, note: "On rules.", features: []string{
		"HTTPRouteCORS", "HTTPRouteHostRewrite", "HTTPRoutePathRewrite", "HTTPRoutePathRedirect", "HTTPRoutePortRedirect", "HTTPRouteSchemeRedirect",
		"HTTPRoute303RedirectStatusCode", "HTTPRoute307RedirectStatusCode", "HTTPRoute308RedirectStatusCode",
	}},
	{name: "filter RequestRedirect, URLRewrite, CORS, RequestMirror on a backend", level: dialect.Closes},
	{name: "filter RequestMirror", level: dialect.Supported, note: "On rules. See [Gateway API](gateway-api.md#mirrors).",
		features: []string{"HTTPRouteRequestMirror", "HTTPRouteRequestMultipleMirrors", "HTTPRouteRequestPercentageMirror"}},
	{name: "filter ExternalAuth", level: dialect.Closes},
	{name: "filter ExtensionRef", level: dialect.Closes},
	{name: "XBackendTrafficPolicy, BackendLBPolicy sessionPersistence", level: dialect.Supported},
	retryConstraint,
	otherTargets,
	{name: "BackendTLSPolicy", level: dialect.Supported, note: "For Ingresses too. See [TLS to pods](pod-tls.md#backendtlspolicy).",
		features: []string{"BackendTLSPolicy", "BackendTLSPolicySANValidation"}},
	otherCAs,
	policyOptions,
}

// The rows that findings are made from.
var (
	classParameters = row{name: "GatewayClass parametersRef", level: dialect.Unsupported, note: "The class is not accepted, and its Gateways are not served.",
		cause: "Limpet takes no parameters from objects", fix: "remove the field, and use the flags of limpet serve"}
	otherProtocols = row{name: "Gateway listeners: other protocols", level: dialect.Unsupported,
		cause: "Limpet does not serve %.64q listeners", fix: "use HTTP, HTTPS, TLS, TCP or UDP"}
	terminatedTLS = row{name: "Gateway listeners: TLS in mode Terminate", level: dialect.Unsupported, note: "The listener is not served.",
		cause: "Limpet ends TLS only for HTTP", fix: "set tls.mode to Passthrough and end TLS in the pod, or use protocol HTTPS"}
	otherRoutes = row{name: "Gateway listeners: kinds of another protocol", level: dialect.Unsupported,
		cause: "Limpet does not serve routes of kind %.64q on a listener of protocol %s", fix: "use HTTPRoute or GRPCRoute for HTTP and HTTPS, and else the route that is named after the protocol"}
	listenerOptions = row{name: "Gateway listeners: tls.options", level: dialect.Unneeded,
		cause: "Limpet has no TLS options", fix: "remove the field"}
	otherCertificates = row{name: "Gateway certificates: kinds other than Secret", level: dialect.Unsupported,
		cause: "Limpet reads certificates only from Secrets", fix: "name a TLS Secret, and leave out group and kind"}
	otherAddresses = row{name: "Gateway addresses: types other than IPAddress", level: dialect.Unsupported, note: "The Gateway is not served, unless the value is one of `--publish-address`.",
		cause: "Limpet cannot take an address of type %.64q", fix: "remove it, and give the address to Limpet's own Service"}
	infrastructure = row{name: "Gateway infrastructure: labels, annotations", level: dialect.Unneeded, note: "Limpet creates no objects for a Gateway.",
		cause: "Limpet creates no objects for a Gateway", fix: "put the labels and annotations on Limpet's own Service"}
	gatewayParameters = row{name: "Gateway infrastructure: parametersRef", level: dialect.Unsupported, note: "The Gateway is not served.",
		cause: classParameters.cause, fix: classParameters.fix}
	defaultScope = row{name: "Gateway defaultScope", level: dialect.Unsupported,
		cause: "Limpet has no default Gateways", fix: "name this Gateway in each route's parentRefs"}
	defaultGateways = row{name: "route useDefaultGateways", level: dialect.Unsupported,
		cause: defaultScope.cause, fix: "name each Gateway in parentRefs"}
	otherBackends = row{name: "route backendRefs: other kinds", level: dialect.Unsupported, note: "Their share gets 500.",
		cause: "Limpet routes only to Services", fix: "name a Service, and leave out group and kind"}
	retryConstraint = row{name: "XBackendTrafficPolicy retryConstraint", level: dialect.Unsupported, note: "Each rule's `attempts` alone limit retries.",
		cause: "Limpet keeps no budget of retries", fix: "remove the field, and limit retry.attempts on the routes"}
	otherTargets = row{name: "policy targetRefs: kinds other than Service", level: dialect.Unsupported,
		cause: otherBackends.cause, fix: `use group "" and kind Service`}
	otherCAs = row{name: "caCertificateRefs: kinds other than ConfigMap and Secret", level: dialect.Unsupported,
		cause: "Limpet reads no CA from the kind %.64q of group %.64q", fix: `name a ConfigMap or a Secret, with group ""`}
	policyOptions = row{name: "BackendTLSPolicy options", level: dialect.Unneeded, cause: listenerOptions.cause, fix: "remove them"}
)

// Table returns what Limpet supports of the Gateway API.
func Table() (table dialect.Table) {
	for _, r := range rows {
		table = append(table, dialect.Support{Names: []string{r.name}, Level: r.level, Note: r.note})
	}
	return table
}

// features lists, in order, the conformance features that Limpet supports.
func features() (all []string) {
	for _, r := range rows {
		all = append(all, r.features...)
	}
	slices.Sort(all)
	return all
}

// at returns the row's problem at a field. The values are for its cause.
func (r row) at(field string, values ...any) *problem {
	return &problem{dialect.CodeUnsupported, field, fmt.Sprintf(r.cause, values...), r.fix}
}

// ignore reports a field that its object is served without, as gravely as the table says.
func (s subject) ignore(r row, field string) fault {
	if r.level == dialect.Unneeded {
		return s.warn(r.at(field))
	}
	return s.without(r.at(field))
}
