//go:build linux

// Package netlab builds a node between its pods and its clients, from network
// namespaces and veth pairs, so that packets really pass the node's netfilter hooks.
//
// The program must have called cluster.Main or cluster.Isolate. The namespaces
// have no names, and end with the test.
package netlab

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A Family is the lab's addresses of one IP version. Any address in Pods can be
// used in the pods' namespace, and any in Clients in the clients'.
type Family struct {
	Pods, Clients netip.Prefix
	// ForPods and ForClients are the node's addresses on the links to them.
	ForPods, ForClients netip.Addr
}

// The two families.
var (
	IPv4 = Family{netip.MustParsePrefix("10.245.0.0/16"), netip.MustParsePrefix("10.201.0.0/16"), netip.MustParseAddr("10.241.1.1"), netip.MustParseAddr("10.241.2.1")}
	IPv6 = Family{netip.MustParsePrefix("fd00:10:245::/64"), netip.MustParsePrefix("fd00:10:201::/64"), netip.MustParseAddr("fd00:10:241:1::1"), netip.MustParseAddr("fd00:10:241:2::1")}
)

// Pod returns the nth pod address, from zero.
func (f Family) Pod(n int) netip.Addr { return cluster.Nth(f.Pods, n+1) }

// Client returns the nth client address, from zero.
func (f Family) Client(n int) netip.Addr { return cluster.Nth(f.Clients, n+1) }

// A Lab is three namespaces. The node routes between the other two.
type Lab struct {
	Node, Pods, Clients Namespace
	t                   process.T
}

// New builds a lab around a new node.
func New(t process.T) *Lab { return build(t, newNamespace(t)) }

// Here builds a lab whose node is the program's own namespace, where a cluster's
// API server listens. There can be one at a time.
func Here(t process.T) *Lab {
	t.Helper()
	if lo, err := netlink.LinkByName("lo"); err != nil || !hasAddr(lo, cluster.NodeIP) {
		t.Fatalf("this is not a network of the test's own: call cluster.Main or cluster.Isolate first")
	}
	handle, err := netns.Get()
	check(t, "opening the namespace", err)
	t.Cleanup(func() { handle.Close() })
	return build(t, Namespace{handle})
}

func hasAddr(link netlink.Link, want netip.Addr) bool {
	addrs, _ := netlink.AddrList(link, netlink.FAMILY_V4)
	for _, a := range addrs {
		if a.IP.Equal(want.AsSlice()) {
			return true
		}
	}
	return false
}

func build(t process.T, node Namespace) *Lab {
	t.Helper()
	l := &Lab{Node: node, Pods: newNamespace(t), Clients: newNamespace(t), t: t}
	for _, ns := range []Namespace{l.Node, l.Pods, l.Clients} {
		ns.Sysctl(t, "net/ipv6/conf/default/accept_dad", "0") // or the links are deaf for their first second
		ns.Sysctl(t, "net/ipv6/ip_nonlocal_bind", "1")
	}
	node.Sysctl(t, "net/ipv4/ip_forward", "1")
	node.Sysctl(t, "net/ipv6/conf/all/forwarding", "1")
	l.link("pods", l.Pods, func(f Family) (netip.Addr, netip.Prefix) { return f.ForPods, f.Pods })
	l.link("clients", l.Clients, func(f Family) (netip.Addr, netip.Prefix) { return f.ForClients, f.Clients })
	return l
}

