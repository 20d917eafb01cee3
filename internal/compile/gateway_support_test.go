package compile

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
)

// A gatewaySample is the fields that it adds to each part of a sound configuration.
type gatewaySample struct{ class, gateway, listener, parent, route, rule, backend, policy, object string }

var gatewaySamples = map[string]gatewaySample{
	"GatewayClass parametersRef":                  {class: "parametersRef: {kind: K, name: p}"},
	"Gateway listeners: HTTP, HTTPS":              {},
	"Gateway listeners: TLS, TCP, UDP":            {listener: "{name: t, port: 443, protocol: TLS, tls: {mode: Passthrough}}"},
	"Gateway listeners: TLS in mode Terminate":    {listener: "{name: t, port: 443, protocol: TLS}"},
	"Gateway listeners: other protocols":          {listener: "{name: t, port: 81, protocol: SCTP}"},
	"Gateway listeners: hostname, allowedRoutes":  {listener: "{name: h, port: 80, protocol: HTTP, hostname: a.test, allowedRoutes: {namespaces: {from: All}}}"},
	"Gateway listeners: tls.options":              {listener: "{name: s, port: 443, protocol: HTTPS, tls: {options: {a: b}}}"},
	"Gateway addresses":                           {gateway: "addresses: [{type: IPAddress}]"},
	"Gateway infrastructure: labels, annotations": {gateway: "infrastructure: {labels: {a: b}}"},
	"Gateway infrastructure: parametersRef":       {gateway: "infrastructure: {parametersRef: {kind: K, name: p}}"},
	"Gateway tls.frontend":                        {gateway: "tls: {frontend: {default: {}}}"},
	"Gateway tls.backend":                         {gateway: "tls: {backend: {}}"},
	"Gateway allowedListeners, ListenerSet":       {gateway: "allowedListeners: {namespaces: {from: All}}"},
	"Gateway defaultScope":                        {gateway: "defaultScope: All"},
	"route parentRefs: sectionName, port":         {parent: "sectionName: http, port: 80"},
	"route hostnames":                             {route: "hostnames: [a.test]"},
	"route matches: path, method, headers, queryParams": {
		rule: "matches: [{path: {value: /a}, method: GET, headers: [{name: a, value: b}], queryParams: [{type: RegularExpression, name: a, value: b+}]}]",
	},
	"route backendRefs: Service, weight": {backend: "weight: 2"},
	"route backendRefs: other kinds":     {backend: "kind: ServiceImport"},
	"route timeouts":                     {rule: "timeouts: {request: 1s, backendRequest: 1s}"},
	"route retry":                        {rule: "retry: {}"},
	"route sessionPersistence":           {rule: "sessionPersistence: {}"},
	"filter RequestHeaderModifier, ResponseHeaderModifier": {
		rule: "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {}}]", backend: "filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {}}]",
	},
	"filter RequestRedirect, URLRewrite, CORS":                             {rule: "filters: [{type: URLRewrite, urlRewrite: {}}, {type: CORS, cors: {}}]"},
	"filter RequestRedirect, URLRewrite, CORS, RequestMirror on a backend": {backend: "filters: [{type: CORS, cors: {}}]"},
	"filter RequestMirror":                                                 {rule: "filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}}}]"},
	"filter ExternalAuth":                                                  {rule: "filters: [{type: ExternalAuth}]"},
	"filter ExtensionRef":                                                  {rule: "filters: [{type: ExtensionRef}]"},
	"XBackendTrafficPolicy, BackendLBPolicy sessionPersistence":            {policy: "sessionPersistence: {}"},
	"XBackendTrafficPolicy retryConstraint":                                {policy: "retryConstraint: {}"},
	"BackendTLSPolicy": {
		object: "{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: t}, spec: {targetRefs: [{kind: Service, name: web}], " +
			"validation: {hostname: web.test, wellKnownCACertificates: System}}}",
	},
	"route rules: name":                             {rule: "name: a"},
	"route useDefaultGateways":                      {route: "useDefaultGateways: All"},
	"Gateway addresses: types other than IPAddress": {gateway: "addresses: [{type: Hostname, value: a.test}]"},
	"Gateway certificates: kinds other than Secret": {
		listener: "{name: s, port: 443, protocol: HTTPS, tls: {certificateRefs: [{kind: ConfigMap, name: c}]}}",
	},
	"Gateway listeners: kinds of another protocol": {
		listener: "{name: k, port: 80, protocol: HTTP, hostname: k.test, allowedRoutes: {kinds: [{kind: TCPRoute}]}}",
	},
	"policy targetRefs: kinds other than Service": {
		object: "{apiVersion: gateway.networking.x-k8s.io/v1alpha1, kind: XBackendTrafficPolicy, metadata: {name: q}, spec: {targetRefs: [{kind: ServiceImport, name: web}]}}",
	},
	"caCertificateRefs: kinds other than ConfigMap and Secret": {
		object: "{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: t}, spec: {targetRefs: [{kind: Service, name: web}], " +
			"validation: {hostname: web.test, caCertificateRefs: [{kind: Bundle, name: ca}]}}}",
	},
	"BackendTLSPolicy options": {
		object: "{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: t}, spec: {targetRefs: [{kind: Service, name: web}], " +
			"validation: {hostname: web.test, wellKnownCACertificates: System}, options: {example.com/a: b}}}",
	},
}

