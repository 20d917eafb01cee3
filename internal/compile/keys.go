package compile

import (
	"fmt"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// CodeKeyUnread is for sources of a key that cannot work where they are.
const CodeKeyUnread finding.Code = "key-unread"

// checkKeys reports the sources that their routes cannot use.
func checkKeys(r *dialect.Reporter, compiled *snapshot.Snapshot) {
	for _, u := range compiled.StreamUses() {
		at, door, readable := dialect.Field{Object: u.Owner}, "a TCP port", []snapshot.Source{{Kind: snapshot.ClientIP}, {Kind: snapshot.MQTT}}
		switch {
		case u.Host != "":
			door, readable = "TLS passthrough", readable[:1]
		case u.Protocol != affinity.TCP:
			door, readable = "a UDP port", readable[:1]
		}
		if u.Owner.Kind == string(objects.Service) {
			at = dialect.AnnotationField(u.Owner, native.AnnotationListen)
		}
		checkStreamKeys(r, at, &u.Target, door, readable...)
	}

	// Pins belong to the pool, so one route may hand out the keys that another reads.
	routes := slices.DeleteFunc(compiled.Uses(), func(u snapshot.Use) bool { return u.Rule == nil || u.Pod != nil || u.Pool == "" })
	reads, opens := map[string]bool{}, map[string]bool{}
	for i := range routes {
		pool, p := routes[i].Pool, &routes[i].Policy
		reads[pool] = reads[pool] || slices.ContainsFunc(p.Sources, isInRequests)
		opens[pool] = opens[pool] || !p.RejectMissing || slices.ContainsFunc(p.Sources, func(s snapshot.Source) bool { return s.Mode() == affinity.Pinned })
	}
	for i := range routes {
		u := &routes[i]
		sources := u.Policy.Sources
		always := slices.IndexFunc(sources, isAlwaysPresent)
		switch {
		case len(sources) == 0 && u.Policy.RejectMissing:
			r.Warn(dialect.CodeUnusedAnnotation, policyField(r.Set, u, native.AnnotationOnMissingKey),
				"a route to "+u.Pool+" has no affinity, so no key can be missing", "add "+native.AnnotationAffinity+", or remove this")
		case len(sources) == 0:
		case always >= 0 && slices.ContainsFunc(sources[always+1:], isInRequests):
			r.Warn(CodeKeyUnread, policyField(r.Set, u, native.AnnotationAffinity),
				fmt.Sprintf("every request has %s, so the sources after it are never read", sources[always]), fmt.Sprintf("put %s last", sources[always]))
		case !reads[u.Pool]:
			r.Warn(CodeKeyUnread, policyField(r.Set, u, native.AnnotationAffinity),
				fmt.Sprintf("%.80s reads responses only, and no route to %s finds the key in a request", snapshot.Describe(sources), u.Pool),
				"add where the client sends it back, as in json:previous_response_id,learn-json:id")
		case !opens[u.Pool]:
			r.Warn(CodeKeyUnread, policyField(r.Set, u, native.AnnotationOnMissingKey),
				"the keys of "+u.Pool+" come from responses, but the request that would get one has none yet, and is rejected",
				"remove this, or leave it off one Ingress for the path that opens sessions")
		}
	}
}

func isInRequests(s snapshot.Source) bool {
	return s.Kind != snapshot.LearnJSON && s.Kind != snapshot.LearnText
}

func isAlwaysPresent(s snapshot.Source) bool {
	return s.Kind == snapshot.ClientIP || s.Kind == snapshot.IssuedCookie || s.Kind == snapshot.HostName
}

// policyField returns the annotation of the route's Ingress if that has it, and else of its Service.
func policyField(set *objects.Set, u *snapshot.Use, name string) dialect.Field {
	if in, ok := objects.Ingress.Get(set, u.Owner.Namespace, u.Owner.Name); ok && u.Owner.Kind == string(objects.Ingress) && in.Annotations[name] != "" {
		return dialect.AnnotationField(u.Owner, name)
	}
	namespace, service, _ := strings.Cut(u.Pool, "/")
	return dialect.AnnotationField(objects.Service.Ref(namespace, service), name)
}

func checkStreamKeys(r *dialect.Reporter, at dialect.Field, t *snapshot.Target, door string, readable ...snapshot.Source) {
	if t.Pod != nil || len(t.Policy.Sources) == 0 || slices.ContainsFunc(readable, func(s snapshot.Source) bool { return t.Policy.Has(s.Kind) }) {
		return
	}
	r.Warn(CodeKeyUnread, at,
		fmt.Sprintf("sessions of %s go by %.80s, which %s cannot read, so its clients there have no affinity", t.Pool, snapshot.Describe(t.Policy.Sources), door),
		"add one of "+snapshot.Describe(readable)+" to "+native.AnnotationAffinity+", or serve it as HTTP")
}

// UnroutedKeys returns a finding for each Service whose sources only a route could read,
// if it has none. Its clients then pass the DNS door or the node agent, or go around Limpet.
func UnroutedKeys(set *objects.Set, routed func(service finding.Ref, pool string) bool) []finding.Finding {
	r := &dialect.Reporter{Set: set}
	for _, s := range native.Services(&dialect.Reporter{Set: set}) {
		// Nobody expects a cookie from those doors, so its route is only still to come.
		if len(s.Policy.Sources) == 0 || s.Policy.Has(snapshot.ClientIP) || s.Policy.Has(snapshot.IssuedCookie) || routed(s.Object, s.Pool) {
			continue
		}
		door := "the node agent"
		if s.Headless {
			door = "the DNS door"
		}
		r.Warn(CodeKeyUnread, s.Field(native.AnnotationAffinity),
			fmt.Sprintf("no route leads to this Service, and %s cannot read %.80s", door, snapshot.Describe(s.Policy.Sources)),
			"send its clients through an Ingress or a route of Limpet's, or write client-ip")
	}
	return r.Findings
}
