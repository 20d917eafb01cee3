package doctor

import (
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/native"
	nginxdialect "limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/compile/others"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	nginxPrefix   = nginxdialect.Prefix
	traefikPrefix = "traefik.ingress.kubernetes.io/"
	traefikSticky = traefikPrefix + "service.sticky.cookie"
	backendConfig = "cloud.google.com/backend-config"
)

// A controller is a program that serves Ingresses.
type controller struct {
	name string
	// id matches an IngressClass's spec.controller, and class the usual class names.
	id, class *regexp.Regexp
	// hint matches annotations that show an Ingress to be written for it.
	hint *regexp.Regexp
	// cookie is how to ask it for a cookie.
	cookie string
	// dialects read its affinity, if package others does.
	dialects []*others.Controller
}

var (
	limpet = &controller{
		name: "Limpet", id: regexp.MustCompile(`^limpet\.dev/`), class: regexp.MustCompile(`limpet`), hint: regexp.MustCompile(`^limpet\.dev/`),
		cookie: "annotate the Service with " + native.AnnotationAffinity + ": cookie",
	}
	nginx = &controller{
		name: "ingress-nginx", id: regexp.MustCompile(`^k8s\.io/.*nginx`), class: regexp.MustCompile(`nginx`), hint: regexp.MustCompile(`^nginx\.ingress\.kubernetes\.io/`),
		cookie: "annotate the Ingress with " + nginxPrefix + "affinity: cookie",
	}
	f5 = &controller{
		name: "F5 NGINX", id: regexp.MustCompile(`^nginx\.org/`), class: regexp.MustCompile(`^f5`), hint: regexp.MustCompile(`^nginx\.(org|com)/`),
		cookie:   `annotate the Ingress with nginx.com/sticky-cookie-services: "serviceName=SERVICE srv_id path=/"`,
		dialects: []*others.Controller{others.F5},
	}
	gke = &controller{
		name: "GKE", id: regexp.MustCompile(`ingress-gce`), class: regexp.MustCompile(`^gce(-|$)`),
		hint:   regexp.MustCompile(`^(networking\.gke\.io/|ingress\.gcp\.|kubernetes\.io/ingress\.(global|regional)-static|(beta\.)?cloud\.google\.com/backend-config)`),
		cookie: `give the Service a BackendConfig with sessionAffinity: {affinityType: GENERATED_COOKIE}, and cloud.google.com/neg: '{"ingress": true}'`,
	}
	traefik = &controller{
		name: "Traefik", id: regexp.MustCompile(`^traefik\.io/`), class: regexp.MustCompile(`traefik`), hint: regexp.MustCompile(`^traefik\.ingress\.kubernetes\.io/`),
		cookie:   "annotate the Service with " + traefikSticky + `: "true"`,
		dialects: []*others.Controller{others.Traefik},
	}
	alb = &controller{
		name: "AWS ALB", id: regexp.MustCompile(`\.amazonaws\.com/alb|k8s\.aws/alb`), class: regexp.MustCompile(`(^|-)alb(-|$)`), hint: regexp.MustCompile(`^alb\.ingress\.kubernetes\.io/`),
		cookie:   "annotate the Ingress with alb.ingress.kubernetes.io/target-type: ip and alb.ingress.kubernetes.io/target-group-attributes: stickiness.enabled=true",
		dialects: []*others.Controller{others.ALB},
	}
	azure = &controller{
		name: others.Azure.Name, id: regexp.MustCompile(`^azure/application-gateway`), class: regexp.MustCompile(`application-gateway|appgw`), hint: regexp.MustCompile(`^appgw\.ingress\.kubernetes\.io/`),
		cookie:   `annotate the Ingress with appgw.ingress.kubernetes.io/cookie-based-affinity: "true"`,
		dialects: []*others.Controller{others.Azure},
	}
	haproxy = &controller{
		name: "HAProxy", id: regexp.MustCompile(`haproxy`), class: regexp.MustCompile(`haproxy`), hint: regexp.MustCompile(`^haproxy(\.org|\.com|-ingress\.github\.io)/|^cookie-persistence$`),
		cookie:   "annotate the Ingress with haproxy.org/cookie-persistence: route, or for haproxy-ingress with haproxy-ingress.github.io/affinity: cookie",
		dialects: []*others.Controller{others.HAProxy, others.HAProxyIngress},
	}
	// unknown is any other. Doctor says of it only what holds for nearly all.
	unknown = &controller{name: "the ingress controller", cookie: "turn on the ingress controller's own cookie affinity"}

	controllers = []*controller{limpet, nginx, f5, gke, traefik, alb, haproxy, azure}
	// unknownClasses are the usual names of other controllers, which no annotation outweighs.
	unknownClasses = regexp.MustCompile(`^(contour|istio|kong|cilium|ambassador|apisix|openshift-default|tailscale)$`)
)

