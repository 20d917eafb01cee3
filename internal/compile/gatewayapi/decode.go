package gatewayapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	strictjson "sigs.k8s.io/json"

	"limpet.dev/limpet/internal/model/objects"
)

// CheckTypes does for a file what a CRD's schema does in a cluster: it finds a value
// of the wrong type, which would leave the whole object out. The field is empty if
// there is none, and for kinds of other APIs.
func CheckTypes(o *unstructured.Unstructured) (field, cause, fix string) {
	var spec any
	switch kind(o.GetKind()) {
	case objects.GatewayClass:
		spec = new(gatewayv1.GatewayClassSpec)
	case objects.Gateway:
		spec = new(gatewayv1.GatewaySpec)
	case objects.ListenerSet:
		spec = new(gatewayv1.ListenerSetSpec)
	case objects.TLSRoute, objects.TCPRoute, objects.UDPRoute:
		spec = new(streamSpec)
	case objects.HTTPRoute:
		spec = new(routeSpec[gatewayv1.HTTPRouteMatch])
	case objects.GRPCRoute:
		spec = new(routeSpec[gatewayv1.GRPCRouteMatch])
	case objects.ReferenceGrant:
		spec = new(grant)
	case objects.BackendTrafficPolicy, objects.BackendLBPolicy:
		spec = new(policySpec)
	case objects.BackendTLSPolicy:
		spec = new(tlsPolicySpec)
	default:
		return "", "", ""
	}
	if _, err := unmarshalSpec(o, spec); err != nil {
		p := undecodable(err)
		return p.field, p.cause, p.fix
	}
	return "", "", ""
}

// decode reads an object's spec. Unknown fields are returned rather than reported,
// because the object may be another controller's.
func decode[Spec any](s subject) (spec Spec, unknown []*problem, ok bool) {
	strict, err := unmarshalSpec(s.object, &spec)
	if err != nil {
		fail(s, "", undecodable(err))
		return spec, nil, false
	}
	for _, err := range strict {
		var field strictjson.FieldError
		if errors.As(err, &field) {
			unknown = append(unknown, unknownField("spec."+field.FieldPath()))
		}
	}
	return spec, unknown, true
}

func unknownField(field string) *problem {
	return &problem{CodeUnknownField, field, "Limpet does not know this field, and ignores it", "check its spelling and indentation, or remove it"}
}

func unmarshalSpec(o *unstructured.Unstructured, spec any) (unknown []error, err error) {
	data, err := json.Marshal(o.Object["spec"])
	if err != nil {
		return nil, err
	}
	return strictjson.UnmarshalStrict(data, spec, strictjson.DisallowUnknownFields)
}

func undecodable(err error) *problem {
	var mismatch *json.UnmarshalTypeError
	if !errors.As(err, &mismatch) {
		return invalid("spec", err.Error(), "correct it")
	}
	want := "a number"
	switch mismatch.Type.Kind() {
	case reflect.String:
		want = "a string, in quotes"
	case reflect.Slice:
		want = "a list"
	case reflect.Struct, reflect.Map:
		want = "a mapping"
	case reflect.Bool:
		want = "true or false"
	default:
	}
	return invalid(specField(mismatch.Field), fmt.Sprintf("a value of type %s does not fit here", mismatch.Value), "write "+want)
}

// specField drops the names of embedded Go types from the decoder's path to a field.
func specField(path string) string {
	field := "spec"
	for part := range strings.SplitSeq(path, ".") {
		if part != "" && !unicode.IsUpper(rune(part[0])) {
			field += "." + part
		}
	}
	return field
}
