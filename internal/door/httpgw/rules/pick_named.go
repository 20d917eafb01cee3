package rules

import (
	"cmp"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// namedPod takes the place of pick on a per-pod route.
type namedPod struct{ *backend }

func newNamedPod(b *backend) stage { return when(b.Pod != nil, namedPod{b}) }

func (b namedPod) run(x *Exchange) Step {
	m, rest := b.Pod.Find(b.pool, x.req.Host, x.req.Path)
	if m == nil {
		return x.refuse(unknownPod, nil)
	}
	prefix := x.req.RawOffset(len(x.req.Path) - len(rest))
	if b.Pod.From == snapshot.PodFromPath {
		if step := b.checkStripped(x, x.req.Raw[prefix:]); step != next {
			return step
		}
	}
	x.choice = affinity.Choice{Member: m, Reason: accesslog.ReasonNamed}
	if !serves(m) {
		return x.refuse(podNotReady, nil)
	}
	m.Used()
	x.retry.Request.Mode = affinity.Direct
	if prefix > 0 {
		x.podPath = cmp.Or(x.req.Raw[prefix:], "/")
		x.req.Head.Header.Set("X-Forwarded-Prefix", text.Bytes(x.req.Raw[:prefix]))
	}
	return next
}

// checkStripped keeps a per-pod route, by stripping its prefix, from leading
// around the guard or the limit that the host has on a part of the same pool's paths.
func (b namedPod) checkStripped(x *Exchange, stripped string) Step {
	path, _ := route.Loosely(&x.req.Buffer, stripped)
	other := x.site.paths.Match(&x.req, path)
	if other == nil || !slices.ContainsFunc(other.backends, func(o *backend) bool { return o.pool == b.pool }) {
		return next
	}
	isPart := !other.match.HoldsForPath("/")
	if isPart && (x.rule.lacksGuardOf(other) || x.rule.lacksCertificateCheckOf(other)) || x.scriptsTake(other, cmp.Or(stripped, "/")) {
		x.detail = "without its prefix, the path is that of a guarded route"
		return x.refuse(forbidden, nil)
	}
	if isPart && x.rule.zone == nil && other.zone != nil {
		return clientLimit{other.Filters.Limit, other.zone}.run(x)
	}
	return next
}

// lacksGuardOf is false for a rule with a guard of its own: its author has said who may use it.
func (r *rule) lacksGuardOf(other *rule) bool {
	own, theirs := r.Filters.Guard, other.Filters.Guard
	if own != nil && !own.Inherited {
		return false
	}
	return other.Status != 0 || theirs != nil && (own == nil || !theirs.Inherited || theirs.External != nil && own.External == nil)
}

func (r *rule) lacksCertificateCheckOf(other *rule) bool {
	own, theirs := r.Filters.ClientAuth, other.Filters.ClientAuth
	return theirs != nil && (own == nil || own.ID != theirs.ID || own.Mode > theirs.Mode ||
		theirs.Subject != nil && (own.Subject == nil || own.Subject.String() != theirs.Subject.String()))
}
