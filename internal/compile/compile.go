// Package compile turns objects into a snapshot and findings. It is pure: the
// same objects give the same result on every replica, in serve and in doctor.
//
// A package for each dialect fills the model of package ir, and package resolve settles it.
package compile

import (
	"maps"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/compile/ingress"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/compile/others"
	"limpet.dev/limpet/internal/compile/resolve"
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
	// StreamPorts limits the annotation listen, and TLS, TCP and UDP listeners. With none, files may use any port, and a cluster none.
	StreamPorts []native.PortRange
	// ExternalNames allows ExternalName Services as backends.
	ExternalNames bool
	// DefaultCertificate, if set, is the Secret for names that have no other.
	DefaultCertificate finding.Ref
	// Certificates, if set, saves parsing the same Secrets at each compile. Its owner drops those that are no longer used.
	Certificates *ir.CertificateCache
	// KeepPaths fills [Result.Paths].
	KeepPaths bool

	Clients ClientOptions
	Nginx   nginx.Options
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
	// Paths are what became of their paths, if [Options.KeepPaths] is set.
	Paths []*ir.Path
	// PodBackends are the Pods that have a pool of their own; see [endpoints.PodPool].
	PodBackends []finding.Ref
	// External maps the pools of the ExternalName Services in use to their names.
	External map[string]string
	// Gateway is the status that Gateway API objects should have.
	Gateway []gatewayapi.Status
	// Claims are those on hosts and ports, from which the next [Options.Held] is made.
	Claims ownership.Outcome
	// Classes are all the IngressClasses.
	Classes []*networkingv1.IngressClass

	// links join the objects that can affect each other, and reads lead from each to its Secrets.
	links, reads []dialect.Link
	// isolated says that some object has been replaced by a placeholder.
	isolated bool
}

// Compile returns what the objects ask for. A bad object gives findings, and
// changes nothing for the others.
func Compile(set *objects.Set, opts Options) *Result {
	report := &dialect.Reporter{Set: set}
	services := native.Services(report)
	others.Services(services)
	m := &ir.Model{
		Reporter: report,
		Services: ir.NewServices(report, services, opts.ExternalNames),
		Secrets:  ir.NewSecrets(report, opts.Certificates),
		Gateways: native.Gateways(report),
		Held:     opts.Held.Ranks(),
	}
	listen := native.ListenOptions{Allowed: opts.StreamPorts, FromFiles: opts.FromFiles, Reserved: opts.Gateway.Ports}
	opts.Gateway.StreamPorts = listen.Allows
	native.Listen(m, services, listen)
	native.CheckHolds(report, services, opts.FromFiles)

	// Hosts are settled first, so that an object has no say on one that it has lost.
	classes := opts.IngressClasses
	if len(classes) == 0 {
		classes = []string{DefaultClass}
	}
	ingress.Claim(m, classes, opts.FromFiles && len(opts.IngressClasses) == 0)
	aliases := nginx.ClaimAliases(m)
	gateways := gatewayapi.Read(m, opts.Gateway, opts.FromFiles)
	owners := resolve.Claims(m, opts.Held, opts.SharedHosts)

	// Each step outranks those before it.
	ingress.Route(m)
	gateways.Route(owners.Foreign)
	gke.Apply(m)
	others.Apply(m)
	front := nginx.Apply(m, nginx.Setup{Options: opts.Nginx, FromFiles: opts.FromFiles, HTTPSOff: opts.Gateway.HTTPS.Off, Clients: opts.Clients.HTTP})
	native.Apply(m)
	aliases.Route(m)
	gateways.ApplyTLSPolicies()

	compiled := resolve.Snapshot(m, owners, opts.DefaultCertificate)
	gateways.ApplyClientCertificates()
	compiled.Site.Front = front
	checkClientAddresses(report, compiled, opts.Clients)
	checkKeys(report, compiled)

	result := &Result{
		Snapshot:    compiled,
		Findings:    finding.Sort(m.Findings),
		Secrets:     targetsOf(m.Secrets.Reads),
		PodBackends: slices.SortedFunc(maps.Keys(m.Services.PodBackends), finding.Ref.Compare),
		External:    m.Services.External,
		Gateway:     gateways.Statuses(),
		Claims:      m.Outcome,
		Classes:     objects.IngressClass.All(set),
		links:       links(m, services, compiled),
		reads:       m.Secrets.Reads,
	}
	if opts.KeepPaths {
		result.Paths = m.Paths()
	}
	for _, in := range m.Ingresses {
		result.Ingresses = append(result.Ingresses, in.Ingress)
	}
	return result
}
