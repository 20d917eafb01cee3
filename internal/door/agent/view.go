package agent

import (
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	nf "limpet.dev/limpet/internal/door/agent/netfilter"
)

// A token stands for a pod's name in the kernel, and is what a pin holds. So a pin
// follows its pod to a new address, and a stranger at the old one gets none.
//
// Pins outlive the agent, and nodes must agree: tokens and the hash below must
// never change.
type token uint32

// The hash of a client's address is one of these buckets. They start above zero
// only because nft prints classids of 0:0 as a word.
const buckets, firstBucket, hashSeed = 1 << 20, 1 << 20, 0x6c696d70

type pod struct {
	*affinity.Pod
	token    token
	endpoint affinity.Endpoint // in the family at hand
}

// withTokens takes pods in order of name. Of two whose hashes collide, as in one
// Service of 1000 pods in 9000, the later takes the next free token.
func withTokens(all []affinity.Pod) []pod {
	pods, used := make([]pod, len(all)), map[token]bool{}
	for i := range all {
		t := token(affinity.IDOf(all[i].Name) >> 32)
		for used[t] || t>>16 == 0 || t>>16 == 0xffff { // those are words to nft too, and zero is no pin
			t += 1 << 16
		}
		pods[i], used[t] = pod{Pod: &all[i], token: t}, true
	}
	return pods
}

// A view is the pods that some of a Service's clients may reach: all, or this node's.
type view struct {
	pick nf.Goto
	// targets has each port that any pod serves, for every pod.
	targets map[string]map[token]netip.AddrPort
}

// lacks reports whether the view has pods, but none with the port.
func (v *view) lacks(port string) bool { return len(v.targets) > 0 && v.targets[port] == nil }

// addView adds the chain that picks a pod, and its two maps. Pods are only in the
// maps: the kernel checks the whole table after a change to any rule.
func (s *stack) addView(prefix string, pods []pod, timeout time.Duration) *view {
	v := &view{pick: nf.Goto(prefix + "pick" + s.suffix), targets: map[string]map[token]netip.AddrPort{}}
	places := nf.Set{Name: prefix + "places" + s.suffix, Key: []nf.Type{nf.Token}, Value: []nf.Type{nf.Token}, Kind: nf.Interval}
	targets := nf.Set{Name: prefix + "targets" + s.suffix, Key: []nf.Type{nf.Token, nf.Proto, nf.Port}, Value: []nf.Type{s.family.Type(), nf.Port}}
	listed := map[nf.Data]bool{}
	for _, fe := range s.frontends {
		called := nf.ProtoData(fe.Protocol) + nf.PortData(fe.Addr.Port())
		if listed[called] {
			continue
		}
		listed[called] = true
		for i, to := range serversOf(fe.PortName, pods) {
			addr, _ := to.endpoint.AddrPort(fe.PortName)
			if i == 0 {
				v.targets[fe.PortName] = make(map[token]netip.AddrPort, len(pods))
			}
			v.targets[fe.PortName][pods[i].token] = addr
			targets.Elements = append(targets.Elements, nf.Element{
				Key: nf.TokenData(uint32(pods[i].token)) + called, Value: nf.AddrData(addr.Addr()) + nf.PortData(addr.Port()), Comment: pods[i].Name,
			})
		}
	}
	if len(v.targets) > 0 {
		places.Elements = shareBuckets(open(pods))
	}
	s.sets = append(s.sets, places, targets)
	s.chains = append(s.chains, nf.Chain{Name: string(v.pick), Rules: pickRules(s.family, s.pins.Name, places.Name, targets.Name, timeout)})
	return v
}

// serversOf returns, for each pod, the pod that serves its clients on a port: itself
// or, if it does not have the port, a stand-in. It returns nil if none has the port.
func serversOf(port string, pods []pod) []pod {
	lacks := func(p pod) bool {
		_, ok := p.endpoint.AddrPort(port)
		return !ok
	}
	if !slices.ContainsFunc(pods, lacks) {
		return pods
	}
	servers, standIns := slices.Clone(pods), open(slices.DeleteFunc(slices.Clone(pods), lacks))
	if len(standIns) == 0 {
		return nil
	}
	for i, p := range pods {
		if lacks(p) {
			servers[i] = standIns[uint32(p.token)%uint32(len(standIns))]
		}
	}
	return servers
}

// open returns those of the serving pods that take new clients.
func open(pods []pod) []pod {
	if ready := slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return p.State != affinity.Ready }); len(ready) > 0 {
		return ready
	}
	if cordoned := slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return !p.Cordoned }); len(cordoned) > 0 {
		return cordoned
	}
	return pods
}

func shareBuckets(pods []pod) (places []nf.Element) {
	bound := func(i int) uint32 { return firstBucket + uint32(uint64(i)*buckets/uint64(len(pods))) }
	for i, p := range pods {
		places = append(places, nf.Element{Key: nf.TokenData(bound(i)), Last: nf.TokenData(bound(i+1) - 1), Value: nf.TokenData(uint32(p.token)), Comment: p.Name})
	}
	return places
}

// pickRules run on a connection's first packet. A rule cannot feed one lookup to
// the next, so the token waits in the packet's priority, which postrouting clears.
// With no pod to place on, every rule fails and the packet goes on to kube-proxy.
func pickRules(f nf.Family, pins, places, targets string, timeout time.Duration) []nf.Rule {
	client := f.Source()
	var (
		readPin = nf.LoadPriority{Key: []nf.Field{client}, Set: pins}
		hash    = nf.HashPriority{Of: client, Modulus: buckets, Seed: hashSeed, Offset: firstBucket}
		place   = nf.LoadPriority{Key: []nf.Field{nf.Priority}, Set: places}
		pin     = nf.Remember{Set: pins, Key: client, Timeout: timeout}
		send    = nf.DNAT{Family: f, To: nf.Lookup{Key: []nf.Field{nf.Priority, nf.L4Proto, nf.DestPort}, Set: targets}}
	)
	return []nf.Rule{
		{nf.SetLabel(labelOurs), nf.ClearPriority{}},
		{readPin, pin, send},
		// There is a pin, but its pod cannot serve: the client moves, and will not move back.
		{nf.HasPriority{}, hash, place, nf.Forget{Set: pins, Key: client}, nf.Count(counterMoves)},
		// Of two first connections only one makes the pin, so both read it back.
		{hash, place, pin, readPin, send},
		// The map is full.
		{hash, place, nf.Count(counterUnpinned), send},
	}
}
