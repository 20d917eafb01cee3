package eventloop

import (
	"errors"
	"net"
	"net/netip"

	"limpet.dev/limpet/internal/netio/datagram"
)

// A UDPServer is a bound UDP socket on a loop.
type UDPServer interface {
	// Send returns how many of the packets it had to drop.
	Send([]datagram.Packet) (dropped int)
	Close()
}

// A UDPClient is a connected UDP socket on a loop.
type UDPClient interface {
	Send(data []byte) error
	Close()
}

// A UDPHandler hears from a [UDPClient], until that is closed.
type UDPHandler interface {
	// Received may change the packets, and must not keep them.
	Received([]datagram.Packet)
	// Refused says that an earlier datagram did not reach the peer.
	Refused()
}

// ServeUDP takes over a socket, and calls received with its datagrams, which are valid during the call.
func (l *Loop) ServeUDP(s *datagram.Socket, received func([]datagram.Packet)) (UDPServer, error) {
	if server, err := l.kernelServeUDP(s, received); !errors.Is(err, errors.ErrUnsupported) {
		return server, err
	}
	server := &portableServer{socket: s}
	go func() {
		for reader := datagram.NewReader(1, datagram.MaxSize); ; {
			packets, err := reader.Read(s)
			if err != nil {
				return
			}
			l.Do(func() {
				if !server.closed {
					received(packets)
				}
			})
		}
	}()
	return server, nil
}

type portableServer struct {
	socket *datagram.Socket
	writer datagram.Writer
	closed bool
}

func (s *portableServer) Send(packets []datagram.Packet) int {
	return s.writer.Write(s.socket, packets...)
}

func (s *portableServer) Close() { s.closed, _ = true, s.socket.Close() }

// DialUDP opens a socket to one peer.
func (l *Loop) DialUDP(to netip.AddrPort, h UDPHandler) (UDPClient, error) {
	if client, err := l.kernelDialUDP(to, h); !errors.Is(err, errors.ErrUnsupported) {
		return client, err
	}
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return nil, err
	}
	client := &portableClient{conn: conn}
	go func() {
		for buf := make([]byte, datagram.MaxSize); ; {
			n, err := conn.Read(buf)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			l.Do(func() {
				switch {
				case client.closed:
				case err != nil:
					h.Refused()
				default:
					h.Received([]datagram.Packet{{Data: buf[:n]}})
				}
			})
		}
	}()
	return client, nil
}

type portableClient struct {
	conn   *net.UDPConn
	closed bool
}

func (c *portableClient) Send(data []byte) error {
	_, err := c.conn.Write(data)
	return err
}

func (c *portableClient) Close() { c.closed, _ = true, c.conn.Close() }
