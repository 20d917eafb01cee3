package agent

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	nf "limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/internal/model/snapshot"
)

// tasks are what the kernel cannot do for a Service by itself.
type tasks struct {
	// refresh counts open connections as use of their pins.
	refresh bool
	// purge drops the pins and UDP flows of pods that have gone.
	purge bool
	// adopt pins clients to the pods that they already talk to. It is only for new
	// maps: later, a flow may be that of a dead pod whose address a stranger has.
	adopt bool
	// extend is how much longer the timeout has become.
	extend time.Duration
	// removed is the last plan of a Service that is no longer served.
	removed *plan
}

func (c tasks) and(o tasks) tasks {
	return tasks{c.refresh || o.refresh, c.purge || o.purge, c.adopt || o.adopt, c.extend + o.extend, cmp.Or(o.removed, c.removed)}
}

// tasksOf says what a change leaves to do. created has the names of new sets.
func tasksOf(old, p *plan, created map[string]bool) (c tasks) {
	for f, s := range p.stacks {
		c.adopt = c.adopt || created[s.pins.Name]
		c.purge = c.purge || old == nil || old.stacks[f] == nil || s.invalidates(old.stacks[f])
	}
	if old != nil && old.timeout != p.timeout {
		c.refresh, c.extend = true, max(0, p.timeout-old.timeout)
	}
	return c
}

// invalidates reports whether pins or flows that suited the old stack may not suit this one.
func (s *stack) invalidates(old *stack) bool {
	for at, t := range old.servers {
		if s.servers[at] != t {
			return true
		}
	}
	for t := range old.states {
		if _, listed := s.states[t]; !listed {
			return true
		}
	}
	// Flows that began with no pod to go to were not translated at all.
	return len(old.servers) == 0 && len(s.servers) > 0 || !slices.Equal(old.frontends, s.frontends)
}

func (p *plan) hasUDP() bool {
	for _, s := range p.stacks {
		if slices.ContainsFunc(s.frontends, func(fe snapshot.Frontend) bool { return fe.Protocol == affinity.UDP }) {
			return true
		}
	}
	return false
}

// The time between refreshes is a power of two times the least, so that Services
// with different timeouts still share their readings of the conntrack table.
const minRefresh, maxRefresh = 250 * time.Millisecond, 256 * time.Second

func (p *plan) refreshPeriod() time.Duration {
	period := minRefresh
	for period < maxRefresh && 2*period <= p.timeout/4 {
		period *= 2
	}
	return period
}

// A call is a flow to one of a Service's ports.
type call struct {
	nf.Flow
	port string
}

// An outcome is what the tasks come to for one stack.
type outcome struct {
	stale []nf.Flow
	// drop and renew are pins. Those to renew have their new life, and may be new.
	drop, renew []nf.Element
}

// review decides the tasks, given the stack's pins and open flows.
func (s *stack) review(p *plan, c tasks, pins map[netip.Addr]nf.Element, calls []call) (o outcome) {
	// A connection may close just before the next refresh, and its pin is owed a full timeout from then.
	busyLife := p.timeout + p.refreshPeriod()
	busy := map[netip.Addr]bool{}
	for _, call := range calls {
		client := call.Client.Addr()
		pin, pinned := pins[client]
		owner, served := s.servers[server{call.port, call.Server}]
		switch {
		case pinned && s.leadsTo(token(pin.Value.Token()), call):
			busy[client] = true
		case !pinned && served && c.adopt && len(pins) < nf.MaxDynamic:
			pins[client] = nf.Element{Key: nf.AddrData(client), Value: nf.TokenData(uint32(owner))}
			busy[client] = true
		case call.Protocol == affinity.UDP && (pinned || !served):
			// TCP ends by itself. A UDP flow would go to the wrong place for as long as it is used.
			o.stale = append(o.stale, call.Flow)
		}
	}
	for client, pin := range pins {
		_, listed := s.states[token(pin.Value.Token())]
		switch {
		case !listed:
			o.drop = append(o.drop, pin)
			continue
		case busy[client] && (c.refresh || c.adopt):
			pin.Life = busyLife
		case pin.Life > busyLife: // the timeout has become shorter
			pin.Life = p.timeout
		case c.extend > 0 && pin.Life < p.timeout:
			pin.Life = min(p.timeout, pin.Life+c.extend)
		default:
			continue
		}
		o.renew = append(o.renew, pin)
	}
	return o
}

// leadsTo reports whether a pin would send a new connection where this one goes.
func (s *stack) leadsTo(t token, c call) bool {
	for _, v := range s.views {
		if v.targets[c.port][t] == c.Server {
			return true
		}
	}
	return s.servers[server{c.port, c.Server}] == t // kube-proxy sent it, outside every view
}
