package compile

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

const closedByBug = "a bug in Limpet keeps this from being served; see its findings"

// closeCulprits makes a result that was compiled with placeholders serve nothing that
// depends on a culprit, and say nothing that is true only of a placeholder.
func (s *search) closeCulprits(set *objects.Set, result *Result) {
	owners, pools := s.dependants()
	snap := result.Snapshot
	for _, l := range append([]snapshot.Listener{{Site: snap.Site}}, snap.Listeners...) {
		for _, host := range l.Site.Hosts {
			for _, rule := range host.Rules {
				closeRule(rule, owners, pools)
			}
		}
	}
	closed := func(s snapshot.Share) bool { return pools[s.Pool] }
	closeHosts := func(hosts []snapshot.Passthrough) {
		for i, p := range hosts {
			if owners[p.Owner] || pools[p.Target.Pool] || slices.ContainsFunc(p.Shares, closed) {
				hosts[i].Closed, hosts[i].Shares = closedByBug, nil
			}
		}
	}
	closeHosts(snap.Passthroughs)
	snap.Streams = slices.DeleteFunc(snap.Streams, func(stream snapshot.Stream) bool {
		closeHosts(stream.Hosts)
		return owners[stream.Owner] || slices.ContainsFunc(stream.Shares, closed)
	})
	snap.Services = slices.DeleteFunc(snap.Services, func(service snapshot.Service) bool {
		return owners[objects.Service.Ref(service.Namespace, service.Name)]
	})

	for i, in := range result.Ingresses {
		if c := s.culprits[objects.Ingress.RefOf(in)]; c != nil {
			result.Ingresses[i] = c.Object.(*networkingv1.Ingress)
		}
	}
	result.Gateway = slices.DeleteFunc(result.Gateway, func(status gatewayapi.Status) bool {
		o := status.Object
		return owners[finding.Ref{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}]
	})
	findings := slices.DeleteFunc(result.Findings, func(f finding.Finding) bool { return s.culprits[f.Object] != nil })
	for ref, c := range s.culprits {
		findings = append(findings, panics.Finding(set.Place(ref, ""), c.effect))
	}
	result.Findings = finding.Sort(findings)
}

// dependants returns the owners of the rules to close, and the pools to close. A policy
// closes its Services, and a Gateway its routes: either may have asked for verified TLS.
func (s *search) dependants() (owners map[finding.Ref]bool, pools map[string]bool) {
	owners, pools = map[finding.Ref]bool{}, map[string]bool{}
	for ref, c := range s.culprits {
		owners[ref] = true
		if ref.Kind == string(objects.Service) {
			pools[ir.PoolName(ref.Namespace, ref.Name)] = true
		}
		if policy, ok := c.Object.(*unstructured.Unstructured); ok {
			for _, target := range append(slices.Collect(maps.Values(only(policy.Object["spec"], "targetRef"))), specList(policy, "targetRefs")...) {
				pools[ir.PoolName(ref.Namespace, textOf(target, "name"))] = true
			}
		}
	}
	for _, c := range s.changes {
		if route, ok := c.Object.(*unstructured.Unstructured); ok {
			for _, parent := range specList(route, "parentRefs") {
				if s.culprits[objects.Gateway.Ref(cmp.Or(textOf(parent, "namespace"), c.Ref.Namespace), textOf(parent, "name"))] != nil {
					owners[c.Ref] = true
				}
			}
		}
	}
	return owners, pools
}

func textOf(mapping any, name string) string {
	text, _ := only(mapping, name)[name].(string)
	return text
}

func closeRule(rule *snapshot.Rule, owners map[finding.Ref]bool, pools map[string]bool) {
	if owners[rule.Owner] {
		match := rule.Match
		if match.Path == everyPath || match.Regex != nil && strings.Contains(match.Regex.String(), everyPath) {
			match = snapshot.Match{Path: "/"}
		}
		*rule = snapshot.Rule{Owner: rule.Owner, Match: match, Status: http.StatusServiceUnavailable, Cause: closedByBug}
		return
	}
	if g := rule.Filters.Guard; g != nil && g.External != nil && g.External.Rule != nil &&
		slices.ContainsFunc(g.External.Rule.Backends, func(b snapshot.Backend) bool { return pools[b.Pool] }) {
		rule.Status, rule.Cause = http.StatusServiceUnavailable, closedByBug
	}
	rule.Filters.Mirrors = slices.DeleteFunc(slices.Clone(rule.Filters.Mirrors), func(m snapshot.Mirror) bool { return pools[m.Pool] })
	for i, b := range rule.Backends {
		if pools[b.Pool] {
			rule.Backends[i].Status, rule.Backends[i].Cause = http.StatusServiceUnavailable, closedByBug
		}
	}
}
