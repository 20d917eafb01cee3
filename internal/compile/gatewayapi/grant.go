package gatewayapi

import (
	"fmt"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

type grant = gatewayv1.ReferenceGrantSpec

// A grantee is the objects of one kind and namespace, as they refer to another namespace.
type grantee struct{ kind, namespace, into string }

func (p *Plan) readGrants() {
	p.grants = map[grantee][]*grant{}
	for _, s := range p.subjects(objects.ReferenceGrant) {
		spec, unknown, ok := decode[grant](s)
		for _, u := range unknown {
			// A misspelt name would widen the grant to the whole namespace.
			u.cause = "Limpet does not know this field, so the grant is left out"
			fail(s, "", u)
		}
		if !ok || len(unknown) > 0 {
			continue
		}
		for _, from := range spec.From {
			if who := (grantee{string(from.Kind), string(from.Namespace), s.ref.Namespace}); from.Group == group {
				p.grants[who] = append(p.grants[who], &spec)
			}
		}
	}
}

// forbidden says why from may not refer to an object of the core group, if so.
func (p *Plan) forbidden(field string, from, to finding.Ref) *problem {
	isTo := func(t gatewayv1.ReferenceGrantTo) bool {
		return t.Group == "" && string(t.Kind) == to.Kind && (t.Name == nil || string(*t.Name) == to.Name)
	}
	covers := func(g *grant) bool { return slices.ContainsFunc(g.To, isTo) }
	if from.Namespace == to.Namespace || slices.ContainsFunc(p.grants[grantee{from.Kind, from.Namespace, to.Namespace}], covers) {
		return nil
	}
	return &problem{CodeNoGrant, field,
		fmt.Sprintf("%s is in another namespace, and no ReferenceGrant there allows the reference", to),
		fmt.Sprintf("create a ReferenceGrant in %s, from %ss in %s to this %s", to.Namespace, from.Kind, from.Namespace, to.Kind)}
}
