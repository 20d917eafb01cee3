package native

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/internal/model/objects"
)

// The annotations by which a Service asks for its pods to be held.
const (
	AnnotationHold        = AnnotationPrefix + "hold"
	AnnotationHoldIdle    = AnnotationPrefix + "hold-idle"
	AnnotationHoldMaxPods = AnnotationPrefix + "hold-max-pods"
)

// CodeNoHold is for a Service that asks for a hold in a cluster without limpet hold.
const CodeNoHold finding.Code = "hold-not-installed"

const (
	longestHold     = 24 * time.Hour
	defaultHoldIdle = 5 * time.Minute
	mostHeldPods    = 100_000
)

var (
	readHold        = sets(parseHoldTime, func(s *ir.Service, d time.Duration) { s.Hold.Cap = d })
	readHoldIdle    = sets(parseHoldTime, func(s *ir.Service, d time.Duration) { s.Hold.Idle = d })
	readHoldMaxPods = sets(dialect.WholeNumber(1, mostHeldPods), func(s *ir.Service, n int64) { s.Hold.MaxPods = int(n) })
)

func parseHoldTime(text string) (time.Duration, *dialect.Problem) {
	return dialect.ParseDuration(text, longestHold)
}

// HoldOf returns what a Service asks of limpet hold, and whether it asks at all. The gateways report bad values.
func HoldOf(service *corev1.Service) (policy held.Policy, asks bool) {
	r, n := &dialect.Reporter{Set: new(objects.Set)}, dialect.Annotated(objects.Service.RefOf(service), service.Annotations)
	s := &ir.Service{Hold: held.Policy{Idle: defaultHoldIdle}}
	readHold.apply(r, n, AnnotationHold, s)
	readHoldIdle.apply(r, n, AnnotationHoldIdle, s)
	readHoldMaxPods.apply(r, n, AnnotationHoldMaxPods, s)
	return s.Hold, n.Has(AnnotationHold)
}

// CheckHolds reports the holds that will not happen. Files do not show what a cluster has installed.
func CheckHolds(r *dialect.Reporter, services []*ir.Service, fromFiles bool) {
	installed := fromFiles || slices.ContainsFunc(services, func(s *ir.Service) bool { return SelectsHold(s.Source) })
	for _, s := range services {
		n := s.Annotations
		switch {
		case !n.Has(AnnotationHold):
			for _, name := range []string{AnnotationHoldIdle, AnnotationHoldMaxPods} {
				if n.Has(name) {
					r.Warn(dialect.CodeUnusedAnnotation, n.Field(name), "this has no effect without "+AnnotationHold, "add "+AnnotationHold+": 30m")
				}
			}
		case len(s.Source.Spec.Selector) == 0:
			r.Fail(dialect.CodeUnusedAnnotation, n.Field(AnnotationHold), "the Service has no selector, so it has no pods to hold",
				"move the annotation to a Service that selects the pods")
		case s.Namespace == "kube-system":
			r.Fail(dialect.CodeUnusedAnnotation, n.Field(AnnotationHold), "pods in kube-system are never held", "run the application in another namespace")
		case !installed:
			r.Fail(CodeNoHold, n.Field(AnnotationHold), "limpet hold is not installed, so rollouts, scale-downs and node drains do not wait for sessions",
				"upgrade Limpet's Helm chart with hold.enabled=true, and without singleNamespace")
		}
	}
}

// SelectsHold recognizes the chart's Services of limpet hold.
func SelectsHold(s *corev1.Service) bool {
	selector := s.Spec.Selector
	return selector["app.kubernetes.io/name"] == "limpet" && selector["app.kubernetes.io/component"] == "hold"
}
