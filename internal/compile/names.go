package compile

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/model/finding"
)

// What the callers of this package need of those below it.
type (
	// An Agent compiles Services for the node agent.
	Agent = nodeagent.Compiler
	// A CertificateCache saves parsing the same Secrets at each compile.
	CertificateCache = ir.CertificateCache
)

// The annotations and the finding that a change of pods concerns.
const (
	AnnotationDrain  = native.AnnotationDrain
	AnnotationListen = native.AnnotationListen
	CodeBadEndpoint  = dialect.CodeBadEndpoint
)

// PoolName returns the name of a Service's pool.
func PoolName(namespace, service string) string { return ir.PoolName(namespace, service) }

// PodPoolName returns the name of a Pod backend's pool.
func PodPoolName(pod finding.Ref) string { return ir.PodPoolName(pod) }

// ClassOf returns the class that an Ingress names, or "".
func ClassOf(object *networkingv1.Ingress) string { return ir.ClassOf(object) }

// AgentTakes reports whether a Service asks for the node agent, and can have it.
func AgentTakes(service *corev1.Service) bool { return nodeagent.Takes(service) }
