package writeback

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/gatewayapi"
)

// maxAddresses is the CRD's limit for status.addresses.
const maxAddresses = 16

// withAddresses indexes a report, and gives the published addresses to Gateways that
// share them. Until those are known such Gateways are left out, so that a replica
// that is starting does not erase what the others wrote.
func withAddresses(report []gatewayapi.Status, addresses []string, known bool) map[types.UID]gatewayapi.Status {
	var shared []gatewayv1.GatewayStatusAddress
	for _, value := range addresses[:min(len(addresses), maxAddresses)] {
		kind := gatewayv1.IPAddressType
		if _, err := netip.ParseAddr(value); err != nil {
			kind = gatewayv1.HostnameAddressType
		}
		shared = append(shared, gatewayv1.GatewayStatusAddress{Type: &kind, Value: value})
	}
	wanted := make(map[types.UID]gatewayapi.Status, len(report))
	for _, s := range report {
		if s.Shared {
			if !known {
				continue
			}
			gateway := *s.Gateway
			gateway.Addresses, s.Gateway = shared, &gateway
		}
		wanted[s.Object.GetUID()] = s
	}
	return wanted
}

// merge puts Limpet's part into a stored object's status, and reports whether that
// changed anything. What others have written stays, in its place.
func merge(stored *unstructured.Unstructured, s gatewayapi.Status, controller string) (changed bool, err error) {
	if stored.GetUID() != s.Object.GetUID() || stored.GetGeneration() != s.Object.GetGeneration() {
		return false, nil // a report about the newer object is on its way
	}
	ours := gatewayv1.GatewayController(controller)
	switch {
	case s.Class != nil:
		return edit(stored, func(status *gatewayv1.GatewayClassStatus) {
			status.Conditions = mergeConditions(status.Conditions, s.Class.Conditions)
			status.SupportedFeatures = s.Class.SupportedFeatures
		})
	case s.Gateway != nil:
		return edit(stored, func(status *gatewayv1.GatewayStatus) {
			status.Addresses, status.AttachedListenerSets = s.Gateway.Addresses, s.Gateway.AttachedListenerSets
			status.Conditions = mergeConditions(status.Conditions, s.Gateway.Conditions)
			status.Listeners = mergeEntries(status.Listeners, s.Gateway.Listeners, func(l *gatewayv1.ListenerStatus) entry[gatewayv1.SectionName] {
				return entry[gatewayv1.SectionName]{true, l.Name, &l.Conditions}
			})
		})
	case s.Set != nil:
		return edit(stored, func(status *gatewayv1.ListenerSetStatus) {
			status.Conditions = mergeConditions(status.Conditions, s.Set.Conditions)
			status.Listeners = mergeEntries(status.Listeners, s.Set.Listeners, func(l *gatewayv1.ListenerEntryStatus) entry[gatewayv1.SectionName] {
				return entry[gatewayv1.SectionName]{true, l.Name, &l.Conditions}
			})
		})
	case s.Route != nil:
		return edit(stored, func(status *gatewayv1.RouteStatus) {
			status.Parents = mergeEntries(status.Parents, s.Route.Parents, func(p *gatewayv1.RouteParentStatus) entry[gatewayv1.ParentReference] {
				return entry[gatewayv1.ParentReference]{p.ControllerName == ours, p.ParentRef, &p.Conditions}
			})
		})
	default:
		return edit(stored, func(status *gatewayv1.PolicyStatus) {
			status.Ancestors = mergeEntries(status.Ancestors, s.Policy.Ancestors, func(a *gatewayv1.PolicyAncestorStatus) entry[gatewayv1.ParentReference] {
				return entry[gatewayv1.ParentReference]{a.ControllerName == ours, a.AncestorRef, &a.Conditions}
			})
		})
	}
}

func edit[Status any](stored *unstructured.Unstructured, change func(*Status)) (changed bool, err error) {
	fields, _ := stored.Object["status"].(map[string]any)
	var before, after Status
	for _, status := range []*Status{&before, &after} {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, status); err != nil {
			return false, fmt.Errorf("reading the stored status: %w", err)
		}
	}
	if change(&after); equality.Semantic.DeepEqual(before, after) {
		return false, nil
	}
	stored.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&after)
	return true, err
}

// An entry is a view of a listener's, a parent's or an ancestor's status.
type entry[Key any] struct {
	ours       bool
	key        Key
	conditions *[]metav1.Condition
}

// mergeEntries replaces Limpet's stored entries by those wanted. The result is
// never nil, since the CRDs require the list.
func mergeEntries[E, Key any](stored, wanted []E, view func(*E) entry[Key]) []E {
	merged, wanted := []E{}, slices.Clone(wanted)
	keep := func(e E, storedConditions []metav1.Condition) {
		conditions := view(&e).conditions
		*conditions = mergeConditions(storedConditions, *conditions)
		merged = append(merged, e)
	}
	for _, e := range stored {
		old := view(&e)
		if !old.ours {
			merged = append(merged, e)
		} else if i := slices.IndexFunc(wanted, func(w E) bool { return reflect.DeepEqual(view(&w).key, old.key) }); i >= 0 {
			keep(wanted[i], *old.conditions)
			wanted = slices.Delete(wanted, i, i+1)
		}
	}
	for _, e := range wanted {
		keep(e, nil)
	}
	return merged
}

// mergeConditions keeps the time of a condition that has not flipped, and conditions
// of types that Limpet never sets.
func mergeConditions(stored, wanted []metav1.Condition) []metav1.Condition {
	for _, onlyWhenTrue := range []string{string(gatewayv1.RouteConditionPartiallyInvalid), string(gatewayv1.GatewayConditionInsecureFrontendValidationMode), gatewayapi.ConditionDegraded} {
		if meta.FindStatusCondition(wanted, onlyWhenTrue) == nil {
			meta.RemoveStatusCondition(&stored, onlyWhenTrue)
		}
	}
	for _, c := range wanted {
		meta.SetStatusCondition(&stored, c)
	}
	return stored
}