// link joins a namespace to the node, and routes a range of each family to it.
func (l *Lab) link(name string, far Namespace, side func(Family) (node netip.Addr, routed netip.Prefix)) {
	t := l.t
	t.Helper()
	here, there := l.Node.netlink(t), far.netlink(t)
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(far.handle)}
	veth.Name = name
	check(t, "adding a veth pair", here.LinkAdd(veth))
	t.Cleanup(func() { _ = here.LinkDel(veth) })
	near, eth := up(t, here, name), up(t, there, "eth0")
	lo := up(t, there, "lo")
	up(t, here, "lo")
	for _, f := range []Family{IPv4, IPv6} {
		node, routed := side(f)
		peer, bits := node.Next(), node.BitLen()-8
		check(t, "adding an address", here.AddrAdd(near, &netlink.Addr{IPNet: ipNet(node, bits), Flags: unix.IFA_F_NODAD}))
		check(t, "adding an address", there.AddrAdd(eth, &netlink.Addr{IPNet: ipNet(peer, bits), Flags: unix.IFA_F_NODAD}))
		all := ipNet(routed.Addr(), routed.Bits())
		check(t, "adding a route", here.RouteAdd(&netlink.Route{Dst: all, Gw: peer.AsSlice()}))
		check(t, "adding a route", there.RouteAdd(&netlink.Route{Gw: node.AsSlice()}))
		check(t, "adding a route", there.RouteAdd(&netlink.Route{
			Dst: all, LinkIndex: lo.Attrs().Index, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
		if far == l.Clients { // the node's own clients need some route to a Service's address
			check(t, "adding a route", here.RouteAdd(&netlink.Route{Gw: peer.AsSlice()}))
		}
	}
}

func up(t process.T, h *netlink.Handle, name string) netlink.Link {
	t.Helper()
	link, err := h.LinkByName(name)
	check(t, "finding "+name, err)
	check(t, "bringing up "+name, h.LinkSetUp(link))
	return link
}

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, addr.BitLen())}
}

// KubeProxy returns the command for a kube-proxy in nftables mode, on the node of [Here].
func KubeProxy(t process.T, c *cluster.Cluster) *exec.Cmd {
	t.Helper()
	return process.Command(t, "kube-proxy",
		"--kubeconfig="+c.Kubeconfig, "--hostname-override="+cluster.NodeName, "--proxy-mode=nftables",
		"--nodeport-addresses=0.0.0.0/0,::/0", "--iptables-min-sync-period=0s", "--oom-score-adj=0",
		"--healthz-bind-address=", "--metrics-bind-address=",
		// These are the host's, not the namespace's.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	)
}

// A Namespace is a network namespace.
type Namespace struct{ handle netns.NsHandle }

func newNamespace(t process.T) (ns Namespace) {
	t.Helper()
	check(t, "making a network namespace", keepingNamespace(func() (err error) {
		ns.handle, err = netns.New()
		return err
	}))
	t.Cleanup(func() { ns.handle.Close() })
	return ns
}

// Named opens a namespace that ip netns has made, until the test ends.
func Named(t process.T, name string) Namespace {
	t.Helper()
	handle, err := netns.GetFromName(name)
	check(t, "opening the namespace "+name, err)
	t.Cleanup(func() { handle.Close() })
	return Namespace{handle}
}

// Do runs f in the namespace. Sockets that f opens stay there; goroutines do not.
func (ns Namespace) Do(f func() error) error {
	return keepingNamespace(func() error {
		if err := netns.Set(ns.handle); err != nil {
			return err
		}
		return f()
	})
}

// keepingNamespace lets f move its thread to another namespace.
func keepingNamespace(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := netns.Set(home); err != nil {
			panic(err) // other goroutines would run in the wrong network
		}
	}()
	return f()
}

// Command is [process.Command] for a program that runs in the namespace.
func (ns Namespace) Command(t process.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	path := process.Command(t, name).Path
	return process.Command(t, "nsenter", append([]string{fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), int(ns.handle)), path}, args...)...)
}

// Sysctl sets one of the namespace's own settings, such as net/ipv4/ip_forward.
func (ns Namespace) Sysctl(t process.T, name, value string) {
	t.Helper()
	check(t, "setting "+name, ns.Do(func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }))
}

func (ns Namespace) netlink(t process.T) *netlink.Handle {
	t.Helper()
	h, err := netlink.NewHandleAt(ns.handle, unix.NETLINK_ROUTE)
	check(t, "opening netlink", err)
	t.Cleanup(h.Close)
	return h
}

func check(t process.T, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
