package agent

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	nf "limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A plan is one Service as this node's kernel serves it. It is immutable.
type plan struct {
	name     string // namespace/name
	timeout  time.Duration
	stacks   map[nf.Family]*stack
	hairpins []netip.Addr
}

// A stack is a Service in one address family. A client has another address in
// the other family, so the two share nothing.
type stack struct {
	family    nf.Family
	suffix    string // of its chains' and sets' names
	pins      nf.Set
	frontends []snapshot.Frontend
	// states has every listed pod, and servers those that take connections.
	states  map[token]affinity.State
	servers map[server]token
	views   map[bool]*view // by whether it is local

	chains               []nf.Chain
	sets                 []nf.Set
	addresses, nodePorts []nf.Element
}

// A server is where a pod serves a port of the Service.
type server struct {
	port string
	addr netip.AddrPort
}

func (n Node) plan(s *snapshot.NodeService) *plan {
	p := &plan{name: s.Namespace + "/" + s.Name, timeout: s.Timeout, stacks: map[nf.Family]*stack{}}
	pods := withTokens(s.Pods)
	for _, f := range families {
		frontends := slices.DeleteFunc(slices.Clone(s.Frontends), func(fe snapshot.Frontend) bool { return nf.FamilyOf(fe.Addr.Addr()) != f })
		if len(frontends) > 0 {
			p.stacks[f] = n.stack(s, f, frontends, pods)
		}
	}
	for _, pod := range s.Pods {
		for _, e := range pod.Endpoints {
			// Only this node's pods can hairpin here, but a wrong node name must not cut them off.
			if pod.State != affinity.NotReady && p.stacks[nf.FamilyOf(e.Addr)] != nil {
				p.hairpins = append(p.hairpins, e.Addr)
			}
		}
	}
	return p
}

func (n Node) stack(service *snapshot.NodeService, f nf.Family, frontends []snapshot.Frontend, pods []pod) *stack {
	s := &stack{
		family: f, frontends: frontends, suffix: fmt.Sprintf("%d/%s/%s", f, nf.Escape(service.Namespace), nf.Escape(service.Name)),
		states: map[token]affinity.State{}, servers: map[server]token{}, views: map[bool]*view{},
	}
	s.pins = nf.Set{Name: "pins" + s.suffix, Key: []nf.Type{f.Type()}, Value: []nf.Type{nf.Token}, Kind: nf.Dynamic}
	s.sets = []nf.Set{s.pins}
	var serving []pod
	for _, p := range pods {
		s.states[p.token] = p.State
		i := slices.IndexFunc(p.Endpoints, func(e affinity.Endpoint) bool { return nf.FamilyOf(e.Addr) == f })
		if i < 0 || p.State == affinity.NotReady {
			continue
		}
		p.endpoint = p.Endpoints[i]
		serving = append(serving, p)
		for _, port := range p.endpoint.Ports {
			s.servers[server{port.Name, netip.AddrPortFrom(p.endpoint.Addr, port.Number)}] = p.token
		}
	}
	b := entries{Node: n, stack: s, service: service, serving: serving}
	for _, fe := range frontends {
		b.dispatch(fe)
	}
	return s
}

// entries builds the chains that lead from a stack's frontends to its views.
// They depend on the Service's own object, and not on its pods.
type entries struct {
	Node
	*stack
	service *snapshot.NodeService
	serving []pod
}

func (b *entries) dispatch(fe snapshot.Frontend) {
	local := b.service.ExternalLocal
	if fe.Kind == snapshot.ClusterIP {
		local = b.service.InternalLocal
	}
	if b.view(local).lacks(fe.PortName) || fe.Kind != snapshot.ClusterIP && b.view(false).lacks(fe.PortName) {
		return // every pinned client would seem to have lost its pod
	}
	e := nf.Element{Key: nf.ProtoData(fe.Protocol) + nf.PortData(fe.Addr.Port())}
	switch fe.Kind {
	case snapshot.ClusterIP:
		e.Value = nf.Data(b.internal())
	case snapshot.LoadBalancer:
		e.Value = nf.Data(b.balancer())
	case snapshot.NodePort, snapshot.ExternalIP:
		e.Value = nf.Data(b.external())
	}
	if fe.Kind == snapshot.NodePort {
		b.nodePorts = append(b.nodePorts, e)
	} else {
		e.Key = nf.AddrData(fe.Addr.Addr()) + e.Key
		b.addresses = append(b.addresses, e)
	}
}

// view returns the view of all pods or of this node's, which it builds on first use.
func (b *entries) view(local bool) *view {
	if b.views[local] == nil {
		pods, prefix := b.serving, ""
		if local {
			pods, prefix = slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return p.Node != b.Name }), "local-"
		}
		b.views[local] = b.addView(prefix, pods, b.service.Timeout)
	}
	return b.views[local]
}

// chain adds a chain on first use, and names it.
func (b *entries) chain(kind string, rules func() []nf.Rule) nf.Goto {
	name := kind + b.suffix
	if !slices.ContainsFunc(b.chains, func(c nf.Chain) bool { return c.Name == name }) {
		c := nf.Chain{Name: name, Rules: rules()}
		b.chains = append(b.chains, c)
	}
	return nf.Goto(name)
}

const masquerade = nf.SetLabel(labelMasquerade)

func (b *entries) internal() nf.Goto {
	pick, podRanges := b.view(b.service.InternalLocal).pick, ofFamily(b.family, b.ClusterCIDRs)
	if !b.MasqueradeAll && len(podRanges) == 0 {
		return pick
	}
	return b.chain("internal", func() []nf.Rule {
		var outside nf.Rule
		if !b.MasqueradeAll {
			for _, p := range podRanges {
				outside = append(outside, nf.InPrefix{Field: b.family.Source(), Prefix: p, Not: true})
			}
		}
		return []nf.Rule{append(outside, masquerade), {pick}}
	})
}

func (b *entries) external() nf.Goto {
	return b.chain("external", func() []nf.Rule {
		anyPod := b.view(false).pick
		if !b.service.ExternalLocal {
			return []nf.Rule{{masquerade, anyPod}}
		}
		// Clients in the cluster get what they would by going out to the balancer and back.
		rules := b.fromEach(b.ClusterCIDRs, anyPod)
		return append(rules, nf.Rule{nf.OnNode{}, masquerade, anyPod}, nf.Rule{b.view(true).pick})
	})
}

// balancer passes over other clients, and kube-proxy then refuses them in its own way.
func (b *entries) balancer() nf.Goto {
	if len(b.service.SourceRanges) == 0 {
		return b.external()
	}
	return b.chain("balancer", func() []nf.Rule { return b.fromEach(b.service.SourceRanges, b.external()) })
}

func (b *entries) fromEach(sources []netip.Prefix, to nf.Goto) (rules []nf.Rule) {
	for _, p := range ofFamily(b.family, sources) {
		rules = append(rules, nf.Rule{nf.InPrefix{Field: b.family.Source(), Prefix: p}, to})
	}
	return rules
}
