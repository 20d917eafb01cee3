package doctor

// The sticky settings of Istio, Contour, Traefik and OpenShift. Each type has only the fields that matter.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/internal/model/finding"
)

type istioBalancer struct {
	ConsistentHash struct {
		HTTPHeaderName, HTTPQueryParameterName string
		UseSourceIP                            bool
		HTTPCookie                             *struct{ Name, Path, TTL string }
	}
}

type istioPolicy struct {
	LoadBalancer      istioBalancer
	PortLevelSettings []struct{ LoadBalancer istioBalancer }
}

type destinationRule struct {
	Spec struct {
		Host          string
		TrafficPolicy istioPolicy
		Subsets       []struct{ TrafficPolicy istioPolicy }
	}
}

func readDestinationRule(ref finding.Ref, rule destinationRule) (all []Equivalent) {
	labels := append(strings.Split(rule.Spec.Host, "."), "", "")
	service := finding.Ref{Name: labels[0], Namespace: labels[1]}
	if labels[0] == "*" || labels[2] != "" && labels[2] != "svc" { // a wildcard, or a host outside the cluster
		service = finding.Ref{Name: rule.Spec.Host}
	}
	balancer := func(field string, b istioBalancer) {
		field += ".loadBalancer.consistentHash"
		switch h := b.ConsistentHash; {
		case h.HTTPHeaderName != "":
			all = append(all, keyed(ref, field, service, "header:"+h.HTTPHeaderName))
		case h.HTTPQueryParameterName != "":
			all = append(all, keyed(ref, field, service, "query:"+h.HTTPQueryParameterName))
		case h.UseSourceIP:
			all = append(all, keyed(ref, field, service, "client-ip"))
		case h.HTTPCookie == nil:
		case h.HTTPCookie.TTL == "": // without one, Envoy makes no cookie
			all = append(all, keyed(ref, field, service, "cookie:"+h.HTTPCookie.Name))
		default:
			ttl, _ := time.ParseDuration(h.HTTPCookie.TTL) // the cookie then lasts for the browser's session
			all = append(all, foreignCookie{Name: h.HTTPCookie.Name, Path: h.HTTPCookie.Path, MaxAge: int64(ttl / time.Second)}.equivalent(ref, field, service))
		}
	}
	policy := func(field string, p istioPolicy) {
		balancer(field, p.LoadBalancer)
		for i, port := range p.PortLevelSettings {
			balancer(fmt.Sprintf("%s.portLevelSettings[%d]", field, i), port.LoadBalancer)
		}
	}
	policy("spec.trafficPolicy", rule.Spec.TrafficPolicy)
	for i, subset := range rule.Spec.Subsets {
		policy(fmt.Sprintf("spec.subsets[%d].trafficPolicy", i), subset.TrafficPolicy)
	}
	return all
}

type contourHash struct {
	Terminal, HashSourceIP    bool
	HeaderHashOptions         struct{ HeaderName string }
	QueryParameterHashOptions struct{ ParameterName string }
}

// UnmarshalJSON refuses a policy without a key, which must not pass for one without affinity.
func (h *contourHash) UnmarshalJSON(text []byte) error {
	type plain contourHash
	if err := json.Unmarshal(text, (*plain)(h)); err != nil {
		return err
	}
	if *h == (contourHash{Terminal: h.Terminal}) {
		return errors.New("one of requestHashPolicies has no headerName, parameterName or hashSourceIP")
	}
	return nil
}

type httpProxy struct {
	Spec struct {
		Routes []struct {
			Services           []finding.Ref
			LoadBalancerPolicy struct {
				Strategy            string
				RequestHashPolicies []contourHash
			}
		}
	}
}

func readHTTPProxy(ref finding.Ref, proxy httpProxy) (all []Equivalent) {
	for i, route := range proxy.Spec.Routes {
		field, policy := fmt.Sprintf("spec.routes[%d].loadBalancerPolicy", i), route.LoadBalancerPolicy
		for _, service := range route.Services {
			if sources := contourSources(policy.RequestHashPolicies); policy.Strategy == "RequestHash" && sources != "" {
				all = append(all, keyed(ref, field, service, sources))
			} else if policy.Strategy == "Cookie" {
				all = append(all, foreignCookie{Name: "X-Contour-Session-Affinity"}.equivalent(ref, field, service))
			}
		}
	}
	return all
}

// contourSources joins the values that Envoy hashes together, up to one that is terminal.
// Where a request has only some of them, Envoy hashes those, and Limpet takes the first.
func contourSources(policies []contourHash) string {
	var sources, together []string
	for i, p := range policies {
		switch {
		case p.HeaderHashOptions.HeaderName != "":
			together = append(together, "header:"+p.HeaderHashOptions.HeaderName)
		case p.QueryParameterHashOptions.ParameterName != "":
			together = append(together, "query:"+p.QueryParameterHashOptions.ParameterName)
		case p.HashSourceIP:
			together = append(together, "client-ip")
		}
		if p.Terminal || i == len(policies)-1 {
			if len(together) > 1 {
				sources = append(sources, strings.Join(together, "+"))
			}
			sources, together = append(sources, together...), nil
		}
	}
	if i := slices.Index(sources, "client-ip"); i >= 0 { // which every request has
		sources = sources[:i+1]
	}
	return strings.Join(sources, ",")
}

type ingressRoute struct {
	Spec struct {
		Routes []struct {
			Services []struct {
				finding.Ref
				Strategy string
				Sticky   struct{ Cookie *foreignCookie }
			}
		}
	}
}

func readIngressRoute(ref finding.Ref, routes ingressRoute) (all []Equivalent) {
	for i, route := range routes.Spec.Routes {
		for j, s := range route.Services {
			switch field := fmt.Sprintf("spec.routes[%d].services[%d]", i, j); {
			case cmp.Or(s.Kind, "Service") != "Service":
			case s.Sticky.Cookie != nil:
				all = append(all, s.Sticky.Cookie.equivalent(ref, field+".sticky", s.Ref))
			case s.Strategy == "hrw":
				all = append(all, keyed(ref, field+".strategy", s.Ref, "client-ip"))
			}
		}
	}
	return all
}

type openShiftRoute struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		To                finding.Ref
		AlternateBackends []finding.Ref
		TLS               struct{ Termination, InsecureEdgeTerminationPolicy string }
	}
}

func readRoute(ref finding.Ref, route openShiftRoute) (all []Equivalent) {
	const router, haproxy = "router.openshift.io/", "haproxy.router.openshift.io/"
	notes, tls := route.Metadata.Annotations, route.Spec.TLS
	passthrough := strings.EqualFold(tls.Termination, "passthrough")
	for _, service := range append([]finding.Ref{route.Spec.To}, route.Spec.AlternateBackends...) {
		switch balance := notes[haproxy+"balance"]; {
		case !passthrough && !isTrue(notes[haproxy+"disable_cookies"]):
			all = append(all, foreignCookie{
				Name: notes[router+"cookie_name"], SameSite: notes[router+"cookie-same-site"], Secure: tls.Termination != "" && tls.InsecureEdgeTerminationPolicy != "Allow",
			}.equivalent(ref, "spec.to", service))
		case balance == "source", passthrough && balance == "":
			all = append(all, keyed(ref, "spec.to", service, "client-ip"))
		}
	}
	return all
}
