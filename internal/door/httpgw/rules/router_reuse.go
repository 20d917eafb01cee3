package rules

import (
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/observe"
	"limpet.dev/limpet/internal/model/snapshot"
)

// uses is what a host's rules, and those that they lead to, need of their router.
type uses struct {
	meters []poolMeter
	// rare are the rules that have a limit or are broken.
	rare []*rule
	// shared are as from [sharedPools].
	shared []string
}

type poolMeter struct {
	pool  string
	meter *observe.Meter
}

// usesOf takes a host whose rules have been compiled.
func (c *compiler) usesOf(spec *snapshot.Host) (u uses) {
	for _, reached := range reachable(spec) {
		r := c.compiled[reached]
		if r == nil { // only a broken rule led to it
			continue
		}
		if r.zone != nil || r.broken {
			u.rare = append(u.rare, r)
		}
		for _, b := range r.backends {
			if b.pool != nil {
				u.meters = append(u.meters, poolMeter{b.Pool, b.meter})
			}
		}
	}
	u.meters, u.shared = slices.Compact(u.meters), sharedPools(spec)
	return u
}

func (r *Router) note(u *uses) {
	for _, m := range u.meters {
		r.meters[m.pool] = m.meter
	}
	for _, rule := range u.rare {
		if rule.broken {
			r.Broken = append(r.Broken, rule.Owner)
		} else {
			r.zones[rule.Owner] = rule.zone
		}
	}
}

// reachable returns a host's rules with those of their auth services and snippets.
func reachable(h *snapshot.Host) []*snapshot.Rule {
	all, seen := slices.Clip(h.Rules), map[*snapshot.Rule]bool{nil: true}
	add := func(r *snapshot.Rule) {
		if !seen[r] {
			seen[r], all = true, append(all, r)
		}
	}
	for i := 0; i < len(all); i++ {
		f := &all[i].Filters
		if f.Guard != nil && f.Guard.External != nil {
			add(f.Guard.External.Rule)
		}
		if f.Script != nil {
			for _, l := range f.Script.Locations {
				add(l.Rule)
			}
		}
	}
	return all
}

// sharedPools returns those for which a host shares state with the others that have them: a
// pool's issuers know each other's cookies, and its mirrors have one limit.
func sharedPools(h *snapshot.Host) (pools []string) {
	for _, r := range reachable(h) {
		for i := range r.Backends {
			if p := &r.Backends[i].Policy; p.Has(snapshot.IssuedCookie) || p.Has(snapshot.IssuedHeader) {
				pools = append(pools, r.Backends[i].Pool)
			}
		}
		for i := range r.Filters.Mirrors {
			pools = append(pools, r.Filters.Mirrors[i].Pool)
		}
	}
	return slices.Compact(pools)
}

// reusable returns, for each host of the next site, the router's own if that can go on serving, and else nil.
// Hosts that share a pool are prepared together or not at all.
func (r *Router) reusable(specs []snapshot.Host) []*host {
	hosts, stale := make([]*host, len(specs)), map[string]bool{}
	spoil := func(pools []string) {
		for _, pool := range pools {
			stale[pool] = true
		}
	}
	sharing := map[*host]int{} // places in hosts
	for i := range specs {
		spec := &specs[i]
		if h, _ := r.hosts.Get(spec.Name, spec.AnyDepth); h == nil || !slices.Equal(h.rules, spec.Rules) {
			spoil(sharedPools(spec))
		} else if hosts[i] = h; len(h.uses.shared) > 0 {
			sharing[h] = i
		}
	}
	for _, h := range r.hosts.All() {
		if _, kept := sharing[h]; !kept {
			spoil(h.uses.shared)
		}
	}
	for before := 0; before != len(stale); {
		before = len(stale)
		for h, i := range sharing {
			if slices.ContainsFunc(h.uses.shared, func(pool string) bool { return stale[pool] }) {
				spoil(h.uses.shared)
				hosts[i] = nil
				delete(sharing, h)
			}
		}
	}
	return hosts
}
