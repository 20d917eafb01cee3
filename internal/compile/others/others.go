// Package others reads the annotations of Azure's and AWS's balancers, both HAProxy
// controllers, Traefik, F5 NGINX, Kong and APISIX. It honours their affinity, closes the routes
// that they guard, and reports the rest. All follows from the rows of [Controllers].
package others

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A known annotation is one that has a row.
type known struct {
	controller *Controller
	row        *Row
	name       string
}

// byKey has each spelling of each row's names. Two controllers may share one.
var byKey = func() map[string][]known {
	all := map[string][]known{}
	for _, c := range Controllers {
		for i, row := range c.Rows {
			for _, name := range row.Names {
				for _, prefix := range c.Prefixes {
					all[prefix+name] = append(all[prefix+name], known{c, &c.Rows[i], name})
				}
			}
		}
	}
	return all
}()

func lookup(key string) []known {
	if all := byKey[key]; all != nil || !strings.Contains(key, "/") {
		return all
	}
	if all := byKey[strings.ToLower(key)]; all != nil && all[0].controller.anyCase {
		return all
	}
	prefix, name, _ := strings.Cut(key, "/")
	if start, _, dotted := strings.Cut(name, "."); dotted {
		return byKey[prefix+"/"+start+"."]
	}
	return nil
}

// A place is where an annotation is written.
type place struct {
	dialect.Annotations
	key string
}

// written is the affinity annotations that an object has for each controller, by name.
type written map[*Controller]map[string]place

func affinityOf(n dialect.Annotations) (w written) {
	for key := range n.Values {
		for _, k := range lookup(key) {
			if !k.row.Affinity || !slices.Contains(k.row.On, n.Object.Kind) {
				continue
			}
			if w == nil {
				w = written{}
			}
			if w[k.controller] == nil {
				w[k.controller] = map[string]place{}
			}
			if other, taken := w[k.controller][k.name]; !taken || k.controller.compareSpellings(key, other.key) < 0 {
				w[k.controller][k.name] = place{n, key}
			}
		}
	}
	return w
}

func (c *Controller) compareSpellings(a, b string) int {
	rank := func(key string) int {
		return slices.IndexFunc(c.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
}

// settings are what one controller reads for a path.
type settings struct {
	*dialect.Reporter
	service              string
	ofService, ofIngress map[string]place
}

func (s settings) find(name string) place {
	if p, ok := s.ofService[name]; ok {
		return p
	}
	return s.ofIngress[name]
}

func (s settings) text(name string) string {
	p := s.find(name)
	return p.Values[p.key]
}

// setting parses an annotation. A bad value is reported, and gives the default.
func setting[T any](s settings, name string, otherwise T, parse func(string) (T, *dialect.Problem)) T {
	p := s.find(name)
	if value, ok := dialect.Parse(s.Reporter, p.Annotations, p.key, parse); ok {
		return value
	}
	return otherwise
}

func (c *Controller) ask(r *dialect.Reporter, service string, ofService, ofIngress written) *Sticky {
	if ofService[c] == nil && ofIngress[c] == nil {
		return nil
	}
	for _, row := range c.Rows {
		if row.ask != nil {
			if asked := row.ask(settings{r, service, ofService[c], ofIngress[c]}); asked != nil {
				return asked
			}
		}
	}
	return nil
}

// Asked returns the affinity that an Ingress with these annotations asks of the controller for a Service, or nil.
func (c *Controller) Asked(ingress map[string]string, s *corev1.Service) *Sticky {
	return c.ask(&dialect.Reporter{Set: new(objects.Set)}, s.Name,
		affinityOf(dialect.Annotated(objects.Service.RefOf(s), s.Annotations)), affinityOf(dialect.Annotated(objects.Ingress.Ref("", ""), ingress)))
}

// Services gives a Service the affinity of its network balancer, which needs no route.
func Services(services []*ir.Service) {
	for _, s := range services {
		if s.Has(NLB.Prefixes[0]+nlbAttributes) && !s.Has(native.AnnotationAffinity) {
			if asked := NLB.Asked(nil, s.Source); asked != nil {
				s.Policy.Sources = asked.Sources
			}
		}
	}
}

// Apply edits the paths of each Ingress. A Service's annotations count only if a path leads to it.
func Apply(m *ir.Model) {
	services, shared := map[*ir.Service]written{}, map[*corev1.ServicePort]*Sticky{}
	var plain []*ir.Path
	for _, in := range m.Ingresses {
		ofIngress := affinityOf(in.Annotations)
		for _, r := range in.Paths {
			if r.ServicePort == nil {
				continue
			}
			ofService, read := services[r.Service]
			if !read {
				ofService = affinityOf(r.Service.Annotations)
				services[r.Service] = ofService
			}
			var asked *Sticky
			for _, c := range Controllers {
				if asked = c.ask(m.Reporter, r.Service.Name, ofService, ofIngress); asked != nil {
					if asked.apply(r); c.sharesBackends && shared[r.ServicePort] == nil {
						shared[r.ServicePort] = asked
					}
					break
				}
			}
			if asked == nil {
				plain = append(plain, r)
			}
		}
	}
	for _, r := range plain {
		if asked := shared[r.ServicePort]; asked != nil {
			asked.apply(r)
		}
	}
	closeGuarded(m)
}

// apply yields to the Service's own annotations.
func (s *Sticky) apply(r *ir.Path) {
	policy := &r.Rule.Backends[0].Policy
	if r.Service.Has(native.AnnotationAffinity) {
		return
	}
	if policy.Sources = s.Sources; !policy.Has(snapshot.IssuedCookie) || r.Service.Has(native.AnnotationCookie) {
		return
	}
	c := s.Cookie
	if c.Name = cmp.Or(c.Name, policy.Cookie.Name); r.Service.Has(native.AnnotationTimeout) {
		c.Idle = policy.Cookie.Idle
	}
	policy.Cookie = c
}

// Knows reports whether an annotation has a row.
func Knows(key string) bool { return lookup(key) != nil }

// AffinityKeys returns the row of each spelling of the controller's affinity annotations.
func (c *Controller) AffinityKeys() map[string]Row {
	rows := map[string]Row{}
	for key, all := range byKey {
		for _, k := range all {
			if k.controller == c && k.row.Affinity {
				rows[key] = *k.row
			}
		}
	}
	return rows
}
