package agent

import (
	"fmt"
	"net/netip"
	"slices"

	nf "limpet.dev/limpet/internal/door/agent/netfilter"
)

// Table is the name of the agent's table, in the inet family.
const Table = "limpet"

// A Node is what the agent must know of its host. The fields mean what
// kube-proxy's flags of the same names do.
type Node struct {
	// Name picks the pods that a Local traffic policy allows.
	Name string
	// ClusterCIDRs tell pods from outside clients.
	ClusterCIDRs []netip.Prefix
	// MasqueradeAll masquerades every connection to a cluster IP.
	MasqueradeAll bool
	// NodePortAddresses, if there are any, limit the addresses that have node ports.
	NodePortAddresses []netip.Prefix
}

const (
	// The chains run just before kube-proxy's DNAT at -100 and masquerade at 100,
	// and after its source-range filter at -110.
	dnatPriority, snatPriority = -105, 95

	// Labels carry a decision from before routing to after it. The bits of the
	// packet mark are too few, and network plugins use them.
	labelOurs, labelMasquerade = 118, 119

	counterMoves, counterUnpinned = "moves", "unpinned"
	chainServices                 = "services"
)

var families = []nf.Family{nf.IPv4, nf.IPv6}

var loopback = map[nf.Family]netip.Prefix{nf.IPv4: netip.MustParsePrefix("127.0.0.0/8"), nf.IPv6: netip.MustParsePrefix("::1/128")}

// addressMap leads from a cluster, load-balancer or external address to its Service.
func addressMap(f nf.Family) nf.Set {
	return nf.Set{Name: fmt.Sprint("addresses", f), Key: []nf.Type{f.Type(), nf.Proto, nf.Port}, Value: []nf.Type{nf.Verdict}}
}

func nodePortMap(f nf.Family) nf.Set {
	return nf.Set{Name: fmt.Sprint("node-ports", f), Key: []nf.Type{nf.Proto, nf.Port}, Value: []nf.Type{nf.Verdict}}
}

// hairpinSet has each pod's address twice over: a rule cannot compare two fields.
func hairpinSet(f nf.Family) nf.Set {
	return nf.Set{Name: fmt.Sprint("hairpins", f), Key: []nf.Type{f.Type(), f.Type()}}
}

// baseChains are those that no Service changes.
func (n Node) baseChains() []nf.Chain {
	services := nf.Chain{Name: chainServices}
	after := nf.Chain{Name: "postrouting", Hook: nf.Postrouting, Priority: snatPriority, Rules: []nf.Rule{
		{nf.HasLabel(labelOurs), nf.ClearPriority{}},
		{nf.HasLabel(labelMasquerade), nf.Masquerade{}},
	}}
	for _, f := range families {
		services.Rules = append(services.Rules, nf.Rule{nf.Dispatch{Key: []nf.Field{f.Dest(), nf.L4Proto, nf.DestPort}, Set: addressMap(f).Name}})
		after.Rules = append(after.Rules, nf.Rule{nf.HasLabel(labelOurs), nf.Lookup{Key: []nf.Field{f.Source(), f.Dest()}, Set: hairpinSet(f).Name}, nf.Masquerade{}})
	}
	for _, f := range families {
		nodePorts := nf.Rule{nf.InPrefix{Field: f.Dest(), Prefix: loopback[f], Not: true}, nf.OnNode{Dest: true},
			nf.Dispatch{Key: []nf.Field{nf.L4Proto, nf.DestPort}, Set: nodePortMap(f).Name}}
		if len(n.NodePortAddresses) == 0 {
			services.Rules = append(services.Rules, nodePorts)
		}
		for _, p := range ofFamily(f, n.NodePortAddresses) {
			services.Rules = append(services.Rules, append(nf.Rule{nf.InPrefix{Field: f.Dest(), Prefix: p}}, nodePorts...))
		}
	}
	enter := []nf.Rule{{nf.Goto(chainServices)}}
	return []nf.Chain{
		{Name: "prerouting", Hook: nf.Prerouting, Priority: dnatPriority, Rules: enter},
		{Name: "output", Hook: nf.Output, Priority: dnatPriority, Rules: enter},
		after, services,
	}
}

// hasNodePorts says of one of the host's addresses what the rules above do.
func (n Node) hasNodePorts(addr netip.Addr) bool {
	return !addr.IsLoopback() && (len(n.NodePortAddresses) == 0 ||
		slices.ContainsFunc(n.NodePortAddresses, func(p netip.Prefix) bool { return p.Contains(addr) }))
}

func ofFamily(f nf.Family, prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return nf.FamilyOf(p.Addr()) != f })
}

// part returns the share of the table that some Services and hairpins make up.
func part(plans []*plan, hairpins []netip.Addr) (t nf.Table) {
	var own []nf.Set
	for _, f := range families {
		addresses, nodePorts, pairs := addressMap(f), nodePortMap(f), hairpinSet(f)
		for _, p := range plans {
			if s := p.stacks[f]; s != nil {
				addresses.Elements = append(addresses.Elements, s.addresses...)
				nodePorts.Elements = append(nodePorts.Elements, s.nodePorts...)
				own, t.Chains = append(own, s.sets...), append(t.Chains, s.chains...)
			}
		}
		for _, addr := range hairpins {
			if nf.FamilyOf(addr) == f {
				pairs.Elements = append(pairs.Elements, nf.Element{Key: nf.AddrData(addr) + nf.AddrData(addr)})
			}
		}
		t.Sets = append(t.Sets, addresses, nodePorts, pairs)
	}
	t.Sets = append(t.Sets, own...) // the kernel searches sets in this order
	return t
}

// whole returns the table that serves these Services.
func (n Node) whole(plans []*plan) nf.Table {
	var hairpins []netip.Addr
	for _, p := range plans {
		hairpins = append(hairpins, p.hairpins...)
	}
	slices.SortFunc(hairpins, netip.Addr.Compare)
	t := part(plans, slices.Compact(hairpins))
	t.Counters = []string{counterMoves, counterUnpinned}
	t.Chains = append(n.baseChains(), t.Chains...)
	return t
}
