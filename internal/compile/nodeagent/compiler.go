// Package nodeagent compiles Services for the node agent, apart from the gateway and one change at a time.
package nodeagent

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// The node agent's findings.
const (
	// CodeAgentSkipped is for a Service that can only be meant for another door.
	CodeAgentSkipped finding.Code = "agent-skipped"
	// CodeAgentLeft is for a Service, port or address that is left to kube-proxy.
	CodeAgentLeft finding.Code = "agent-left-to-kube-proxy"
	// CodeAgentIgnored is for a setting that is without effect on a Service that the agent serves.
	CodeAgentIgnored finding.Code = "agent-setting-ignored"
)

// A Compiler compiles Services for the node agent, one change at a time: the work
// is that of the Services concerned. The zero value is ready.
type Compiler struct {
	set      objects.Set
	services map[finding.Ref]*agentService
	// claims has every Service's sockets, so that the agent, which sees packets
	// first, never takes those that kube-proxy serves for another Service.
	claims map[snapshot.Socket][]socketClaim
}

// An Update is the new state of one Service.
type Update struct {
	Ref finding.Ref
	// Service is nil if the Service is gone or is kube-proxy's.
	Service  *snapshot.NodeService
	Findings []finding.Finding
}

// A socketClaim is a frontend that a Service asks for.
type socketClaim struct {
	snapshot.Frontend
	owner *corev1.Service
	field string
}

// Apply takes in changes, and returns the Services that they concern, by name.
func (a *Compiler) Apply(changes []objects.Change) []Update {
	edited, concerned := map[finding.Ref]bool{}, map[finding.Ref]bool{}
	nodes := map[string]bool{}
	for _, c := range changes {
		before := a.set.Apply(c)
		for _, o := range []objects.Object{before, c.Object} {
			switch o := o.(type) {
			case *corev1.Service:
				edited[c.Ref] = true
			case *discoveryv1.EndpointSlice:
				concerned[objects.ServiceOf(o)] = true
			case *corev1.Node:
				nodes[o.Name] = true
			}
		}
		if c.Ref.Kind == string(objects.Pod) && !objects.SameAnnotations(before, c.Object) {
			a.markServices(c.Ref.Namespace, func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && e.TargetRef.Name == c.Ref.Name }, concerned)
		}
	}
	if len(nodes) > 0 { // one search for all: an upgrade may cordon a whole pool of nodes at once
		a.markServices("", func(e discoveryv1.Endpoint) bool { return e.NodeName != nil && nodes[*e.NodeName] }, concerned)
	}
	for ref := range edited {
		a.reclaim(&a.set, ref, concerned)
	}
	var updates []Update
	for _, ref := range slices.SortedFunc(maps.Keys(concerned), finding.Ref.Compare) {
		if s := a.services[ref]; edited[ref] || s != nil && s.taken {
			updates = append(updates, a.update(&a.set, ref))
		}
	}
	return updates
}

// Findings returns what the node agent would leave undone for the Services
// that it can take. It repeats nothing that the gateway's compile finds.
func Findings(set *objects.Set) []finding.Finding {
	var a Compiler
	concerned := map[finding.Ref]bool{}
	for _, object := range objects.Service.All(set) {
		a.reclaim(set, objects.Service.RefOf(object), concerned)
	}
	var findings []finding.Finding
	for ref := range concerned {
		findings = append(findings, a.update(set, ref).Findings...)
	}
	return finding.Sort(slices.DeleteFunc(findings, func(f finding.Finding) bool {
		return f.Code != CodeAgentLeft && f.Code != CodeAgentIgnored && f.Code != panics.Code
	}))
}

// Takes reports whether a Service asks for the node agent, and can have it.
func Takes(service *corev1.Service) bool {
	return compileAgentService(new(objects.Set), service).taken
}

// markServices marks those with such an endpoint, in one namespace or in all. It searches,
// because drain marks and cordons change far too rarely to earn an index.
func (a *Compiler) markServices(namespace string, names func(discoveryv1.Endpoint) bool, concerned map[finding.Ref]bool) {
	for ref, s := range a.services {
		if !s.taken || namespace != "" && ref.Namespace != namespace {
			continue
		}
		for _, slice := range a.set.Slices(ref.Namespace, ref.Name) {
			if slices.ContainsFunc(slice.Endpoints, names) {
				concerned[ref] = true
			}
		}
	}
}

// reclaim compiles a Service's own object again, and marks it and those that claim its sockets as concerned.
func (a *Compiler) reclaim(set *objects.Set, ref finding.Ref, concerned map[finding.Ref]bool) {
	if a.services == nil {
		a.services, a.claims = map[finding.Ref]*agentService{}, map[snapshot.Socket][]socketClaim{}
	}
	concerned[ref] = true
	if old := a.services[ref]; old != nil {
		for _, c := range old.claims {
			a.setClaims(c.Socket, slices.DeleteFunc(a.claims[c.Socket], func(o socketClaim) bool { return o.owner == c.owner }), concerned)
		}
		delete(a.services, ref)
	}
	if object, ok := objects.Service.Get(set, ref.Namespace, ref.Name); ok {
		s := isolatedAgentService(set, object)
		a.services[ref] = s
		for _, c := range s.claims {
			a.setClaims(c.Socket, append(a.claims[c.Socket], c), concerned)
		}
	}
}

func (a *Compiler) setClaims(socket snapshot.Socket, claims []socketClaim, concerned map[finding.Ref]bool) {
	slices.SortStableFunc(claims, func(x, y socketClaim) int {
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), objects.ByAge(x.owner, y.owner))
	})
	for _, c := range claims {
		concerned[objects.Service.RefOf(c.owner)] = true
	}
	if a.claims[socket] = claims; len(claims) == 0 {
		delete(a.claims, socket)
	}
}

// update joins a compiled Service with the sockets that it has won, and its pods.
func (a *Compiler) update(set *objects.Set, ref finding.Ref) (u Update) {
	defer panics.Compile.Recover(func() { u = Update{Ref: ref, Findings: leftToKubeProxy(set, ref)} })
	s := a.services[ref]
	if s == nil {
		return Update{Ref: ref}
	}
	if !s.taken {
		return Update{Ref: ref, Findings: s.findings}
	}
	service := s.NodeService
	r := &dialect.Reporter{Set: set}
	service.Pods, r.Findings = endpoints.Pods(set, ref.Namespace, ref.Name)
	r.Findings = append(r.Findings, s.findings...)
	for _, c := range s.claims {
		if winner := a.claims[c.Socket][0]; winner == c {
			service.Frontends = append(service.Frontends, c.Frontend)
		} else if winner.owner != c.owner {
			socketTaken(r, c, winner)
		}
	}
	if !checkAgentPods(r, ref, s.ports, service.Pods) || len(service.Frontends) == 0 {
		return Update{Ref: ref, Findings: finding.Sort(r.Findings)}
	}
	return Update{Ref: ref, Service: &service, Findings: finding.Sort(r.Findings)}
}
