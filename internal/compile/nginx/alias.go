package nginx

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
)

var aliasSupport = dialect.Table{
	{Names: []string{"server-alias"}, Level: dialect.Different, Note: "Up to 100 names, and no regular expressions. An alias is [claimed](http-routing.md) as any host is."},
}

const maxAliases = 100

// An Alias is a further name for a host of an Ingress.
type Alias struct {
	in    *ir.Ingress
	of    string
	claim *ir.Claim
}

// Aliases are those of all Ingresses, oldest first.
type Aliases []Alias

// ClaimAliases claims the hosts of server-alias. Each yields to a rule that names it.
func ClaimAliases(m *ir.Model) (all Aliases) {
	const key = Prefix + "server-alias"
	for _, in := range m.Ingresses {
		if canary, _ := strconv.ParseBool(strings.TrimSpace(in.Values[Prefix+"canary"])); canary {
			continue
		}
		names, ok := dialect.Parse(m.Reporter, in.Annotations, key, parseAliases)
		if !ok {
			continue
		}
		of := "" // of several hosts, nginx has the first by name answer
		for host := range in.Claims {
			if host != "" && (of == "" || host < of) {
				of = host
			}
		}
		if of == "" {
			m.Warn(dialect.CodeUnusedAnnotation, in.Field(key), "this has no effect without a rule that has a host", "give a rule a host, or remove this")
			continue
		}
		for _, name := range names {
			if in.Claims[name] == nil {
				c := &ir.Claim{Host: name, By: in.Ingress, At: in.Field(key), Fallback: true}
				in.Claims[name], m.Claims, all = c, append(m.Claims, c), append(all, Alias{in, of, c})
			}
		}
	}
	return all
}

func parseAliases(text string) (names []string, p *dialect.Problem) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		name, p := dialect.ParseHost(word)
		if p != nil {
			return nil, p
		}
		names = append(names, name)
	}
	if len(names) > maxAliases {
		return nil, dialect.Bad(fmt.Sprintf("the list has %d names", len(names)), fmt.Sprintf("keep it within %d, or use a wildcard", maxAliases))
	}
	return names, nil
}

// Route gives each alias all the paths that its namespace has on the host, with their guards.
// It runs when no dialect will edit those any more.
func (all Aliases) Route(m *ir.Model) {
	if len(all) == 0 {
		return
	}
	paths, served := newRouteIndex(m.Paths()).byHost, map[string]*ir.Ingress{}
	for _, in := range slices.Backward(m.Ingresses) {
		for _, host := range in.Hosts {
			served[host] = in
		}
	}
	for _, a := range all {
		name := a.claim.Host
		switch other := served[name]; {
		case a.claim.LostTo != nil:
			m.Fail(dialect.CodeHostTaken, a.claim.At, fmt.Sprintf("namespace %s already serves %s", a.claim.LostTo.Namespace(), a.claim.LostTo.Host), "remove "+name+" from the list")
		case other != nil && other.Namespace == a.in.Namespace && other.Claims[name].Fallback && slices.Contains(other.Hosts, a.of):
			// The Ingresses of one host often repeat its aliases.
		case other != nil:
			m.Warn(dialect.CodeRouteConflict, a.claim.At, "the alias "+name+" is not used, since another Ingress has that host", "remove it from the list")
		case a.in.Owns(a.of):
			served[name], a.in.Hosts = a.in, append(a.in.Hosts, name)
			for _, r := range paths[ir.KeyOf(a.in.Namespace, a.of)] {
				twin := *r
				twin.Host = name
				r.Ingress.Paths = append(r.Ingress.Paths, &twin)
			}
		}
	}
}
