// Package tunnel connects to a pod's port through the API server, as kubectl
// port-forward does, and with the same rights.
//
// The protocol can put many connections in one tunnel, but has no flow control:
// one that is read slowly, at either end, would stall the rest. So a tunnel
// here serves one connection at a time, and a [Client] keeps tunnels for reuse.
package tunnel

import (
	"context"
	"strings"

	"k8s.io/client-go/rest"
)

// A Pod is the far end of a tunnel.
type Pod struct {
	Namespace, Name string
	// Life, if set, keeps a [Client] from reusing tunnels to an earlier pod of that name.
	Life string
}

// Dial connects to a pod's port over a tunnel that ends with the connection.
// The context bounds only the dial. The API server's refusals are errors that
// k8s.io/apimachinery/pkg/api/errors can classify. That nothing listens on the
// port is known only later, as a [*PodError] from Read.
func Dial(ctx context.Context, config *rest.Config, pod Pod, port uint16) (*Conn, error) {
	u := &upgrader{config: func() *rest.Config { return config }}
	u.webSocketFirst.Store(true) // there is no second tunnel to learn for, so take what passes most proxies
	l, err := u.open(ctx, pod)
	if err != nil {
		return nil, err
	}
	l.start(defaultPingPeriod)
	return l.connect(ctx, port)
}

// A PodError is what the pod's node said of a connection that failed.
type PodError struct {
	Message string
}

func (e *PodError) Error() string {
	if e.says("connection refused") {
		return "connection refused"
	}
	return e.Message
}

// Refused reports whether the node never connected to the pod, so that nothing
// that was written has arrived. The protocol has only text to tell that by;
// the phrases are those of containerd, CRI-O and socat.
func (e *PodError) Refused() bool {
	return e.says("connection refused") || e.says("failed to connect to localhost") ||
		e.says("failed to find sandbox") || e.says("could not find sandbox") ||
		e.says("network namespace for sandbox") || e.says("is not running")
}

func (e *PodError) says(phrase string) bool {
	return strings.Contains(strings.ToLower(e.Message), phrase)
}
