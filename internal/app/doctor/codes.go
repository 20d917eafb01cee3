package doctor

import (
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
)

// CodeClientHidden is also made from what stands in front of a Service.
const CodeClientHidden = dialect.CodeClientHidden

// The findings that only doctor makes. docs/doctor.md lists every code.
const (
	CodeHeadless        finding.Code = "clientip-headless"
	CodeSeveralPorts    finding.Code = "clientip-several-ports"
	CodeBypassed        finding.Code = "clientip-bypassed"
	CodeSticksToNode    finding.Code = "gke-sticks-to-node"
	CodeSticksToService finding.Code = "sticks-to-service"
	CodeServicePerPod   finding.Code = "service-per-pod"
	CodePodBackend      finding.Code = "pod-backend-unsupported"
	CodeOtherController finding.Code = "annotation-for-other-class"
	CodeCookiePath      finding.Code = "cookie-path-misses-route"
	CodeCookieDomain    finding.Code = "cookie-domain-misses-host"
	CodeRemovedAPI      finding.Code = "removed-api-version"
	CodeKindNotServed   finding.Code = "kind-not-served"
	CodeConfigMapLost   finding.Code = "nginx-configmap-lost"
	CodeNoPods          finding.Code = "no-ready-pods"
	CodeNoCookieSecret  finding.Code = "replicas-need-cookie-secret"
)
