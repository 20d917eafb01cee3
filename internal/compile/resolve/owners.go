package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

// A claim is one with its rank among those that are held.
type claim struct {
	*ir.Claim
	rank int
}

func (c claim) ofGateway() bool { return c.Via != ir.Via{} }

// recorded returns the claim with all that excludes and conflicting look at, but not its object.
func (c claim) recorded() ownership.Claim {
	var terms string
	if c.ofGateway() {
		if terms = "via " + c.Via.Namespace; c.Via.Whole {
			terms += " listener"
		}
	}
	return ownership.Claim{Namespace: c.Namespace(), Kind: ownership.Host, Name: cmp.Or(c.Host, "*"), Terms: terms}
}

// excludes reports whether two claims on overlapping hosts cannot both stand.
func (c claim) excludes(other claim) bool {
	return c.Namespace() != other.Namespace() && !delegated(c.Host, c.Via, other.Host, other.Via)
}

// Owners are the claims that have been granted.
type Owners struct {
	sharedHosts []string
	// byHost holds the first claim on each host.
	byHost map[string]claim
	// on and below hold the claims on each host and under each domain. Of those that
	// differ only in their namespace they hold two: one is foreign to any other claim.
	on, below map[string][]claim
	listed    map[listing][]string // those namespaces
}

type listing struct {
	name string
	via  ir.Via
	// below tells the two lists apart. deep is a wildcard of any depth in the one, and
	// a host several labels down in the other.
	below, deep bool
}

// Claims leaves each host with the namespace that holds it, or a wildcard that
// overlaps it. A free one goes to the oldest claim. The other claims are reported.
// The shared hosts are any namespace's to use.
func Claims(m *ir.Model, held ownership.Record, shared []string) *Owners {
	o := &Owners{
		sharedHosts: shared, byHost: map[string]claim{}, on: map[string][]claim{}, below: map[string][]claim{},
		listed: map[listing][]string{},
	}
	for _, c := range sortClaims(m, held) {
		if o.shared(c.Host) {
			continue
		}
		owner, taken := o.conflicting(c, c.excludes)
		if m.Outcome.Add(c.recorded(), !taken); !taken {
			o.grant(c)
			continue
		}
		if c.LostTo = cmp.Or(o.byHost[c.Host].Claim, owner.Claim); c.Fallback {
			continue
		}
		cause := fmt.Sprintf("namespace %s already serves %s", owner.Namespace(), dialect.DescribeHost(owner.Host))
		share := c.Host
		if c.Host == "" {
			share = "*"
		}
		fix := fmt.Sprintf("use another host, or have Limpet started with --shared-hosts '%s'", share)
		if c.ofGateway() && c.Via.Namespace == owner.Via.Namespace {
			fix += ", or attach both routes to a listener with that hostname"
		}
		c.Refusal = m.Fail(dialect.CodeHostTaken, c.At, cause, fix)
	}
	return o
}

// sortClaims puts first the claims that are held, then those that replace one of
// them, as a route does an Ingress or a name its wildcard, and then the rest by age.
func sortClaims(m *ir.Model, held ownership.Record) []claim {
	claims := make([]claim, len(m.Claims))
	changed := map[string]bool{} // by namespace
	for i, c := range m.Claims {
		claims[i].Claim = c
		if claims[i].rank = m.Held.Of(claims[i].recorded()); claims[i].rank == ownership.New {
			changed[c.Namespace()] = true
		}
	}
	holds, holdsBelow := map[ir.HostKey]bool{}, map[ir.HostKey]bool{}
	for _, c := range held {
		if c.Kind == ownership.Host && changed[c.Namespace] {
			holds[ir.KeyOf(c.Namespace, c.Name)], holdsBelow[ir.KeyOf(c.Namespace, dialect.WildcardOver(c.Name))] = true, true
		}
	}
	for i, c := range claims {
		if c.rank != ownership.New {
			continue
		}
		r := c.recorded()
		if at := ir.KeyOf(r.Namespace, r.Name); holds[at] || holdsBelow[at] || holds[ir.KeyOf(r.Namespace, dialect.WildcardOver(c.Host))] {
			claims[i].rank = ownership.Edited
		}
	}
	slices.SortStableFunc(claims, func(x, y claim) int {
		switch {
		case x.rank != y.rank:
			return cmp.Compare(x.rank, y.rank)
		case x.Fallback == y.Fallback:
			return objects.ByAge(x.By, y.By)
		case x.Fallback:
			return 1
		}
		return -1
	})
	return claims
}

func (o *Owners) shared(host string) bool {
	return slices.ContainsFunc(o.sharedHosts, func(pattern string) bool {
		if pattern == "*" {
			return host == ""
		}
		suffix, wild := strings.CutPrefix(pattern, "*")
		return pattern == "all" || pattern == host || wild && strings.HasSuffix(host, suffix)
	})
}

// Foreign reports whether the host overlaps a claim that was made neither in
// the namespace nor through one of its Gateways.
func (o *Owners) Foreign(host, namespace string) bool {
	_, found := o.conflicting(claim{Claim: &ir.Claim{Host: host, AnyDepth: true}}, func(other claim) bool {
		return other.Namespace() != namespace && other.Via.Namespace != namespace
	})
	return found
}

// conflicting returns a granted claim that overlaps c and is foreign to it.
func (o *Owners) conflicting(c claim, foreign func(claim) bool) (claim, bool) {
	for _, owner := range o.on[c.Host] {
		if foreign(owner) {
			return owner, true
		}
	}
	for parent := dialect.ParentOf(c.Host); parent != ""; parent = dialect.ParentOf(parent) {
		for _, owner := range o.on["*."+parent] {
			if foreign(owner) && (owner.AnyDepth || parent == dialect.ParentOf(c.Host)) {
				return owner, true
			}
		}
	}
	if domain, wild := strings.CutPrefix(c.Host, "*."); wild {
		for _, owner := range o.below[domain] {
			if foreign(owner) && (c.AnyDepth || dialect.ParentOf(owner.Host) == domain) {
				return owner, true
			}
		}
	}
	return claim{}, false
}

func (o *Owners) grant(c claim) {
	if _, ok := o.byHost[c.Host]; !ok {
		o.byHost[c.Host] = c
	}
	list := func(lists map[string][]claim, name string, below, deep bool) {
		key, namespace := listing{name, c.Via, below, deep}, c.Namespace()
		if listed := o.listed[key]; len(listed) < 2 && !slices.Contains(listed, namespace) {
			o.listed[key], lists[name] = append(listed, namespace), append(lists[name], c)
		}
	}
	list(o.on, c.Host, false, c.AnyDepth)
	for parent := dialect.ParentOf(c.Host); parent != ""; parent = dialect.ParentOf(parent) {
		list(o.below, parent, true, parent != dialect.ParentOf(c.Host))
	}
}

// delegated reports whether claims of two namespaces on overlapping hosts can both
// stand. A listener's hostname is the Gateway's to give to every namespace that it
// allows; a narrower name that a route has brought is that route's.
func delegated(hostA string, a ir.Via, hostB string, b ir.Via) bool {
	switch {
	case a.Namespace != b.Namespace:
		return false
	case hostA == hostB:
		return a.Whole && b.Whole
	case dialect.Covers(hostA, hostB):
		return a.Whole
	default:
		return b.Whole
	}
}
