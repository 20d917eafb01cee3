// Package forward is the port-forward door: local listeners that outlive the
// pods, the tunnels and the API server behind them. It knows nothing of
// Kubernetes; package kube gives it a cluster's pods and tunnels.
package forward

import (
	"context"
	"io"
	"net"
	"time"

	"limpet.dev/limpet/affinity"
)

// Options say what to forward, and how.
type Options struct {
	Targets []Target
	Dialer  Dialer
	Balance Balance
	// Key, if set, replaces the random choice of [Sticky] by that value's placement.
	Key string
	// EachPod gives every pod local addresses of its own, and balances nothing.
	EachPod bool
	// HostsFile, if set, holds the pods' names while an EachPod door is open.
	HostsFile string
	// Addresses are IP addresses or "localhost", which is the default.
	Addresses []string
	// Wait is how long a new connection waits for a pod, and StartTimeout how long [Start] does.
	Wait, StartTimeout time.Duration
	// Out gets what the door does, and Err what goes wrong. Nil discards it.
	Out, Err io.Writer
	// Screen, if set, gives the size of the terminal behind Out, and whether a
	// live table may be drawn on it just now.
	Screen func() (width, height int, ok bool)
}

// A Target is a set of pods, and the ports to forward to them.
type Target struct {
	// Name is what the user calls it, such as service/web.
	Name string
	// ID tells it from a namesake elsewhere. Each pod's address derives from it.
	ID     string
	Ports  []Port
	Source Source
}

// A Port is one local port, and where it leads.
type Port struct {
	// Name is the port's in each pod's endpoints.
	Name string
	// Local is zero for any free port.
	Local uint16
	// Implied is set if the user did not ask for that local port.
	Implied bool
}

// A Pod is a member of a target.
type Pod struct {
	affinity.Pod
	// Status is the pod's state in the user's words: ready, Pending, CrashLoopBackOff.
	Status string
	// Declared lists the ports in the pod's spec, for messages.
	Declared string
	// Hosts are the names that the cluster's DNS has for the pod.
	Hosts []string
}

// A Source follows one target's pods.
type Source interface {
	// Watch calls update with all the pods, at once and after each change, and
	// notice with what the user should know. It returns when ctx ends.
	Watch(ctx context.Context, update func([]Pod), notice func(string))
	// Refresh says that the last update may be out of date. It must not block.
	Refresh()
	// WhyEmpty says why there is no pod, while there is none.
	WhyEmpty() string
}

// A Dialer connects to pods.
//
// An error of Dial, or of a connection's first Read, that has a method Refused
// returning true means that the pod was there but took no connection, and so
// has seen none of its bytes.
type Dialer interface {
	Dial(ctx context.Context, pod *affinity.Member, port uint16) (Conn, error)
	// Reach checks the way to a pod afresh, without connecting to a port. Its
	// error is a [DeniedError] if waiting cannot help.
	Reach(ctx context.Context, pod *affinity.Member) error
	// Prepare does what it can so that n connections at once need not wait.
	Prepare(ctx context.Context, pod *affinity.Member, n int)
}

// A Conn is a connection to a pod.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// A DeniedError says which right the user lacks.
type DeniedError string

func (e DeniedError) Error() string { return string(e) }

// Balance says which pod a connection gets.
type Balance string

// The ways to balance. The zero value is Sticky.
const (
	Sticky     Balance = "sticky"      // one pod for all ports, until it cannot serve
	RoundRobin Balance = "round-robin" // the ready pods in turn
	LeastConn  Balance = "least-conn"  // the ready pod with the fewest open connections
)
