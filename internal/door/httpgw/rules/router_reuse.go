package rules

import (
	"maps"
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
	all := reachable(spec)
	for _, reached := range all {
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
	u.meters, u.shared = slices.Compact(u.meters), sharedPools(all)
	return u
}

// account gives a new router the meters, zones and broken rules of the one before, as these hosts have changed them.
func (r *Router) account(before *Router, gone, made []*host) {
	deltas, dropped := map[poolMeter]int{}, map[*host]bool{}
	for _, h := range gone {
		dropped[h] = true
		for _, m := range h.uses.meters {
			deltas[m]--
		}
	}
	r.rare = slices.DeleteFunc(slices.Clone(before.rare), func(h *host) bool { return dropped[h] })
	for _, h := range made {
		for _, m := range h.uses.meters {
			deltas[m]++
		}
		if len(h.uses.rare) > 0 {
			r.rare = append(r.rare, h)
		}
	}
	for _, h := range r.rare {
		for _, rule := range h.uses.rare {
			if rule.broken {
				r.Broken = append(r.Broken, rule.Owner)
			} else {
				r.zones[rule.Owner] = rule.zone
			}
		}
	}

	maps.DeleteFunc(deltas, func(_ poolMeter, delta int) bool { return delta == 0 })
	if r.meters, r.users = before.meters, before.users; len(deltas) == 0 {
		return
	}
	if r.meters, r.users = maps.Clone(r.meters), maps.Clone(r.users); r.meters == nil {
		r.meters, r.users = map[string]*observe.Meter{}, map[string]int{}
	}
	for m, delta := range deltas {
		if r.users[m.pool] += delta; r.users[m.pool] == 0 {
			delete(r.users, m.pool)
			delete(r.meters, m.pool)
		} else if delta > 0 {
			r.meters[m.pool] = m.meter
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
func sharedPools(reached []*snapshot.Rule) (pools []string) {
	for _, r := range reached {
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

// changes returns the router's hosts that cannot go on serving, and the next site's that must be prepared.
// They are few if both sites have their hosts by name. Hosts that share a pool are prepared together or not at all.
func (r *Router) changes(specs []snapshot.Host) (gone []*host, come []*snapshot.Host) {
	dropped, stale := map[*host]bool{}, map[string]bool{}
	spoil := func(pools []string) {
		for _, pool := range pools {
			stale[pool] = true
		}
	}
	drop := func(h *host) {
		gone, dropped[h] = append(gone, h), true
		spoil(h.uses.shared)
	}
	for old := r.specs; len(old)+len(specs) > 0; {
		switch {
		case len(old) > 0 && len(specs) > 0 && sameHost(&old[0], &specs[0]):
			old, specs = old[1:], specs[1:]
		case len(specs) == 0 || len(old) > 0 && old[0].Name <= specs[0].Name:
			h, _ := r.hosts.Get(old[0].Name, old[0].AnyDepth)
			drop(h)
			old = old[1:]
		default:
			spoil(sharedPools(reachable(&specs[0])))
			come, specs = append(come, &specs[0]), specs[1:]
		}
	}
	for before := 0; before != len(stale); {
		before = len(stale)
		for _, h := range r.hosts.All() {
			if slices.ContainsFunc(h.uses.shared, func(pool string) bool { return stale[pool] }) && !dropped[h] {
				drop(h)
				come = append(come, &h.spec)
			}
		}
	}
	return gone, come
}

func sameHost(a, b *snapshot.Host) bool {
	return a.Name == b.Name && a.AnyDepth == b.AnyDepth && len(a.Rules) == len(b.Rules) &&
		(len(a.Rules) == 0 || &a.Rules[0] == &b.Rules[0] || slices.Equal(a.Rules, b.Rules))
}
