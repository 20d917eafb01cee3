package files

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A kind is one shape of object that Limpet reads.
type kind struct {
	name string
	// apiVersions are those with this shape. One that ends in a slash stands for
	// every version of its group.
	apiVersions   []string
	clusterScoped bool
	read          func(*decoder, *yaml.Node) []objects.Object
}

const endpointsKind = "Endpoints"

// nameLabel is how doctor knows the ConfigMap of ingress-nginx.
const nameLabel = "app.kubernetes.io/name"

func (k kind) storedAs() string {
	if k.name == endpointsKind {
		return string(objects.EndpointSlice)
	}
	return k.name
}

var (
	core       = []string{"v1"}
	networking = []string{"networking.k8s.io/v1", "networking.k8s.io/v1beta1"}
	apps       = []string{"apps/v1", "apps/v1beta2", "apps/v1beta1", "extensions/v1beta1"}
	gateway    = []string{"gateway.networking.k8s.io/"}
)

var kinds = []kind{
	{string(objects.Service), core, false, typed(defaultService)},
	{string(objects.Pod), core, false, typed(defaultPod)},
	{string(objects.Secret), core, false, typed(defaultSecret)},
	{string(objects.ConfigMap), core, false, readConfigMap},
	{string(objects.Namespace), core, true, typed(defaultNamespace)},
	{endpointsKind, core, false, readEndpoints},
	{string(objects.EndpointSlice), []string{"discovery.k8s.io/v1", "discovery.k8s.io/v1beta1"}, false, typed(defaultSlice)},
	{string(objects.Ingress), networking[:1], false, typed(noDefaults[networkingv1.Ingress])},
	{string(objects.Ingress), []string{networking[1], "extensions/v1beta1"}, false, typed(convertIngress)},
	{string(objects.IngressClass), networking, true, typed(noDefaults[networkingv1.IngressClass])},
	{string(objects.Deployment), apps, false, typed(defaultDeployment)},
	{string(objects.StatefulSet), apps[:3], false, typed(defaultStatefulSet)},
	{string(objects.BackendConfig), []string{"cloud.google.com/"}, false, readCustom},
	{string(objects.GatewayClass), gateway, true, readCustom},
	{string(objects.Gateway), gateway, false, readCustom},
	{string(objects.HTTPRoute), gateway, false, readCustom},
	{string(objects.GRPCRoute), gateway, false, readCustom},
	{string(objects.ListenerSet), gateway, false, readCustom},
	{string(objects.TLSRoute), gateway, false, readCustom},
	{string(objects.TCPRoute), gateway, false, readCustom},
	{string(objects.UDPRoute), gateway, false, readCustom},
	{string(objects.ReferenceGrant), gateway, false, readCustom},
	{string(objects.BackendLBPolicy), gateway, false, readCustom},
	{string(objects.BackendTLSPolicy), gateway, false, readCustom},
	{string(objects.BackendTrafficPolicy), []string{"gateway.networking.x-k8s.io/"}, false, readCustom},
}

func (k kind) serves(apiVersion string) bool {
	return slices.ContainsFunc(k.apiVersions, func(v string) bool {
		return v == apiVersion || strings.HasSuffix(v, "/") && strings.HasPrefix(apiVersion, v)
	})
}

// kindOf looks up an object's kind. Other kinds, and those of the same name in
// other groups, are none of Limpet's business; but what can only be a typo for
// one of its own is an error, because skipping it would silently drop a route.
func (d *decoder) kindOf(n *yaml.Node, meta typeMeta) (kind, bool) {
	for _, k := range kinds {
		if k.name == meta.kind && k.serves(meta.apiVersion) {
			return k, true
		}
	}
	if strings.ContainsFunc(meta.kind+meta.apiVersion, func(r rune) bool { return r <= ' ' || r > '~' }) {
		d.invalid(n, "kind", fmt.Sprintf("no API has the kind %s in %s", quote(meta.kind), quote(meta.apiVersion)), "write both in ASCII, without spaces")
		return kind{}, false
	}
	for _, k := range kinds {
		if k.name == meta.kind && k.meantBy(meta.apiVersion) {
			cause := fmt.Sprintf("there is no %s in apiVersion %s", k.name, quote(meta.apiVersion))
			if meta.apiVersion == "" {
				cause = "the " + k.name + " has no apiVersion"
			}
			want := k.apiVersions[0]
			if strings.HasSuffix(want, "/") {
				want += "v1"
			}
			d.invalid(n, "apiVersion", cause, "write apiVersion: "+want)
			break
		}
		if k.serves(meta.apiVersion) && misspelt(meta.kind, k.name) {
			d.invalid(n, "kind", "there is no kind "+quote(meta.kind), fmt.Sprintf("did you mean %q?", k.name))
			break
		}
	}
	return kind{}, false
}

// meantBy says whether an apiVersion that does not have this kind can be no other
// project's: the groups of custom resources have a dot.
func (k kind) meantBy(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	own, _, _ := strings.Cut(k.apiVersions[0], "/")
	return !strings.Contains(group, ".") || misspelt(group, own)
}

// misspelt allows for one wrong letter, or two that are swapped.
func misspelt(word, valid string) bool {
	_, edits := finding.Nearest(word, []string{valid})
	sorted := func(s string) []byte { return slices.Sorted(slices.Values([]byte(s))) }
	return edits <= 1 || edits == 2 && slices.Equal(sorted(word), sorted(valid))
}

// typed reads a T, which finish turns into what the API server would store.
func typed[T any, O objects.Object](finish func(*T) O) func(*decoder, *yaml.Node) []objects.Object {
	return func(d *decoder, n *yaml.Node) []objects.Object {
		return []objects.Object{finish(bound[T](d, n))}
	}
}

func bound[T any](d *decoder, n *yaml.Node) *T {
	v := new(T)
	d.bind(n, reflect.ValueOf(&v).Elem(), "")
	return v
}

// readConfigMap checks only those with a CA: a fault in an application's own settings must break no file.
// Of another, a value that is not text is kept as a word that no setting accepts.
func readConfigMap(d *decoder, n *yaml.Node) []objects.Object {
	data := member(n, "data")
	if member(data, objects.CAKey) != nil {
		m := bound[corev1.ConfigMap](d, n)
		m.BinaryData = nil
		return []objects.Object{m}
	}
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: d.object.Name}, Data: map[string]string{}}
	if name := scalar(member(member(n, "metadata"), "labels"), nameLabel); name != "" {
		m.Labels = map[string]string{nameLabel: name}
	}
	if data == nil || isNull(data) {
		return []objects.Object{m}
	} else if data.Kind != yaml.MappingNode {
		return nil
	}
	for key, value := range pairs(data) {
		if value.Kind != yaml.ScalarNode {
			m.Data[key.Value] = describe(value)
		} else if !isNull(value) {
			m.Data[key.Value] = value.Value
		}
	}
	return []objects.Object{m}
}

func readCustom(d *decoder, n *yaml.Node) []objects.Object {
	// Unstructured's getters hide a wrong type in metadata, so check it here.
	d.bind(member(n, "metadata"), reflect.ValueOf(&metav1.ObjectMeta{}).Elem(), "metadata")
	fields, _ := d.plain(n, "").(map[string]any)
	o := &unstructured.Unstructured{Object: fields}
	o.SetKind(d.object.Kind) // the items of a typed list have none
	if field, cause, fix := gatewayapi.CheckTypes(o); field != "" {
		d.invalid(n, field, cause, fix)
	}
	return []objects.Object{o}
}