func (s gatewaySample) manifests() string {
	return fmt.Sprintf(`apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
- {apiVersion: %[1]s, kind: GatewayClass, metadata: {name: c}, spec: {controllerName: limpet.dev/gateway, %[2]s}}
- {apiVersion: %[1]s, kind: Gateway, metadata: {name: g}, spec: {gatewayClassName: c, listeners: [{name: http, port: 80, protocol: HTTP}, %[3]s], %[4]s}}
- {apiVersion: %[1]s, kind: HTTPRoute, metadata: {name: r}, spec: {parentRefs: [{name: g, %[5]s}], rules: [{backendRefs: [{name: web, port: 80, %[6]s}], %[7]s}], %[8]s}}
- {apiVersion: gateway.networking.x-k8s.io/v1alpha1, kind: XBackendTrafficPolicy, metadata: {name: p}, spec: {targetRefs: [{kind: Service, name: web}], %[9]s}}
`, "gateway.networking.k8s.io/v1", s.class, s.listener, s.gateway, s.parent, s.backend, s.rule, s.route, s.policy)
}

func TestGatewaySupportIsWhatCompileDoes(t *testing.T) {
	for _, row := range gatewayapi.Table() {
		sample, ok := gatewaySamples[row.Names[0]]
		if !ok {
			t.Fatalf("%s has no sample", row.Names[0])
		}
		r, level := Compile(setOf(t, sample.manifests(), sample.object), Options{}), dialect.Supported
		for _, f := range r.Findings {
			if strings.Contains(f.Cause, "%") {
				t.Errorf("%s: the cause and its values do not fit: %s", row.Names[0], f.Cause)
			}
			switch {
			case f.Code == dialect.CodeGuardClosed && r.Snapshot.Site.Hosts[0].Rules[0].Status == http.StatusServiceUnavailable:
				level = dialect.Closes
			case f.Code == dialect.CodeUnsupported && f.Severity == finding.Warning:
				level = dialect.Unneeded
			case f.Code == dialect.CodeUnsupported:
				level = dialect.Unsupported
			}
		}
		if level != row.Level && (level != dialect.Supported || row.Level != dialect.Different) || level == dialect.Supported && len(r.Findings) > 0 {
			t.Errorf("%s is listed as %q, but is %q: %v", row.Names[0], row.Level, level, r.Findings)
		}
	}
}

func TestGatewayFindingsOfNoSupportComeFromTheTable(t *testing.T) {
	var makers []string
	files, _ := filepath.Glob("gatewayapi/*.go")
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(file, "_test.go") && strings.Contains(string(text), "CodeUnsupported") {
			makers = append(makers, filepath.Base(file))
		}
	}
	if len(makers) != 1 || makers[0] != "support.go" {
		t.Errorf("%v make such findings; add a row to support.go, so that the compatibility page has it", makers)
	}
}
