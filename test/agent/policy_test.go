//go:build lab && linux

package agent

import (
	"net/netip"
	"testing"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/netlab"
)

// eachFamily gives the Service's address in each family.
func eachFamily(s service) map[netlab.Family]netip.Addr {
	return map[netlab.Family]netip.Addr{v4: s.ip4(), v6: s.ip6()}
}

// The first 255 client addresses count as pods of other nodes.
const podRanges = "--cluster-cidr=10.245.0.0/16,10.201.0.0/24,fd00:10:245::/64,fd00:10:201::/120"

func wantPeer(t *testing.T, from caller, ports []port, want netip.Addr) {
	t.Helper()
	for _, p := range ports {
		if got := from.call(t, p).peer; got != want {
			t.Errorf("%s calling %s/%s was seen as %s, want %s", from.from, p.at, p.network, got, want)
		}
	}
}

func TestMasqueradeAndHairpin(t *testing.T) {
	n := newNode(t, podRanges)
	pods := n.runPods(0, 1)
	web, twin := service{pods: pods}, service{name: "twin", number: 1, pods: pods}
	n.write(web, twin)
	n.start()
	n.write(web) // the pod is still web's
	for f, ip := range eachFamily(web) {
		inside, outside := caller{n.Clients, f.Client(0)}, caller{n.Clients, f.Client(1000)}
		wantPeer(t, inside, threePorts(ip), inside.from)
		wantPeer(t, outside, threePorts(ip), f.ForPods)
		wantPeer(t, inside, web.nodePorts(f.ForClients), f.ForPods)
		wantPeer(t, caller{n.Node, f.ForClients}, append(threePorts(ip), web.nodePorts(f.ForClients)...), f.ForPods)
		wantPeer(t, caller{n.Pods, f.Pod(0)}, threePorts(ip), f.ForPods)
		wantPeer(t, outside, []port{tcp(f.Pod(0), 8000)}, outside.from) // no Service's traffic
	}
	n.stop()
	n.flags = append(n.flags, "--masquerade-all")
	n.start()
	wantPeer(t, caller{n.Clients, v4.Client(0)}, threePorts(web.ip4()), v4.ForPods)
}

// The token that the rules keep in a packet's priority must not reach a queue.
func TestPriorityIsCleared(t *testing.T) {
	n := newNode(t)
	web := service{pods: n.runPods(0, 1)}
	n.write(web)
	n.start()
	n.nft("add table inet watch; add chain inet watch out { type filter hook postrouting priority 300; }; add rule inet watch out meta priority != none drop")
	for f, ip := range eachFamily(web) {
		survey(t, []caller{{n.Clients, f.Client(0)}, {n.Node, f.ForClients}}, threePorts(ip)...).spreadOver(t, "web-0")
	}
}

func TestLocalPolicies(t *testing.T) {
	n := newNode(t, podRanges)
	pods := n.runPods(0, 4)
	pods[2].node, pods[3].node = "node-2", "node-2"
	external := service{name: "external", pods: pods, spec: "externalTrafficPolicy: Local"}
	internal := service{name: "internal", number: 1, pods: pods, spec: "internalTrafficPolicy: Local"}
	remote := service{name: "remote", number: 2, pods: pods[2:], spec: "internalTrafficPolicy: Local, externalTrafficPolicy: Local"}
	n.write(external, internal, remote)
	n.start()
	everywhere := []string{"web-0", "web-1", "web-2", "web-3"}
	for f, ip := range eachFamily(external) {
		inside, outside := clients(n.Lab, f, 0, 100), clients(n.Lab, f, 1000, 100)
		// A pin to a far pod must not take a client past the policy, and its one move is final.
		survey(t, outside, tcp(ip, 1000)).spreadOver(t, everywhere...)
		near := survey(t, outside, external.nodePorts(f.ForClients)...)
		near.spreadOver(t, "web-0", "web-1")
		survey(t, outside, tcp(ip, 1000)).stays(t, "back at the cluster IP", near)
		wantPeer(t, outside[0], external.nodePorts(f.ForClients), outside[0].from)
		survey(t, inside, external.nodePorts(f.ForClients)[0]).spreadOver(t, everywhere...)

		survey(t, inside, threePorts(eachFamily(internal)[f])...).spreadOver(t, "web-0", "web-1")
		survey(t, outside, internal.nodePorts(f.ForClients)[0]).spreadOver(t, everywhere...)

		inside[0].isRefused(t, tcp(eachFamily(remote)[f], 1000))
		outside[0].isRefused(t, remote.nodePorts(f.ForClients)[0])
		wantPeer(t, caller{n.Node, f.ForClients}, remote.nodePorts(f.ForClients), f.ForPods)
	}
}

func TestSourceRanges(t *testing.T) {
	n := newNode(t)
	web := service{pods: n.runPods(0, 1), spec: `loadBalancerSourceRanges: [" 10.201.0.0/25", "fd00:10:201::/121"], externalIPs: [203.0.113.1]`,
		status: `loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: "2001:db8:2::1"}, {ip: 203.0.113.2, ipMode: Proxy}]}`}
	n.write(web)
	n.start()
	for f, ip := range map[netlab.Family]string{v4: "203.0.113.1", v6: "2001:db8:2::1"} {
		allowed, barred, balancer := caller{n.Clients, f.Client(0)}, caller{n.Clients, f.Client(200)}, tcp(netip.MustParseAddr(ip), 1000)
		allowed.call(t, balancer)
		barred.call(t, web.nodePorts(f.ForClients)[0]) // the ranges are only for the balancer, and a pin is no pass
		barred.isRefused(t, balancer)
	}
	caller{n.Clients, v4.Client(0)}.isRefused(t, tcp(netip.MustParseAddr("203.0.113.2"), 1000))
}

func TestNodePortAddresses(t *testing.T) {
	n := newNode(t, "--nodeport-addresses=127.0.0.0/8,"+v4.ForClients.String())
	web := service{pods: n.runPods(0, 1)}
	n.write(web)
	n.start()
	from := caller{n.Clients, v4.Client(0)}
	from.call(t, web.nodePorts(v4.ForClients)[0])
	from.isRefused(t, web.nodePorts(v4.ForPods)[0])
	from.isRefused(t, web.nodePorts(cluster.Nth(v4.Pods, 99))[0])
	caller{n.Clients, v6.Client(0)}.isRefused(t, web.nodePorts(v6.ForClients)[0])
}
