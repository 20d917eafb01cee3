package ir

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A Service is one with what its annotations compiled to.
type Service struct {
	snapshot.Service
	dialect.Annotations
	Source        *corev1.Service
	ProxyProtocol uint8
	// Listen has the entries of that annotation.
	Listen []string
	// Hold is for limpet hold alone.
	Hold held.Policy
}

// At returns a field of the Service.
func (s *Service) At(path string) dialect.Field { return dialect.At(s.Object, path) }

// Services resolves backends, and notes which are in use.
type Services struct {
	// External maps the pools of the ExternalName Services in use to their names.
	External map[string]string
	// PodBackends are the Pods that have a pool of their own.
	PodBackends map[finding.Ref]bool

	report        *dialect.Reporter
	allowExternal bool
	byRef         map[finding.Ref]*Service
	sorted        []snapshot.Service
	hints         map[string]*serviceHints // by namespace
	names         map[string][]string      // by namespace; nil until a hint needs them
}

// NewServices indexes the Services. With allowExternal, ExternalNames may be backends.
func NewServices(r *dialect.Reporter, services []*Service, allowExternal bool) *Services {
	all := &Services{
		External: map[string]string{}, PodBackends: map[finding.Ref]bool{},
		report: r, allowExternal: allowExternal, byRef: map[finding.Ref]*Service{}, hints: map[string]*serviceHints{},
	}
	for _, s := range services {
		all.byRef[s.Object], all.sorted = s, append(all.sorted, s.Service)
	}
	slices.SortFunc(all.sorted, func(x, y snapshot.Service) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
	})
	return all
}

// Sorted returns them by namespace and name.
func (all *Services) Sorted() []snapshot.Service { return all.sorted }

// Get returns nil if there is no such Service.
func (all *Services) Get(namespace, name string) *Service {
	return all.byRef[objects.Service.Ref(namespace, name)]
}

// Of returns nil for a Pod backend, and for a closed one.
func (all *Services) Of(backend *snapshot.Backend) *Service {
	namespace, name, _ := strings.Cut(backend.Pool, "/")
	return all.Get(namespace, name)
}

// PoolName returns the name of a Service's pool.
func PoolName(namespace, service string) string { return namespace + "/" + service }

// PodPoolName returns the name of a Pod backend's pool, which no Service's can have.
func PodPoolName(pod finding.Ref) string { return pod.Namespace + "/pod:" + pod.Name }
