package compile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

// A claim is an object's wish for a host: a name, *.name, or "" for rules without one.
type claim struct {
	host string
	// anyDepth is set if the wildcard stands for several labels.
	anyDepth bool
	by       objects.Object
	at       field
	// route is set for a Gateway API route's claim.
	route *gatewayapi.Claim
	// fallback is set if only a default backend asks for the requests that match no
	// host. Many Ingresses have one just for their own hosts, so it yields to a rule.
	fallback bool
	rank     int
}

// recorded returns the claim with all that excludes and rival look at, but not its object.
func (c claim) recorded() ownership.Claim {
	var terms string
	if c.route != nil {
		if terms = "via " + c.route.Via.Namespace; c.route.Via.Whole {
			terms += " listener"
		}
	}
	return ownership.Claim{Namespace: c.at.object.Namespace, Kind: ownership.Host, Name: cmp.Or(c.host, "*"), Terms: terms}
}

func (c claim) via() gatewayapi.Via {
	if c.route == nil {
		return gatewayapi.Via{}
	}
	return c.route.Via
}

// excludes reports whether two claims on overlapping hosts cannot both stand.
func (c claim) excludes(other claim) bool {
	return c.at.object.Namespace != other.at.object.Namespace && !gatewayapi.Delegated(c.host, c.via(), other.host, other.via())
}

// hostOwners is the claims that have been granted.
type hostOwners struct {
	// byHost holds the first claim on each host.
	byHost map[string]claim
	// on and below hold the claims on each host and under each domain. Of those that
	// differ only in their namespace they hold two: one is foreign to any other claim.
	on, below map[string][]claim
	listed    map[listing][]string // those namespaces
	refused   map[refusal]bool
}

type listing struct {
	name string
	via  gatewayapi.Via
	// below tells the two lists apart. deep is a wildcard of any depth in the one, and
	// a host several labels down in the other.
	below, deep bool
}

type refusal struct {
	object finding.Ref
	host   string
}

// settleHosts leaves each host with the namespace that holds it, or a wildcard that
// overlaps it. A free one goes to the oldest claim. The other claims are reported.
func (b *builder) settleHosts(claims []claim) {
	b.owners = hostOwners{
		byHost: map[string]claim{}, on: map[string][]claim{}, below: map[string][]claim{},
		listed: map[listing][]string{}, refused: map[refusal]bool{},
	}
	b.sortClaims(claims)
	for _, c := range claims {
		if b.shared(c.host) {
			continue
		}
		owner, taken := b.owners.rival(c, c.excludes)
		if b.result.Claims.Add(c.recorded(), !taken); !taken {
			b.owners.grant(c)
			continue
		}
		if b.owners.refused[refusal{c.at.object, c.host}] = true; c.fallback {
			continue
		}
		cause := fmt.Sprintf("namespace %s already serves %s", owner.at.object.Namespace, describeHost(owner.host))
		share := c.host
		if c.host == "" {
			share = "*"
		}
		fix := fmt.Sprintf("use another host, or have Limpet started with --shared-hosts '%s'", share)
		if c.route != nil && c.via().Namespace == owner.via().Namespace {
			fix += ", or attach both routes to a listener with that hostname"
		}
		if failed := b.reported(func() { b.fail(CodeHostTaken, c.at, cause, fix) }); c.route != nil {
			c.route.Refusal = failed
		}
	}
}

// sortClaims puts first the claims that are held, then those that replace one of
// them, as a route does an Ingress or a name its wildcard, and then the rest by age.
func (b *builder) sortClaims(claims []claim) {
	changed := map[string]bool{} // by namespace
	for i, c := range claims {
		if claims[i].rank = b.held.Of(c.recorded()); claims[i].rank == ownership.New {
			changed[c.at.object.Namespace] = true
		}
	}
	holds, holdsBelow := map[hostKey]bool{}, map[hostKey]bool{}
	for _, c := range b.opts.Held {
		if c.Kind == ownership.Host && changed[c.Namespace] {
			holds[hostKey{c.Namespace, c.Name}], holdsBelow[hostKey{c.Namespace, wildcardOver(c.Name)}] = true, true
		}
	}
	for i, c := range claims {
		if c.rank != ownership.New {
			continue
		}
		r := c.recorded()
		if at := (hostKey{r.Namespace, r.Name}); holds[at] || holdsBelow[at] || holds[hostKey{r.Namespace, wildcardOver(c.host)}] {
			claims[i].rank = ownership.Edited
		}
	}
	slices.SortStableFunc(claims, func(x, y claim) int {
		switch {
		case x.rank != y.rank:
			return cmp.Compare(x.rank, y.rank)
		case x.fallback == y.fallback:
			return objects.ByAge(x.by, y.by)
		case x.fallback:
			return 1
		}
		return -1
	})
}

// owns reports whether the object's claim on the host stands.
func (b *builder) owns(object finding.Ref, host string) bool {
	return !b.owners.refused[refusal{object, host}]
}

func (b *builder) shared(host string) bool {
	return slices.ContainsFunc(b.opts.SharedHosts, func(pattern string) bool {
		if pattern == "*" {
			return host == ""
		}
		suffix, wild := strings.CutPrefix(pattern, "*")
		return pattern == "all" || pattern == host || wild && strings.HasSuffix(host, suffix)
	})
}

// rival returns a granted claim that overlaps c and is foreign to it.
func (o *hostOwners) rival(c claim, foreign func(claim) bool) (claim, bool) {
	for _, owner := range o.on[c.host] {
		if foreign(owner) {
			return owner, true
		}
	}
	for parent := parentOf(c.host); parent != ""; parent = parentOf(parent) {
		for _, owner := range o.on["*."+parent] {
			if foreign(owner) && (owner.anyDepth || parent == parentOf(c.host)) {
				return owner, true
			}
		}
	}
	if domain, wild := strings.CutPrefix(c.host, "*."); wild {
		for _, owner := range o.below[domain] {
			if foreign(owner) && (c.anyDepth || parentOf(owner.host) == domain) {
				return owner, true
			}
		}
	}
	return claim{}, false
}

func (o *hostOwners) grant(c claim) {
	if _, ok := o.byHost[c.host]; !ok {
		o.byHost[c.host] = c
	}
	list := func(lists map[string][]claim, name string, below, deep bool) {
		key, namespace := listing{name, c.via(), below, deep}, c.at.object.Namespace
		if listed := o.listed[key]; len(listed) < 2 && !slices.Contains(listed, namespace) {
			o.listed[key], lists[name] = append(listed, namespace), append(lists[name], c)
		}
	}
	list(o.on, c.host, false, c.anyDepth)
	for parent := parentOf(c.host); parent != ""; parent = parentOf(parent) {
		list(o.below, parent, true, parent != parentOf(c.host))
	}
}

func parentOf(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return parent
}

// wildcardOver returns the wildcard that stands for the host's first label.
func wildcardOver(host string) string { return "*." + parentOf(host) }

func describeHost(host string) string {
	if host == "" {
		return "rules without a host"
	}
	return host
}

// parseHost returns a rule's host in lower case. The API server checks hosts,
// but nothing checks a file's.
func parseHost(text string) (string, *problem) {
	host := strings.ToLower(strings.TrimSuffix(text, "."))
	if text != "" && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
		return "", badValue(fmt.Sprintf("%.80q is not a host name", text), "write one such as shop.example.com or *.example.com, without a port")
	}
	return host, nil
}
