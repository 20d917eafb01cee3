// Package connect dials pods for the doors, and decides when failed dials are
// evidence enough to move a session.
package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
)

// ErrNoPort means that the pod does not serve the port, as happens in a rollout that adds one.
var ErrNoPort = errors.New("the pod does not have the port")

// Dial opens a TCP connection to a member's named port, trying each of its
// addresses. It gives up when the member ends. A timeout of zero is none.
func Dial(ctx context.Context, m *affinity.Member, port string, timeout time.Duration) (*net.TCPConn, error) {
	conn, err := dialMember(ctx, m, port, timeout)
	if err == nil {
		m.Reached()
	}
	return conn, err
}

func dialMember(ctx context.Context, m *affinity.Member, port string, timeout time.Duration) (*net.TCPConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.Context(), cancel)()

	var failure error
	for _, e := range m.Pod().Endpoints {
		addr, ok := e.AddrPort(port)
		if !ok {
			continue
		}
		conn, err := dial(ctx, addr, timeout)
		if err == nil {
			return conn, nil
		}
		if failure == nil || isLocal(failure) {
			failure = err
		}
	}
	if failure == nil {
		return nil, fmt.Errorf("%s, port %q: %w", m.Name(), port, ErrNoPort)
	}
	return nil, failure
}

func dial(ctx context.Context, addr netip.AddrPort, timeout time.Duration) (*net.TCPConn, error) {
	d := net.Dialer{Timeout: timeout}
	// Not DialTCP: it binds before it connects, even without a local address, and a
	// bound port serves one connection in all rather than one to each pod.
	conn, err := d.DialContext(ctx, "tcp", addr.String())
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}

// isLocal reports whether this machine, and not the pod, is why a dial failed.
func isLocal(err error) bool {
	for _, errno := range []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM,
		syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAFNOSUPPORT, syscall.ENETDOWN,
	} {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}
