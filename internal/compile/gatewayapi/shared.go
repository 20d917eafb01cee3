package gatewayapi

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/ownership"
)

// AnnotationSharedAddress, on a Gateway, accepts that its routes answer wherever Limpet's others do.
const AnnotationSharedAddress = "limpet.dev/shared-address"

// limitSharedAddress serves one Gateway on Limpet's own address, and others only if
// they ask to share it. Elsewhere each Gateway has its own address, and people rely
// on that to keep routes off the public one.
func (p *Plan) limitSharedAddress() {
	var candidates []*gateway
	for _, g := range p.gateways {
		if g.served() && len(g.addresses) == 0 {
			candidates = append(candidates, g)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *gateway) int {
		return cmp.Or(cmp.Compare(a.rank(ownership.Gateway), b.rank(ownership.Gateway)), compareBool(b.sharesAddress(), a.sharesAddress()))
	})
	var first *gateway
	for _, g := range candidates {
		var cause string
		second := false
		switch sign := g.internalSign(); {
		case g.sharesAddress():
		case sign != "":
			cause = sign + " marks the Gateway as internal, but Limpet has only the address that all its routes answer on"
		case first != nil:
			cause, second = fmt.Sprintf("Limpet has one address, and %s has it", first.ref), true
		case g.rank(ownership.SecondGateway) < g.rank(ownership.Gateway):
			// The removal of the public Gateway must not publish the next one's routes.
			cause, second = "Limpet has one address, and another Gateway had it", true
		}
		p.model.Outcome.Add(g.claim(ownership.Gateway), cause == "")
		p.model.Outcome.Add(g.claim(ownership.SecondGateway), second)
		if cause == "" {
			first = cmp.Or(first, g)
			continue
		}
		g.noAddress = fail(g.subject, gatewayv1.GatewayReasonAddressNotAssigned, &problem{CodeUnavailable, "spec.addresses", cause,
			`annotate each Gateway whose routes may answer there with ` + AnnotationSharedAddress + `: "true"; or give this one the class of a second Limpet, or use --gateway-addresses`})
	}
}

func (g *gateway) claim(kind ownership.Kind) ownership.Claim {
	return ownership.Claim{Namespace: g.ref.Namespace, Kind: kind, Name: g.ref.Name}
}

func (g *gateway) rank(kind ownership.Kind) int { return g.plan.model.Held.Of(g.claim(kind)) }

// sharesAddress reports whether the Gateway asks for Limpet's own address.
func (g *gateway) sharesAddress() bool {
	return g.plan.model.Gateways[g.ref].SharesAddress ||
		slices.ContainsFunc(g.spec.Addresses, func(a gatewayv1.GatewaySpecAddress) bool { return slices.Contains(g.plan.Published, a.Value) })
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// Gateway API has no field that says "internal". These are the ways in which people
// and clouds do, such as aws-load-balancer-scheme: internal or azure-load-balancer-internal: "true".
var (
	internalName  = regexp.MustCompile(`(^|[-.])(internal|private)([-.]|$)`)
	internalKey   = regexp.MustCompile(`load-?balancer.*-internal$|internal-load-?balancer$`)
	internalValue = regexp.MustCompile(`^(?i:internal|private|intranet|clusterip|cluster-local)$`)
)

// internalSign names what says that the Gateway is not for the public, if anything does.
func (g *gateway) internalSign() string {
	switch {
	case internalName.MatchString(g.ref.Name):
		return "its name"
	case internalName.MatchString(string(g.spec.GatewayClassName)):
		return "the name of its class"
	}
	infra := or(g.spec.Infrastructure, gatewayv1.GatewayInfrastructure{})
	return cmp.Or(internalEntry(infra.Annotations), internalEntry(infra.Labels), internalEntry(g.object.GetAnnotations()), internalEntry(g.object.GetLabels()))
}

func internalEntry[K, V ~string](entries map[K]V) string {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if value := string(entries[key]); internalValue.MatchString(value) || internalKey.MatchString(string(key)) && value != "false" {
			return fmt.Sprintf("%.128q", key)
		}
	}
	return ""
}
