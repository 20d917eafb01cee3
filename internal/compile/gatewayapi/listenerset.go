package gatewayapi

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

// A listenerSet adds listeners to one of Limpet's Gateways.
type listenerSet struct {
	subject
	gateway   *gateway
	listeners []*listener
	refused   fault
}

func (p *Plan) readListenerSets() {
	for _, s := range p.subjects(objects.ListenerSet) {
		spec, unknown, ok := decode[gatewayv1.ListenerSetSpec](s)
		ref := spec.ParentRef
		if !ok || or(ref.Group, group) != group || or(ref.Kind, "Gateway") != "Gateway" {
			continue
		}
		name := objects.Gateway.Ref(cmp.Or(string(or(ref.Namespace, "")), s.ref.Namespace), string(ref.Name))
		parent, ours := p.parents[name]
		if !ours {
			s.warnOfMissing("spec.parentRef", name)
			continue
		}
		for _, u := range unknown {
			s.warn(u)
		}
		set := &listenerSet{subject: s, gateway: parent.gateway}
		set.read(spec.Listeners)
		set.gateway.sets = append(set.gateway.sets, set)
		p.parents[s.ref] = attachment{set.gateway, set.listeners}
	}
	for _, g := range p.gateways {
		g.mergeListeners()
	}
}

func (set *listenerSet) read(entries []gatewayv1.ListenerEntry) {
	g, size := set.gateway, checkListenerCount(len(entries))
	switch {
	case !g.refused.none():
		set.refused = fail(set.subject, gatewayv1.ListenerSetReasonParentNotAccepted, &problem{CodeNotAttached, "spec.parentRef",
			fmt.Sprintf("%s is not accepted", g.ref), "see its status"})
	case !g.plan.selects(g.allowedSets, set.ref.Namespace):
		set.refused = fail(set.subject, gatewayv1.ListenerSetReasonNotAllowed, &problem{CodeNotAttached, "spec.parentRef",
			fmt.Sprintf("%s allows no ListenerSet from this namespace", g.ref), "widen the Gateway's spec.allowedListeners"})
	case size != nil:
		set.refused = fail(set.subject, gatewayv1.ListenerSetReasonInvalid, size)
	default:
		for i, entry := range entries {
			set.listeners = append(set.listeners, g.readListener(set.subject, i, gatewayv1.Listener(entry)))
		}
	}
}

// mergeListeners puts the sets' listeners after the Gateway's own. Of two that conflict, the Gateway's
// stands, then the one that stood before, and then the older set's: an edit of an old set takes nothing.
func (g *gateway) mergeListeners() {
	var added []*listener
	for _, set := range g.sets {
		added = append(added, set.listeners...)
	}
	held := g.plan.model.Held
	slices.SortStableFunc(added, func(a, b *listener) int { return cmp.Compare(held.Of(a.setClaim()), held.Of(b.setClaim())) })
	for _, l := range added {
		if l.refused.none() {
			for _, other := range g.listeners {
				if l.refused.none() && (!other.inSet() || other.refused.none() && (other.Protocol == l.Protocol || other.hasPort())) {
					l.checkConflict(other)
				}
			}
			g.plan.model.Outcome.Add(l.setClaim(), l.refused.none())
		}
		g.listeners = append(g.listeners, l)
	}
}

// hasPort is false if the operator does not offer the listener's port for its protocol. It then keeps the port from no other.
func (l *listener) hasPort() bool {
	_, unavailable := l.gateway.plan.socketsOf(l)
	return unavailable == nil
}

func (l *listener) setClaim() ownership.Claim {
	return ownership.Claim{Namespace: l.owner.ref.Namespace, Kind: ownership.Listener,
		Name: fmt.Sprintf("%d/%s/%s", l.Port, l.Protocol, l.host), Terms: "of " + l.gateway.ref.Namespace + "/" + l.gateway.ref.Name}
}

func (l *listener) inSet() bool { return l.owner.ref != l.gateway.ref }

// ofTenant reports whether the listener comes from outside its Gateway's namespace, onto sockets where
// hosts have owners. Its hostname then has no effect on others' routes until a route has won it.
func (l *listener) ofTenant() bool {
	return l.owner.ref.Namespace != l.gateway.ref.Namespace && len(l.gateway.addresses) == 0
}

// unaccepted is the fault of the set's Accepted.
func (set *listenerSet) unaccepted() (f fault) {
	if !set.refused.none() || slices.ContainsFunc(set.listeners, (*listener).valid) {
		return set.refused
	}
	for _, l := range set.listeners {
		f.add(because(gatewayv1.ListenerSetReasonListenersNotValid, l.unserved()))
	}
	return f
}

func (set *listenerSet) status() *gatewayv1.ListenerSetStatus {
	s := &gatewayv1.ListenerSetStatus{}
	var invalid fault
	for _, l := range set.listeners {
		s.Listeners = append(s.Listeners, gatewayv1.ListenerEntryStatus(l.status()))
		if !l.valid() {
			invalid.add(because(gatewayv1.ListenerSetReasonListenersNotValid, l.unserved()))
		}
	}
	refused := set.unaccepted()
	acceptance := holds(set.subject, gatewayv1.ListenerSetConditionAccepted, cmp.Or(refused, invalid))
	if refused.none() {
		acceptance.Status = metav1.ConditionTrue
	}
	unserved := cmp.Or(refused, because(gatewayv1.ListenerSetReasonParentNotAccepted, set.gateway.unserved()))
	s.Conditions = []metav1.Condition{acceptance, holds(set.subject, gatewayv1.ListenerSetConditionProgrammed, unserved)}
	return s
}
