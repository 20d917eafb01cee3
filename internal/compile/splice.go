package compile

import (
	"maps"
	"reflect"
	"slices"
	"sort"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A subject says which object or host an entry of a result's list is about.
type subject[T any] func(*T) finding.Ref

var (
	ofHost        = subject[snapshot.Host](func(h *snapshot.Host) finding.Ref { return ir.HostRef(h.Name) })
	ofCertificate = subject[snapshot.Certificate](func(c *snapshot.Certificate) finding.Ref { return ir.HostRef(c.Host) })
	ofService     = subject[snapshot.Service](func(s *snapshot.Service) finding.Ref { return objects.Service.Ref(s.Namespace, s.Name) })
	ofFinding     = subject[finding.Finding](func(f *finding.Finding) finding.Ref { return f.Object })
	ofIngress     = subject[*networkingv1.Ingress](func(in **networkingv1.Ingress) finding.Ref { return objects.Ingress.RefOf(*in) })
	ofStatus      = subject[gatewayapi.Status](func(s *gatewayapi.Status) finding.Ref { return s.Ref })
	ofRead        = subject[dialect.Link](func(l *dialect.Link) finding.Ref { return l.From })
	ofRef         = subject[finding.Ref](func(ref *finding.Ref) finding.Ref { return *ref })
)

// sorted returns the list by subject, without spare room. The entries of one subject keep their order.
func (of subject[T]) sorted(list []T) []T {
	if len(list) == 0 {
		return nil
	}
	order := make([]int, len(list)) // far cheaper to sort than the entries
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return of(&list[i]).Compare(of(&list[j])) })
	sorted := make([]T, len(list))
	for i, from := range order {
		sorted[i] = list[from]
	}
	return sorted
}

// find returns where a sorted list has the entries about ref, or would have them.
func (of subject[T]) find(list []T, ref finding.Ref) (from, to int) {
	from = sort.Search(len(list), func(i int) bool { return of(&list[i]).Compare(ref) >= 0 })
	for to = from; to < len(list) && of(&list[to]) == ref; {
		to++
	}
	return from, to
}

// about returns the entries of a sorted list that are about the refs.
func (of subject[T]) about(list []T, refs []finding.Ref) (entries []T) {
	for _, ref := range refs {
		from, to := of.find(list, ref)
		entries = append(entries, list[from:to]...)
	}
	return entries
}

// splice returns old with the entries that fresh has about the refs in place of its own. All
// three are sorted. If that would change nothing, it returns old itself.
func (of subject[T]) splice(old, fresh []T, refs []finding.Ref) []T {
	var parts [][]T
	kept := 0 // where the entries start that are not yet in parts
	for _, ref := range refs {
		from, to := of.find(old, ref)
		first, end := of.find(fresh, ref)
		if to-from != end-first || to > from && !reflect.DeepEqual(old[from:to], fresh[first:end]) {
			parts, kept = append(parts, old[kept:from], fresh[first:end]), to
		}
	}
	if parts == nil {
		return old
	}
	return slices.Concat(append(parts, old[kept:])...)
}

// sortBySubject readies a new result for [splice].
func sortBySubject(r *Result) *Result {
	s := r.Snapshot
	sortSite := func(site *snapshot.Site) {
		site.Hosts, site.Certificates = ofHost.sorted(site.Hosts), ofCertificate.sorted(site.Certificates)
	}
	sortSite(&s.Site)
	for i := range s.Listeners {
		sortSite(&s.Listeners[i].Site)
	}
	s.Services, r.Ingresses, r.Gateway = ofService.sorted(s.Services), ofIngress.sorted(r.Ingresses), ofStatus.sorted(r.Gateway)
	r.Findings, r.reads = ofFinding.sorted(r.Findings), ofRead.sorted(r.reads)
	return r
}

// splice returns old with all that fresh says about the refs, which are sorted, in place of what it
// says itself. It shares the rest with old, and changes neither.
func splice(old, fresh *Result, refs []finding.Ref) *Result {
	r, s := *old, *old.Snapshot
	r.Snapshot = &s
	spliceSite := func(site, fresh *snapshot.Site) {
		site.Hosts = ofHost.splice(site.Hosts, fresh.Hosts, refs)
		site.Certificates = ofCertificate.splice(site.Certificates, fresh.Certificates, refs)
	}
	spliceSite(&s.Site, &fresh.Snapshot.Site)
	s.Listeners = slices.Clone(s.Listeners)
	for i := range min(len(s.Listeners), len(fresh.Snapshot.Listeners)) { // no separable object opens or closes one
		spliceSite(&s.Listeners[i].Site, &fresh.Snapshot.Listeners[i].Site)
	}
	s.Services = ofService.splice(s.Services, fresh.Snapshot.Services, refs)

	r.Findings = ofFinding.splice(r.Findings, fresh.Findings, refs)
	r.Ingresses = ofIngress.splice(r.Ingresses, fresh.Ingresses, refs)
	r.PodBackends = ofRef.splice(r.PodBackends, fresh.PodBackends, refs)
	r.External = spliceExternal(r.External, fresh.External, refs)
	r.Claims.Granted = spliceClaims(r.Claims.Granted, fresh.Claims.Granted, refs)
	r.Claims.Refused = spliceClaims(r.Claims.Refused, fresh.Claims.Refused, refs)
	if r.Gateway = ofStatus.splice(r.Gateway, fresh.Gateway, refs); !same(r.Gateway, old.Gateway) {
		gatewayapi.Recount(r.Gateway, ofStatus.about(old.Gateway, refs), ofStatus.about(fresh.Gateway, refs))
	}
	if r.reads = ofRead.splice(r.reads, fresh.reads, refs); !same(r.reads, old.reads) {
		r.Secrets = targetsOf(r.reads)
	}
	return &r
}

// same reports whether two lists are one.
func same[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

func among(refs []finding.Ref, ref finding.Ref) bool {
	_, found := slices.BinarySearchFunc(refs, ref, finding.Ref.Compare)
	return found
}

func spliceExternal(old, fresh map[string]string, refs []finding.Ref) map[string]string {
	concerned := func(pool, _ string) bool {
		namespace, name, _ := strings.Cut(pool, "/")
		return among(refs, objects.Service.Ref(namespace, name))
	}
	all := maps.Clone(old)
	maps.DeleteFunc(all, concerned)
	for pool, name := range fresh {
		if concerned(pool, name) {
			all[pool] = name
		}
	}
	return all
}

// spliceClaims keeps the order of a record, which is that of precedence, and puts what has changed last.
func spliceClaims(old, fresh ownership.Record, refs []finding.Ref) ownership.Record {
	hosts := map[string]bool{}
	for _, ref := range refs {
		if ref.Kind == ir.HostKind {
			hosts[ref.Name] = true
		}
	}
	concerned := func(c ownership.Claim) bool { return c.Kind == ownership.Host && hosts[c.Name] }
	come := filter(fresh, concerned)
	if slices.Equal(filter(old, concerned), come) {
		return old
	}
	if all := append(slices.DeleteFunc(slices.Clone(old), concerned), come...); len(all) > 0 {
		return all
	}
	return nil
}

func filter(record ownership.Record, keep func(ownership.Claim) bool) (kept ownership.Record) {
	for _, c := range record {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}