// An ingress is an Ingress and who serves it.
type ingress struct {
	*networkingv1.Ingress
	ref        finding.Ref
	class      string
	controller *controller
	// guessed says that only its annotations suggest the controller.
	guessed bool
	// installation is set if the controller is Limpet.
	installation *installation
}

func (e *exam) assignIngresses() {
	defaultClass := ""
	for _, class := range objects.IngressClass.All(&e.set) { // the newest counts
		if class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true" {
			defaultClass = class.Name
		}
	}
	// Files that use Limpet's annotations without a class are for serve -f, or for a
	// cluster where Limpet is the default; and so are their neighbours.
	classlessAreOurs := false
	for _, object := range objects.Ingress.All(&e.set) {
		in := &ingress{Ingress: object, ref: objects.Ingress.RefOf(object), class: objects.ClassOf(object)}
		if in.class == "" {
			in.class = defaultClass
		}
		classlessAreOurs = classlessAreOurs || e.fromFiles && in.class == "" && e.hints(in, limpet) > 0
		e.ingresses = append(e.ingresses, in)
	}
	for _, in := range e.ingresses {
		in.controller, in.guessed = e.controllerOf(in)
		if e.AsLimpet || in.controller == limpet || classlessAreOurs && in.class == "" && (in.controller == unknown || e.hints(in, limpet) > 0) {
			in.controller, in.guessed, in.installation = limpet, false, e.installationFor(in)
		}
	}
}

func (e *exam) controllerOf(in *ingress) (c *controller, guessed bool) {
	if slices.ContainsFunc(e.installations, func(i *installation) bool { return i.serves(in) }) {
		return limpet, false
	}
	class, defined := objects.IngressClass.Get(&e.set, "", in.class)
	for _, c := range controllers {
		switch {
		case defined && c.id.MatchString(class.Spec.Controller):
			return c, false
		case defined || !c.class.MatchString(in.class):
		case c == nginx && e.hints(in, f5) > e.hints(in, nginx) && (e.hints(in, f5) > 1 || asksF5(in)): // both call their class nginx
			return f5, true
		default:
			return c, false
		}
	}
	if defined || unknownClasses.MatchString(in.class) {
		return unknown, false
	}
	c, most := unknown, 0
	for _, other := range controllers[1:] {
		if n := e.hints(in, other); n > most {
			c, most = other, n
		}
	}
	return c, true
}

func asksF5(in *ingress) bool {
	return in.Annotations["nginx.org/sticky-cookie-services"]+in.Annotations["nginx.com/sticky-cookie-services"] != ""
}

// hints counts the annotations of c's on the Ingress, and on that of its Services which has most.
func (e *exam) hints(in *ingress, c *controller) int {
	most := 0
	for p := range backends(in) {
		if p.backend.Service != nil {
			if s, ok := objects.Service.Get(&e.set, in.Namespace, p.backend.Service.Name); ok {
				most = max(most, countKeys(s.Annotations, c.hint))
			}
		}
	}
	return most + countKeys(in.Annotations, c.hint)
}

func countKeys(annotations map[string]string, pattern *regexp.Regexp) (n int) {
	for key := range annotations {
		if pattern.MatchString(key) {
			n++
		}
	}
	return n
}

// server names the controller and the class, for a message.
func (in *ingress) server() string {
	if in.class == "" {
		return in.controller.name
	}
	return in.controller.name + " (class " + in.class + ")"
}

func isTrue(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "true") }
