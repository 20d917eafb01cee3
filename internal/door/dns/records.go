package dns

import (
	"iter"
	"math/rand/v2"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"limpet.dev/limpet/affinity"
)

// answerService answers for a Service's own name, and reports whether that exists.
func (x *exchange) answerService(s *service) bool {
	if x.qtype == dns.TypeSRV {
		x.answerPorts(s, portFilter{})
	}
	if !s.Headless {
		x.answerAddrs(s.ClusterIPs)
		return true
	}
	l := s.list()
	if x.wants(dns.TypeA) {
		x.answerAddrs(l.v4)
	}
	if x.wants(dns.TypeAAAA) {
		x.answerAddrs(l.v6)
	}
	// With affinity, a terminating pod keeps the name alive for its clients.
	return len(l.endpoints) > 0 || s.sticky && s.pool.Place(affinity.Key{}) != nil
}

// answerBelow answers for a pod's or a port's name, and reports whether that exists.
func (x *exchange) answerBelow(s *service, labels string) bool {
	if labels[0] != '_' {
		addrs := s.list().host(labels)
		x.answerAddrs(addrs)
		return len(addrs) > 0
	}
	name, protocol := cutLast(labels)
	if protocol[0] != '_' || protocol == "_" || name == "_" {
		return false
	}
	filter := portFilter{strings.TrimPrefix(name, "_"), protocol[1:]}
	if name != "" && x.wants(dns.TypeSRV) {
		x.answerPorts(s, filter)
		return false // unless it has records
	}
	for range filter.targets(s) {
		return true
	}
	return false
}

// answerAddrs starts anywhere in the list, since many clients take the first address.
func (x *exchange) answerAddrs(addrs []netip.Addr) {
	if len(addrs) == 0 {
		return
	}
	start := rand.IntN(len(addrs))
	for i := 0; i < len(addrs) && !x.full(); i++ {
		if addr := addrs[(start+i)%len(addrs)]; x.wantsAddr(addr) {
			x.answer(addressRecord(x.name, addr, ttl))
		}
	}
}

func (x *exchange) answerPorts(s *service, filter portFilter) {
	seen, hosts := map[target]bool{}, map[string]bool{}
	for t := range filter.targets(s) {
		if x.full() {
			return
		}
		if seen[t] { // a pod has an endpoint for each family
			continue
		}
		seen[t] = true
		name, addrs := s.fqdn, s.ClusterIPs
		if t.host != "" {
			name, addrs = t.host+"."+s.fqdn, s.list().byHost[t.host]
		}
		x.answer(&dns.SRV{Hdr: header(x.name, dns.TypeSRV, ttl), Weight: 100, Port: t.port, Target: name})
		if !hosts[t.host] {
			hosts[t.host] = true
			for _, addr := range addrs {
				x.reply.Extra = append(x.reply.Extra, addressRecord(name, addr, ttl))
			}
		}
	}
}

// A portFilter is the ports that a name stands for. The zero value is all of them.
type portFilter struct{ name, protocol string }

func (f portFilter) matches(name string, protocol affinity.Protocol) bool {
	return f.protocol == "" || f.protocol == protocol.String() && name != "" && (f.name == "" || strings.EqualFold(f.name, name))
}

// A target is a port of a pod, or without a host one of the Service.
type target struct {
	host string
	port uint16
}

// targets yields a headless Service's ports by the numbers on its pods, which
// its clients dial directly.
func (f portFilter) targets(s *service) iter.Seq[target] {
	return func(yield func(target) bool) {
		if !s.Headless {
			for _, p := range s.Ports {
				if f.matches(p.Name, p.Protocol) && !yield(target{port: p.Port}) {
					return
				}
			}
			return
		}
		for _, e := range s.list().endpoints {
			// Peers find each other through a Service without ports, too.
			if len(e.Ports) == 0 && f.protocol == "" && !yield(target{host: e.host}) {
				return
			}
			for _, p := range e.Ports {
				if f.matches(p.Name, p.Protocol) && !yield(target{e.host, p.Number}) {
					return
				}
			}
		}
	}
}
