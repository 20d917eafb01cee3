// Package datagram is a UDP server socket whose replies leave from the address
// that the client used. On Linux it moves many datagrams in one system call.
package datagram

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"limpet.dev/limpet/internal/netio/clientaddr"
)

// MaxSize is the most that a datagram holds.
const MaxSize = 1 << 16

// socketBuffer absorbs bursts. The kernel lowers it to its own limit.
const socketBuffer = 4 << 20

// A Path is the way that a datagram came, and that its replies go.
type Path struct {
	Peer netip.AddrPort
	// Local is invalid if the socket is bound to one address.
	Local netip.Addr
	scope uint32
}

// A Packet is a datagram and its path.
type Packet struct {
	Path
	Data []byte
}

// A Socket is read with a [Reader] and written with a [Writer].
type Socket struct {
	conn *net.UDPConn
	raw  syscall.RawConn
}

// Addr returns the address that the socket is bound to.
func (s *Socket) Addr() netip.AddrPort { return clientaddr.AddrOf(s.conn.LocalAddr()) }

// SyscallConn returns the socket's descriptor.
func (s *Socket) SyscallConn() (syscall.RawConn, error) { return s.raw, nil }

// Close closes the socket, and ends reads with [net.ErrClosed].
func (s *Socket) Close() error { return s.conn.Close() }

// Listen binds addr; an invalid or unspecified address means all of them. That
// takes one socket on Linux, and elsewhere one for each address that the
// machine has now.
func Listen(addr netip.AddrPort) ([]*Socket, error) {
	if ip := addr.Addr(); !ip.IsValid() || ip.IsUnspecified() {
		return listenAll(addr.Port())
	}
	s, err := listen(addr)
	if err != nil {
		return nil, err
	}
	return []*Socket{s}, nil
}

func listen(addr netip.AddrPort) (*Socket, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(socketBuffer)
	_ = conn.SetWriteBuffer(socketBuffer)
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Socket{conn, raw}, nil
}

// listenEach binds the port on each of the machine's addresses.
func listenEach(port uint16) ([]*Socket, error) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var sockets []*Socket
	seen := map[netip.Addr]bool{}
	for _, a := range addrs {
		prefix, err := netip.ParsePrefix(a.String())
		ip := prefix.Addr()
		if err != nil || ip.IsLinkLocalUnicast() || seen[ip] {
			continue
		}
		seen[ip] = true
		s, err := listen(netip.AddrPortFrom(ip, port))
		if err == nil {
			sockets, port = append(sockets, s), s.Addr().Port()
			continue
		}
		// An address that takes no port at all is down or still tentative.
		if probe, probeErr := listen(netip.AddrPortFrom(ip, 0)); probeErr == nil {
			for _, s := range append(sockets, probe) {
				_ = s.Close()
			}
			return nil, err
		}
	}
	if len(sockets) == 0 {
		return nil, errors.New("this machine has no address to listen on")
	}
	return sockets, nil
}
