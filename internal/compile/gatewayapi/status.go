package gatewayapi

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/finding"
)

// ConditionDegraded is set on a route that is served, but not quite as written.
const ConditionDegraded = "limpet.dev/Degraded"

// maxMessage keeps a condition far below the API server's limit.
const maxMessage = 4096

// A Status is what Limpet has to say in the status of one object. It depends on
// the objects and the options alone, so replicas agree; conditions carry no time.
type Status struct {
	Ref    finding.Ref
	Object *unstructured.Unstructured
	// Exactly one of these is set. Routes and policies that are not Limpet's have an
	// empty one, which takes back what it may have said before.
	Class   *gatewayv1.GatewayClassStatus
	Gateway *gatewayv1.GatewayStatus
	Set     *gatewayv1.ListenerSetStatus
	Route   *gatewayv1.RouteStatus
	Policy  *gatewayv1.PolicyStatus
	// Shared is set for a Gateway that is reached at Limpet's published addresses.
	Shared bool

	attached []listenerPlace // those that count the route
}

// A fault is why a condition does not hold. The zero value is none.
type fault struct{ reason, message string }

func (f fault) none() bool { return f.reason == "" }

// add keeps the first reason, and every message.
func (f *fault) add(other fault) {
	switch {
	case f.none():
		*f = other
	case !other.none() && len(f.message) < maxMessage && !strings.Contains(f.message, other.message):
		f.message += "\n" + other.message
	}
}

// because gives the fault another reason, if there is a fault.
func because[R ~string](reason R, f fault) fault {
	if !f.none() {
		f.reason = string(reason)
	}
	return f
}

// holds returns a condition that is true, with its type as the reason, unless there is a fault.
func holds[T ~string](s subject, kind T, f fault) metav1.Condition {
	if f.none() {
		return condition(s, kind, metav1.ConditionTrue, fault{reason: string(kind)})
	}
	return condition(s, kind, metav1.ConditionFalse, f)
}

func condition[T ~string](s subject, kind T, status metav1.ConditionStatus, f fault) metav1.Condition {
	return metav1.Condition{
		Type:               string(kind),
		Status:             status,
		Reason:             f.reason,
		Message:            strings.ToValidUTF8(f.message[:min(len(f.message), maxMessage)], ""),
		ObservedGeneration: s.object.GetGeneration(),
	}
}

// Statuses returns what each object should say, once the model is resolved.
func (p *Plan) Statuses() []Status {
	var all []Status
	for _, c := range p.classes {
		all = append(all, Status{Ref: c.ref, Object: c.object, Class: c.status()})
	}
	for _, g := range p.gateways {
		all = append(all, Status{Ref: g.ref, Object: g.object, Gateway: g.status(), Shared: g.served() && len(g.addresses) == 0})
		for _, set := range g.sets {
			all = append(all, Status{Ref: set.ref, Object: set.object, Set: set.status()})
		}
	}
	for _, r := range p.routes {
		all = append(all, Status{Ref: r.ref, Object: r.object, Route: r.status(p.Controller), attached: r.attached})
	}
	for _, b := range p.policies {
		all = append(all, Status{Ref: b.ref, Object: b.object, Policy: b.status(p.Controller)})
	}
	for _, t := range p.tlsPolicies.all {
		all = append(all, Status{Ref: t.ref, Object: t.object, Policy: t.status(p.Controller)})
	}
	return all
}

func (c *class) status() *gatewayv1.GatewayClassStatus {
	s := &gatewayv1.GatewayClassStatus{Conditions: []metav1.Condition{
		holds(c.subject, gatewayv1.GatewayClassConditionStatusAccepted, c.refused),
	}}
	for _, name := range features() {
		s.SupportedFeatures = append(s.SupportedFeatures, gatewayv1.SupportedFeature{Name: gatewayv1.FeatureName(name)})
	}
	return s
}

