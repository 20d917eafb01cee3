package gatewayapi

import "limpet.dev/limpet/internal/compile/dialect"

// Table is what Limpet supports of the Gateway API.
var Table = dialect.Table{
	classParameters.Support,
	{Names: []string{"Gateway listeners: HTTP, HTTPS"}, Level: dialect.Different, Note: "Ports 80 and 443 are served on `--http` and `--https`; others need `--gateway-ports`."},
	{Names: []string{"Gateway listeners: TLS, TCP, UDP"}, Level: dialect.Unsupported, Note: "Use `limpet.dev/tls-passthrough` or `limpet.dev/listen`."},
	{Names: []string{"Gateway listeners: hostname, allowedRoutes"}, Level: dialect.Supported},
	listenerOptions.Support,
	{Names: []string{"Gateway addresses"}, Level: dialect.Different, Note: "Only those of `--publish-address` or `--gateway-addresses`."},
	infrastructure.Support,
	gatewayParameters.Support,
	{Names: []string{"Gateway tls.frontend"}, Level: dialect.Unsupported, Note: "A listener that asks for client certificates is not served."},
	{Names: []string{"Gateway tls.backend"}, Level: dialect.Supported, Note: "See [TLS to pods](pod-tls.md#client-certificates)."},
	listenerSets.Support,
	defaultScope.Support,
	{Names: []string{"route parentRefs: sectionName, port"}, Level: dialect.Supported},
	{Names: []string{"route hostnames"}, Level: dialect.Different, Note: "A host stays with the namespace that serves it. An HTTPRoute and a GRPCRoute conflict only on an equal hostname."},
	{Names: []string{"route matches: path, method, headers, queryParams"}, Level: dialect.Supported, Note: "Expressions are RE2 and match the whole value. For paths they rank between Exact and PathPrefix."},
	{Names: []string{"route backendRefs: Service, weight"}, Level: dialect.Supported, Note: "In another namespace with a ReferenceGrant."},
	otherBackends.Support,
	{Names: []string{"route timeouts"}, Level: dialect.Supported, Note: "The shorter of the two bounds the whole exchange."},
	retry.Support,
	{Names: []string{"route sessionPersistence"}, Level: dialect.Supported, Note: "See [Gateway API](gateway-api.md#session-persistence)."},
	{Names: []string{"filter RequestHeaderModifier, ResponseHeaderModifier"}, Level: dialect.Supported, Note: "On rules and backends. Not for headers of the connection or its framing."},
	{Names: []string{"filter RequestRedirect, URLRewrite, CORS"}, Level: dialect.Supported, Note: "On rules."},
	{Names: []string{"filter RequestRedirect, URLRewrite, CORS on a backend"}, Level: dialect.Closes},
	{Names: []string{"filter RequestMirror"}, Level: dialect.Closes},
	{Names: []string{"filter ExternalAuth"}, Level: dialect.Closes},
	{Names: []string{"filter ExtensionRef"}, Level: dialect.Closes},
	{Names: []string{"XBackendTrafficPolicy, BackendLBPolicy sessionPersistence"}, Level: dialect.Supported},
	retryConstraint.Support,
	{Names: []string{"BackendTLSPolicy"}, Level: dialect.Supported, Note: "For Ingresses too. See [TLS to pods](pod-tls.md#backendtlspolicy)."},
	policyOptions.Support,
}

// A gap is a row of the table that is not supported, with the words of its finding.
type gap struct {
	dialect.Support
	cause, fix string
}

var (
	classParameters = gap{dialect.Support{Names: []string{"GatewayClass parametersRef"}, Level: dialect.Unsupported, Note: "The class is not accepted, and its Gateways are not served."},
		"Limpet takes no parameters from objects", "remove the field, and use the flags of limpet serve"}
	gatewayParameters = gap{dialect.Support{Names: []string{"Gateway infrastructure: parametersRef"}, Level: dialect.Unsupported, Note: "The Gateway is not served."},
		classParameters.cause, classParameters.fix}
	infrastructure = gap{dialect.Support{Names: []string{"Gateway infrastructure: labels, annotations"}, Level: dialect.Unneeded, Note: "Limpet creates no objects for a Gateway."},
		"Limpet creates no objects for a Gateway", "put the labels and annotations on Limpet's own Service"}
	listenerOptions = gap{dialect.Support{Names: []string{"Gateway listeners: tls.options"}, Level: dialect.Unneeded},
		"Limpet has no TLS options", "remove the field"}
	listenerSets = gap{dialect.Support{Names: []string{"Gateway allowedListeners"}, Level: dialect.Unsupported, Note: "ListenerSets are not read."},
		"Limpet does not read ListenerSets", "move their listeners to spec.listeners"}
	defaultScope = gap{dialect.Support{Names: []string{"Gateway defaultScope"}, Level: dialect.Unsupported},
		"Limpet has no default Gateways", "name this Gateway in each route's parentRefs"}
	otherBackends = gap{dialect.Support{Names: []string{"route backendRefs: other kinds"}, Level: dialect.Unsupported, Note: "Their share gets 500."},
		"Limpet routes only to Services", "name a Service, and leave out group and kind"}
	retry = gap{dialect.Support{Names: []string{"route retry"}, Level: dialect.Unsupported, Note: "Only failed dials are retried, as `limpet.dev/on-failure` says."},
		"Limpet retries only a request that has not reached a pod", "remove the field; limpet.dev/on-failure on the Service governs failed dials"}
	retryConstraint = gap{dialect.Support{Names: []string{"XBackendTrafficPolicy retryConstraint"}, Level: dialect.Unsupported},
		retry.cause, retry.fix}
	policyOptions = gap{dialect.Support{Names: []string{"BackendTLSPolicy options"}, Level: dialect.Unneeded},
		listenerOptions.cause, "remove them"}
)

func (g gap) at(field string) *problem {
	return &problem{dialect.CodeUnsupported, field, g.cause, g.fix}
}

// ignore reports a field that its object is served without, as gravely as the table says.
func (s subject) ignore(g gap, field string) fault {
	if g.Level == dialect.Unneeded {
		return s.warn(g.at(field))
	}
	return s.without(g.at(field))
}
