// Package snapshot is what the doors serve: the compiled, immutable form of every
// dialect. It names pools but holds no pods, so an endpoint change leaves it alone.
package snapshot

import (
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
)

// A Snapshot is the whole configuration at one moment.
type Snapshot struct {
	// Site is served on --http and --https.
	Site Site
	// Listeners are further HTTP sockets, each with a site of its own.
	Listeners []Listener
	// Passthroughs are matched by SNI on --https, before TLS is ended.
	Passthroughs []Passthrough
	Streams      []Stream
	// Services are all the Services, by namespace and name.
	Services []Service
}

// Pools finds the pools that a snapshot names.
type Pools interface {
	// Pool is never nil for a name in the snapshot that a door is being given, and
	// stays the same for as long as snapshots name it.
	Pool(name string) *affinity.Pool
}

// A Service is a Kubernetes Service with its own annotations compiled.
type Service struct {
	Namespace, Name string
	// Pool is namespace/name.
	Pool         string
	Headless     bool
	ClusterIPs   []netip.Addr
	ExternalName string
	// PublishNotReady says that DNS lists pods in every state.
	PublishNotReady bool
	Ports           []ServicePort
	Policy          Policy
	Balance         affinity.Balance
	// AppHeaders says that the pods are told of their sessions, and may steer them.
	AppHeaders bool
}

// A ServicePort is a port as clients of the Service see it.
type ServicePort struct {
	Name     string
	Port     uint16
	NodePort uint16
	Protocol affinity.Protocol
}

// A Target is a port of a pool, and how requests choose among its pods.
type Target struct {
	Pool string
	// Port is the name that the port has on the pool's pods; see [affinity.Port].
	Port   string
	Policy Policy
	// Pod, if set, names one pod; Policy then does not apply.
	Pod *PodSelector
	// DrainTimeout is how long open connections may go on after their pod has left the pool.
	DrainTimeout time.Duration
	// AppHeaders is that of the pool's [Service].
	AppHeaders bool
}

// A Stream is one listening port of the stream door.
type Stream struct {
	Owner finding.Ref
	// Addr, if valid, is listened on instead of the door's own.
	Addr     netip.Addr
	Listen   uint16
	Protocol affinity.Protocol
	Target   Target
	// ProxyProtocol is the version of the PROXY header to send to pods, or zero.
	ProxyProtocol uint8
	// Shares, or else Hosts, which are matched by SNI, take the place of Target if there are any.
	Shares []Share
	Hosts  []Passthrough
}

// A Share is one of several targets. Weights divide new sessions, and a session outranks them.
// The clients of one without a pool are refused.
type Share struct {
	Target
	Weight        int32
	ProxyProtocol uint8
}

// A Passthrough sends TLS connections for a host to pods without ending TLS.
type Passthrough struct {
	Owner finding.Ref
	// Host is a lower-case name, or *.name for any one label before it; for several with AnyDepth.
	// The empty one takes the names that nothing else does.
	Host          string
	AnyDepth      bool
	Target        Target
	ProxyProtocol uint8
	// Shares take the place of Target, if there are any.
	Shares []Share
	// Closed, if set, says why the host refuses every connection.
	Closed string
}
