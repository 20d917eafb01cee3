package affinity

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// State says which sessions a pod takes. A greater state takes more.
type State uint8

const (
	// NotReady pods take no sessions.
	NotReady State = iota
	// Draining pods keep their sessions, and take new ones only while no pod is ready.
	Draining
	// Ready pods take new and pinned sessions.
	Ready
)

func (s State) String() string {
	switch s {
	case Ready:
		return "ready"
	case Draining:
		return "draining"
	default:
		return "not-ready"
	}
}

// A Pod is one backend, with all its addresses and ports.
type Pod struct {
	// Name is the pod's identity, as namespace/name. A pod that returns under
	// its name with other addresses is the same pod, and keeps its sessions.
	Name string
	// UID, if set, tells one life of a pod from the next.
	UID string
	// Hostname is the pod's own DNS label, if it has one.
	Hostname string
	// Node is where the pod runs, if known.
	Node  string
	State State
	// Terminating tells a pod on its way out from one that is only marked to drain.
	Terminating bool
	// Cordoned marks a pod that is [Draining] only because its node is. While no pod is
	// ready, these get the new sessions before other draining ones.
	Cordoned  bool
	Leave     Leave
	Endpoints []Endpoint
}

// An Endpoint is one address of a pod, with the ports that it serves there.
type Endpoint struct {
	Addr  netip.Addr
	Ports []Port
}

// A Port is a Service's port as one pod serves it.
type Port struct {
	// Name is that of the Service's port; a Service's only port may have none.
	Name     string
	Number   uint16
	Protocol Protocol
}

// Protocol is a port's transport.
type Protocol uint8

// The transports that a Service can name.
const (
	TCP Protocol = iota
	UDP
	SCTP
)

func (p Protocol) String() string {
	switch p {
	case UDP:
		return "udp"
	case SCTP:
		return "sctp"
	default:
		return "tcp"
	}
}

// Addr returns the pod's first address that serves the named port.
func (p *Pod) Addr(port string) (netip.AddrPort, bool) {
	for _, e := range p.Endpoints {
		if addr, ok := e.AddrPort(port); ok {
			return addr, true
		}
	}
	return netip.AddrPort{}, false
}

// AddrPort returns where the endpoint serves the named port. In place of a name,
// a colon and a number stand for that port, whether it is listed or not.
func (e Endpoint) AddrPort(port string) (netip.AddrPort, bool) {
	if digits, ok := strings.CutPrefix(port, ":"); ok {
		number, err := strconv.ParseUint(digits, 10, 16)
		return netip.AddrPortFrom(e.Addr, uint16(number)), err == nil
	}
	for _, p := range e.Ports {
		if p.Name == port {
			return netip.AddrPortFrom(e.Addr, p.Number), true
		}
	}
	return netip.AddrPort{}, false
}

// sameLife reports whether connections to p still reach q. Address families
// arrive and leave one by one, so gaining or losing an address is no new life.
func (p *Pod) sameLife(q *Pod) bool {
	return p.UID == q.UID && (p.hasAddrsOf(q) || q.hasAddrsOf(p))
}

func (p *Pod) hasAddrsOf(q *Pod) bool {
	for _, want := range q.Endpoints {
		if !slices.ContainsFunc(p.Endpoints, func(e Endpoint) bool { return e.Addr == want.Addr }) {
			return false
		}
	}
	return true
}

// A PodID stands for a pod's name where a name is too long or says too much.
// It is the name's XXH64 hash with seed 0, the same in every release.
type PodID uint64

// IDOf returns the ID of the pod with the given namespace/name.
func IDOf(name string) PodID { return PodID(xxhash.Sum64String(name)) }
