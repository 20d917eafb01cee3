package compile

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
)

// A claim is an object's wish for a host: a name, *.name, or "" for rules without one.
type claim struct {
	host string
	// anyDepth is set if the wildcard stands for several labels.
	anyDepth bool
	by       objects.Object
	at       field
}

// hostOwners is the claims that have been granted.
type hostOwners struct {
	byHost map[string]claim
	// below holds, for each parent domain, a claim per namespace and depth under it.
	below   map[string][]claim
	refused map[refusal]bool
}

type refusal struct {
	object finding.Ref
	host   string
}

// settleHosts gives each host to the namespace with the oldest claim on it, or
// on a wildcard that overlaps it, and reports the others.
func (b *builder) settleHosts(claims []claim) {
	b.owners = hostOwners{byHost: map[string]claim{}, below: map[string][]claim{}, refused: map[refusal]bool{}}
	slices.SortStableFunc(claims, func(x, y claim) int { return objects.ByAge(x.by, y.by) })
	for _, c := range claims {
		if b.shared(c.host) {
			continue
		}
		owner, taken := b.owners.rival(c)
		if !taken {
			b.owners.grant(c)
			continue
		}
		b.owners.refused[refusal{c.at.object, c.host}] = true
		cause := fmt.Sprintf("namespace %s has an older claim on %s", owner.at.object.Namespace, describeHost(owner.host))
		share := c.host
		if c.host == "" {
			share = "*"
		}
		b.fail(CodeHostTaken, c.at, cause, fmt.Sprintf("use another host, or have Limpet started with --shared-hosts '%s'", share))
	}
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

func (o *hostOwners) rival(c claim) (claim, bool) {
	foreign := func(other claim) bool { return other.at.object.Namespace != c.at.object.Namespace }
	if owner, ok := o.byHost[c.host]; ok && foreign(owner) {
		return owner, true
	}
	domain, wild := strings.CutPrefix(c.host, "*.")
	for parent := parentOf(c.host); parent != ""; parent = parentOf(parent) {
		if owner, ok := o.byHost["*."+parent]; ok && foreign(owner) && (owner.anyDepth || parent == parentOf(c.host)) {
			return owner, true
		}
	}
	if wild {
		for _, owner := range o.below[domain] {
			if foreign(owner) && (c.anyDepth || parentOf(owner.host) == domain) {
				return owner, true
			}
		}
	}
	return claim{}, false
}

func (o *hostOwners) grant(c claim) {
	if old, ok := o.byHost[c.host]; !ok || c.anyDepth && !old.anyDepth {
		o.byHost[c.host] = c
	}
	for parent := parentOf(c.host); parent != ""; parent = parentOf(parent) {
		// A rival needs one example from another namespace, so two of each depth do.
		alike := 0
		for _, other := range o.below[parent] {
			if (parentOf(other.host) == parent) == (parentOf(c.host) == parent) {
				if alike++; other.at.object.Namespace == c.at.object.Namespace {
					alike++
				}
			}
		}
		if alike < 2 {
			o.below[parent] = append(o.below[parent], c)
		}
	}
}

func parentOf(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return parent
}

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
		return "", &problem{fmt.Sprintf("%.80q is not a host name", text), "write one such as shop.example.com or *.example.com, without a port"}
	}
	return host, nil
}
