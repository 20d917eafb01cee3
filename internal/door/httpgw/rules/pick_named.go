package rules

import (
	"cmp"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// reasonNamed is why a per-pod route chose its pod.
const reasonNamed affinity.Reason = "named"

// namedPod takes the place of pick on a per-pod route.
type namedPod struct{ *backend }

func newNamedPod(b *backend) stage { return when(b.Pod != nil, namedPod{b}) }

func (b namedPod) run(x *Exchange) Step {
	m, rest := b.Pod.Find(b.pool, x.req.Host, x.req.Path)
	if m == nil {
		return x.refuse(unknownPod, nil)
	}
	prefix := x.req.RawOffset(len(x.req.Path) - len(rest))
	if b.Pod.From == snapshot.PodFromPath && b.evadesGuard(x, x.req.Raw[prefix:]) {
		x.detail = "without its prefix, the path is that of a guarded route"
		return x.refuse(forbidden, nil)
	}
	x.choice = affinity.Choice{Member: m, Reason: reasonNamed}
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

// evadesGuard reports whether an open per-pod route, by stripping its prefix,
// would lead around the guard that the host has on a part of the same pool's paths.
func (b namedPod) evadesGuard(x *Exchange, stripped string) bool {
	path, _ := route.Loosely(&x.req.Buffer, stripped)
	other := x.site.paths.Match(&x.req, path)
	if other == nil || !slices.ContainsFunc(other.backends, func(o *backend) bool { return o.pool == b.pool }) {
		return false
	}
	return x.rule.Filters.Guard == nil && (other.Filters.Guard != nil || other.Status != 0) && !other.match.HoldsForPath("/") ||
		x.scriptsTake(other, cmp.Or(stripped, "/"))
}
