package dialects

import (
	"fmt"
	"testing"
)

func TestOtherControllersSessionsHold(t *testing.T) {
	for name, c := range map[string]struct{ onIngress, onService notes }{
		"Azure":           {onIngress: notes{"appgw.ingress.kubernetes.io/cookie-based-affinity": "true"}},
		"ALB":             {onIngress: notes{"alb.ingress.kubernetes.io/target-group-attributes": "stickiness.enabled=true"}},
		"NLB":             {onService: notes{"service.beta.kubernetes.io/aws-load-balancer-target-group-attributes": "stickiness.enabled=true"}},
		"HAProxy":         {onService: notes{"cookie-persistence": "pod"}},
		"HAProxy, source": {onIngress: notes{"haproxy.org/load-balance": "source"}},
		"HAProxy Ingress": {onIngress: notes{"haproxy-ingress.github.io/affinity": "cookie"}},
		"Traefik":         {onService: notes{"traefik.ingress.kubernetes.io/service.sticky.cookie": "true"}},
		"F5":              {onIngress: notes{"nginx.org/sticky-cookie-services": "serviceName=web pod expires=1h path=/"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			scale := func(ordinals ...int) {
				s.applyClean(serviceOf("web", c.onService), s.slices("web", ordinals...), ingress("web", c.onIngress, "h / web"))
			}
			scale(0, 1, 2)
			first, pods := map[string]answer{}, map[string]bool{}
			for i := range 30 {
				client := fmt.Sprint("X-Forwarded-For: 192.0.2.", i)
				first[client] = s.get("h/", client)
				pods[first[client].Pod] = true
			}
			equal(t, "pods in use", len(pods), 3)
			scale(0, 1, 2, 3, 4)
			for client, a := range first {
				equal(t, client+" after a scale-up", s.get("h/next", client, a.cookie()).Pod, a.Pod)
			}
		})
	}
}

func TestOtherControllersGuardsClose(t *testing.T) {
	s := newSite(t)
	s.apply(s.service("web", 0), ingress("open", nil, "h /open web"),
		ingress("sso", notes{"traefik.ingress.kubernetes.io/router.middlewares": "default-sso@kubernetescrd"}, "h / web"))
	s.found("Ingress default/sso", "router.middlewares]", "[guard-not-enforced]")
	equal(t, "the guarded route", s.get("h/").outcome(), "503")
	equal(t, "its neighbour", s.get("h/open").outcome(), "web /open")
}