func (g *gateway) status() *gatewayv1.GatewayStatus {
	s := &gatewayv1.GatewayStatus{}
	var invalid fault
	accepted, programmed := 0, 0
	for _, l := range g.plan.parents[g.ref].listeners {
		s.Listeners = append(s.Listeners, l.status())
		invalid.add(because(gatewayv1.GatewayReasonListenersNotValid, l.unserved()))
		if l.refused.none() {
			accepted++
		}
		if l.served() {
			programmed++
		}
	}
	acceptance := holds(g.subject, gatewayv1.GatewayConditionAccepted, g.refused)
	unserved := g.unserved()
	if unserved.none() && !invalid.none() {
		acceptance = holds(g.subject, gatewayv1.GatewayConditionAccepted, invalid)
		if accepted > 0 {
			acceptance.Status = metav1.ConditionTrue
		}
		if programmed == 0 {
			unserved = because(gatewayv1.GatewayReasonInvalid, invalid)
		}
	}
	s.Conditions = []metav1.Condition{acceptance, holds(g.subject, gatewayv1.GatewayConditionProgrammed, unserved),
		holds(g.subject, gatewayv1.GatewayConditionResolvedRefs, g.unresolved())}
	if g.admitsUnverified() {
		s.Conditions = append(s.Conditions, condition(g.subject, gatewayv1.GatewayConditionInsecureFrontendValidationMode, metav1.ConditionTrue,
			fault{string(gatewayv1.GatewayReasonConfigurationChanged), "clients without a valid certificate are served"}))
	}
	if g.spec.AllowedListeners != nil || len(g.sets) > 0 {
		s.AttachedListenerSets = new(int32(0))
		for _, set := range g.sets {
			if set.unaccepted().none() {
				*s.AttachedListenerSets++
			}
		}
	}
	for _, addr := range g.addresses {
		s.Addresses = append(s.Addresses, gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: addr.String()})
	}
	return s
}

func (l *listener) status() gatewayv1.ListenerStatus {
	unserved := because(gatewayv1.ListenerReasonInvalid, l.unserved())
	if l.inSet() {
		unserved = cmp.Or(l.conflict, unserved)
	}
	conflict := condition(l.owner, gatewayv1.ListenerConditionConflicted, metav1.ConditionTrue, l.conflict)
	if l.conflict.none() {
		conflict.Status, conflict.Reason = metav1.ConditionFalse, string(gatewayv1.ListenerReasonNoConflicts)
	}
	s := gatewayv1.ListenerStatus{
		Name:           l.Name,
		SupportedKinds: []gatewayv1.RouteGroupKind{},
		AttachedRoutes: int32(len(l.routes)),
		Conditions: []metav1.Condition{
			holds(l.owner, gatewayv1.ListenerConditionAccepted, l.refused),
			holds(l.owner, gatewayv1.ListenerConditionProgrammed, unserved),
			holds(l.owner, gatewayv1.ListenerConditionResolvedRefs, l.unresolved()),
			conflict,
		},
	}
	for _, kind := range l.kinds {
		s.SupportedKinds = append(s.SupportedKinds, gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(group)), Kind: gatewayv1.Kind(kind)})
	}
	return s
}

func (r *route) status(controller string) *gatewayv1.RouteStatus {
	s := &gatewayv1.RouteStatus{}
	for _, parent := range r.parents {
		refused := parent.refused
		if refused.none() && !r.usable() {
			refused = r.invalid
		}
		conditions := []metav1.Condition{
			holds(r.subject, gatewayv1.RouteConditionAccepted, refused),
			holds(r.subject, gatewayv1.RouteConditionResolvedRefs, r.unresolved),
		}
		if refused.none() && !r.invalid.none() {
			// The specification fixes how this message starts.
			dropped := fault{string(gatewayv1.RouteReasonUnsupportedValue), "Dropped Rule: " + r.invalid.message}
			conditions = append(conditions, condition(r.subject, gatewayv1.RouteConditionPartiallyInvalid, metav1.ConditionTrue, dropped))
		}
		degraded := parent.lostHosts
		degraded.add(r.degraded)
		if refused.none() && !degraded.none() {
			conditions = append(conditions, condition(r.subject, ConditionDegraded, metav1.ConditionTrue, degraded))
		}
		s.Parents = append(s.Parents, gatewayv1.RouteParentStatus{
			ParentRef: parent.ref, ControllerName: gatewayv1.GatewayController(controller), Conditions: conditions,
		})
	}
	return s
}

func (b *backendPolicy) status(controller string) *gatewayv1.PolicyStatus {
	s := &gatewayv1.PolicyStatus{}
	for _, g := range b.ancestors {
		conditions := []metav1.Condition{holds(b.subject, gatewayv1.PolicyConditionAccepted, b.refused)}
		if b.refused.none() && !b.degraded.none() {
			conditions = append(conditions, condition(b.subject, ConditionDegraded, metav1.ConditionTrue, b.degraded))
		}
		s.Ancestors = append(s.Ancestors, gatewayv1.PolicyAncestorStatus{
			AncestorRef: gatewayv1.ParentReference{
				Group:     new(gatewayv1.Group(group)),
				Kind:      new(gatewayv1.Kind(g.ref.Kind)),
				Namespace: new(gatewayv1.Namespace(g.ref.Namespace)),
				Name:      gatewayv1.ObjectName(g.ref.Name),
			},
			ControllerName: gatewayv1.GatewayController(controller),
			Conditions:     conditions,
		})
	}
	return s
}
