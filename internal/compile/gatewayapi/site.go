package gatewayapi

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"limpet.dev/limpet/internal/model/snapshot"
)

// A site is the listeners on one socket.
type site struct {
	socket
	listeners  []*listener
	bindings   map[string][]*binding  // by host
	bindingsOf map[tenancy][]*binding // the same, by namespace too
	hosts      map[string][]*entry    // in order of precedence
}

type tenancy struct{ host, namespace string }

// An entry is one match of a rule, on one listener.
type entry struct {
	rule     *rule
	match    *match
	listener *listener
	// breadth is 0 if the route names the host itself, and grows with each wider wildcard.
	breadth int
}

func (p *Plan) buildSites(owners Owners) (r Result) {
	var sites []*site
	bySocket := map[socket]*site{}
	for _, g := range p.gateways {
		for _, l := range g.listeners {
			for _, at := range l.sockets {
				if bySocket[at] == nil {
					bySocket[at] = &site{socket: at, bindings: map[string][]*binding{}, bindingsOf: map[tenancy][]*binding{}, hosts: map[string][]*entry{}}
					sites = append(sites, bySocket[at])
				}
				bySocket[at].add(l)
			}
		}
	}
	for _, s := range sites {
		s.arrange(owners)
	}
	for _, s := range sites {
		built, first := snapshot.Site{Hosts: s.buildHosts(), Certificates: s.certificates(owners)}, s.listeners[0]
		if s.socket == (socket{}) {
			r.Site, r.OwnRules = built, s.ownRules()
		} else if slices.ContainsFunc(s.listeners, (*listener).served) {
			r.Listeners = append(r.Listeners, snapshot.Listener{Owner: first.gateway.ref, Addr: s.addrPort(), TLS: first.secure(), Site: built})
		}
	}
	return r
}

func (s *site) ownRules() map[string]int {
	counts := map[string]int{}
	for host, entries := range s.hosts {
		counts[host] = sort.Search(len(entries), func(i int) bool { return entries[i].breadth > 0 })
	}
	return counts
}

func (s *site) add(l *listener) {
	s.listeners = append(s.listeners, l)
	if l.served() {
		for host, bindings := range l.bindings {
			s.bindings[host] = append(s.bindings[host], bindings...)
			for _, b := range bindings {
				at := tenancy{host, b.Ref.Namespace}
				s.bindingsOf[at] = append(s.bindingsOf[at], b)
			}
		}
	}
}

// private reports whether the socket is one Gateway's alone.
func (s *site) private() bool { return s.addr.IsValid() }

// speaksFor reports whether a listener's hostname may have an effect without a route.
func (s *site) speaksFor(l *listener, owners Owners) bool {
	return s.private() || !owners.Foreign(l.host, l.gateway.ref.Namespace)
}

// arrange finds the entries of each host. Doors do not fall through from one host
// to another, so a host lists those of wider ones as well.
func (s *site) arrange(owners Owners) {
	for host, bindings := range s.bindings {
		if slices.ContainsFunc(bindings, (*binding).reachable) {
			s.hosts[host], _ = s.entries(host, s.private() || owners.Shared(host))
		}
	}
	// A listener without routes must still keep its hostname from a wider listener's.
	for _, first := range s.listeners {
		for _, l := range first.gateway.listeners {
			if _, done := s.hosts[l.host]; done || l.Port != first.Port || !s.speaksFor(l, owners) {
				continue
			}
			if entries, isolated := s.entries(l.host, true); isolated {
				s.hosts[l.host] = entries
			}
		}
	}
}

// entries lists what serves a host, and reports whether a narrower listener has
// kept any route out. Unless the host is open, its other paths go only to the
// namespaces that serve it and to those of their Gateways.
func (s *site) entries(host string, open bool) (entries []*entry, isolated bool) {
	trusted := map[string]bool{}
	for _, b := range s.bindings[host] {
		if b.reachable() {
			trusted[b.Ref.Namespace], trusted[b.Via.Namespace] = true, true
		}
	}
	breadth := 0
	for pattern := range coverers(host) {
		bindings := s.bindings[pattern]
		if breadth > 0 && !open {
			bindings = nil
			for namespace := range trusted { // in any order: the sort below tells routes apart
				bindings = append(bindings, s.bindingsOf[tenancy{pattern, namespace}]...)
			}
		}
		for _, b := range bindings {
			if !b.listener.narrowestFor(host) {
				isolated = true
				continue
			}
			for _, u := range b.route.rules {
				for i := range u.matches {
					entries = append(entries, &entry{u, &u.matches[i], b.listener, breadth})
				}
			}
		}
		breadth++
	}
	slices.SortStableFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.breadth, b.breadth), slices.Compare(b.match.precedence[:], a.match.precedence[:]),
			cmp.Compare(a.rule.route.rank, b.rule.route.rank))
	})
	return entries, isolated
}

// narrowestFor reports whether requests for the host belong to this listener, of
// those that its Gateway has on the port.
func (l *listener) narrowestFor(host string) bool {
	return !slices.ContainsFunc(l.gateway.listeners, func(other *listener) bool {
		return other.Port == l.Port && other.host != l.host && covers(other.host, host) && covers(l.host, other.host)
	})
}

func (s *site) buildHosts() []snapshot.Host {
	type place struct {
		match    *match
		listener *listener
	}
	built := map[place]*snapshot.Rule{}
	var hosts []snapshot.Host
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		host := snapshot.Host{Name: name, AnyDepth: strings.HasPrefix(name, "*")}
		for _, e := range s.hosts[name] {
			at := place{e.match, e.listener}
			if built[at] == nil {
				built[at] = s.buildRule(e)
			}
			host.Rules = append(host.Rules, built[at])
		}
		hosts = append(hosts, host)
	}
	return hosts
}

func (s *site) buildRule(e *entry) *snapshot.Rule {
	r := e.rule.Rule
	r.Match, r.Backends = e.match.Match, e.listener.gateway.backendsOf(e.rule)
	if r.Match.Only = snapshot.HTTP; e.listener.secure() {
		r.Match.Only = snapshot.HTTPS
	}
	// Only on --http and --https may the client know another port than the listener's.
	if to := r.Filters.Redirect; to != nil && to.Scheme == "" && to.Port == 0 && s.port != 0 {
		withPort := *to
		withPort.Port, r.Filters.Redirect = s.port, &withPort
	}
	return &r
}

// certificates gives a listener's to the hosts that its routes have won, and to
// its hostname if that takes no name from anyone else.
func (s *site) certificates(owners Owners) (all []snapshot.Certificate) {
	for _, l := range s.listeners {
		if !l.secure() || !l.served() {
			continue
		}
		hosts := slices.DeleteFunc(slices.Sorted(maps.Keys(l.bindings)), func(host string) bool { return !l.narrowestFor(host) })
		if !slices.Contains(hosts, l.host) && s.speaksFor(l, owners) {
			hosts = append(hosts, l.host)
		}
		for _, host := range hosts {
			for _, pair := range l.certificates {
				all = append(all, snapshot.Certificate{Host: host, AnyDepth: strings.HasPrefix(host, "*"), Pair: pair})
			}
		}
	}
	return all
}
