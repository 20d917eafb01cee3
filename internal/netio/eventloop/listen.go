package eventloop

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"limpet.dev/limpet/internal/netio/clientaddr"
)

// acceptPause is how long a listener rests when the process is out of descriptors.
const acceptPause = 100 * time.Millisecond

// An Accepted connection is on no loop yet. Reset it, or open it on any loop with the same options.
type Accepted struct {
	Peer netip.AddrPort
	conn net.Conn // or else
	fd   int
}

// Reset refuses the connection.
func (a Accepted) Reset() {
	if a.conn == nil {
		resetFD(a.fd)
		return
	}
	resetOnClose(a.conn)
	_ = a.conn.Close()
}

// Conn gives the connection to the runtime, for a goroutine to block on. After an error it is closed.
func (a Accepted) Conn() (net.Conn, error) {
	if a.conn != nil {
		return a.conn, nil
	}
	ackNow(a.fd)
	file := os.NewFile(uintptr(a.fd), "client")
	defer file.Close()
	return net.FileConn(file)
}

// Open is [Loop.Adopt] for a connection from [Loop.Listen].
func (l *Loop) Open(a Accepted) (*Socket, error) {
	if a.conn == nil {
		return l.kernelOpen(a.fd)
	}
	return l.Adopt(&Conn{Conn: a.conn}, nil)
}

// Listen takes over a listener, and calls accepted for each connection. failed is told
// of a lack of descriptors or memory, which passes. Once stop has returned the port is free.
func (l *Loop) Listen(listener *net.TCPListener, accepted func(Accepted), failed func(error)) (stop func(), err error) {
	if stop, err := l.kernelListen(listener, accepted, failed); !errors.Is(err, errors.ErrUnsupported) {
		return stop, err
	}
	go func() {
		for {
			switch conn, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				l.Post(func() { failed(err) })
				time.Sleep(acceptPause)
			case !l.Do(func() { accepted(Accepted{Peer: clientaddr.AddrOf(conn.RemoteAddr()), conn: conn}) }):
				_ = conn.Close()
			}
		}
	}()
	return func() { _ = listener.Close() }, nil
}
