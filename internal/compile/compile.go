// Package compile turns objects into a snapshot and findings. It is pure: the
// same objects give the same result on every replica, in serve and in doctor.
package compile

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// DefaultClass is the ingress class that is served when none is named.
const DefaultClass = "limpet"

// Options are the operator's choices.
type Options struct {
	// FromFiles says that the objects are the operator's own files, not a cluster's tenants'.
	FromFiles bool
	// IngressClasses are those served. With none, that is every class from files
	// and DefaultClass from a cluster.
	IngressClasses []string
	// SharedHosts may be used by any namespace: a name, *.name for all below it,
	// * for rules without a host, or "all".
	SharedHosts []string
	// Held are the claims that were granted before. They outrank older objects.
	Held ownership.Record
	// StreamPorts limits the annotation listen. With none, files may use any port, and a cluster none.
	StreamPorts []PortRange
	// ExternalNames allows ExternalName Services as backends.
	ExternalNames bool
	// DefaultCertificate, if set, is the Secret for names that have no other.
	DefaultCertificate finding.Ref
	// Certificates, if set, saves parsing the same Secrets at each compile.
	Certificates *CertificateCache

	Clients ClientOptions
	Nginx   NginxOptions
	Gateway gatewayapi.Options
}

// A Result is all that follows from a set of objects, apart from the pools' pods.
type Result struct {
	Snapshot *snapshot.Snapshot
	Findings []finding.Finding
	// Secrets are the Secrets and ConfigMaps in use, whether they exist or not.
	Secrets []finding.Ref
	// Ingresses are those of our classes.
	Ingresses []*networkingv1.Ingress
	// PodBackends are the Pods that have a pool of their own; see [PodPool].
	PodBackends []finding.Ref
	// External maps the pools of the ExternalName Services in use to their names.
	External map[string]string
	// Gateway is the status that Gateway API objects should have.
	Gateway []gatewayapi.Status
	// Claims are those on hosts and ports, from which the next [Options.Held] is made.
	Claims ownership.Outcome
	// Classes are all the IngressClasses.
	Classes []*networkingv1.IngressClass
}

// A builder is the state of one compile, which the dialects fill in a fixed order.
type builder struct {
	reporter
	opts     Options
	result   Result
	snapshot snapshot.Snapshot

	services    map[finding.Ref]*service
	owners      hostOwners
	held        ownership.Ranks
	secrets     map[finding.Ref]bool
	podBackends map[finding.Ref]bool
	hints       map[string]*serviceHints // by namespace
	userFiles   map[userSource]*userFile
	// ownPaths counts the rules at the start of each Ingress host that name it, and not a wider one.
	ownPaths map[string]int
}

// A service is a Service with what its annotations compiled to.
type service struct {
	snapshot.Service
	object        *corev1.Service
	proxyProtocol uint8
}

// Compile returns what the objects ask for. A bad object gives findings, and
// changes nothing for the others.
func Compile(set *objects.Set, opts Options) *Result {
	if opts.Certificates == nil { // many Ingresses may name one Secret
		opts.Certificates = new(CertificateCache)
	}
	b := &builder{
		reporter:    reporter{set: set},
		opts:        opts,
		result:      Result{External: map[string]string{}},
		services:    map[finding.Ref]*service{},
		held:        opts.Held.Ranks(),
		secrets:     map[finding.Ref]bool{},
		podBackends: map[finding.Ref]bool{},
		hints:       map[string]*serviceHints{},
		userFiles:   map[userSource]*userFile{},
		ownPaths:    map[string]int{},
	}
	b.compileServices()

	ingresses := b.servedIngresses()
	gateways := gatewayapi.Read(set, gatewayCore{b}, opts.Gateway, opts.FromFiles)
	b.settleHosts(append(ingressClaims(ingresses), gatewayClaims(gateways)...))
	routes := b.ingressRoutes(ingresses)
	b.requestHeaders(routes)
	b.gke(routes)
	routes = b.nginx(ingresses, routes)
	routes = b.limpetAnnotations(routes)
	b.applyTLSPolicies(routes, gateways)
	built := gateways.Build(gatewayCore{b})
	b.assembleHosts(b.passthroughs(routes, built))
	b.gateway(built)
	b.assignCertificates(ingresses, built.Site.Certificates)
	b.settleCookies(routes, gateways)
	b.checkClientAddresses()

	opts.Certificates.keep(b.secrets)
	result, compiled := b.result, b.snapshot // copies, so that the builder can be collected
	result.Snapshot = &compiled
	result.Findings = finding.Sort(b.findings)
	result.Secrets = slices.SortedFunc(maps.Keys(b.secrets), finding.Ref.Compare)
	result.PodBackends = slices.SortedFunc(maps.Keys(b.podBackends), finding.Ref.Compare)
	return &result
}

// secret returns a Secret, and notes that it is in use so that a source loads it.
func (b *builder) secret(namespace, name string) (*corev1.Secret, bool) {
	b.secrets[objects.Secret.Ref(namespace, name)] = true
	return objects.Secret.Get(b.set, namespace, name)
}
