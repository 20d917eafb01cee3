//go:build !linux

package datagram

import (
	"errors"
	"net"
	"net/netip"
)

func listenAll(port uint16) ([]*Socket, error) { return listenEach(port) }

// A Reader holds the buffers of one reading goroutine.
type Reader struct {
	buf    []byte
	packet [1]Packet
}

// NewReader returns a reader of one datagram at a time, cut to size bytes.
func NewReader(_, size int) *Reader { return &Reader{buf: make([]byte, size)} }

// Read waits for a datagram, which is valid until the next call. It fails only
// when the socket is closed.
func (r *Reader) Read(s *Socket) ([]Packet, error) {
	for {
		n, from, err := s.conn.ReadFromUDPAddrPort(r.buf)
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		}
		if err == nil { // Windows reports long datagrams and earlier replies' fates here
			r.packet[0] = Packet{Path{Peer: netip.AddrPortFrom(from.Addr().Unmap(), from.Port())}, r.buf[:n]}
			return r.packet[:], nil
		}
	}
}

// A Writer holds the buffers of one writing goroutine. The zero value is ready.
type Writer struct{}

// Write sends packets, and returns how many it had to drop.
func (*Writer) Write(s *Socket, packets ...Packet) (dropped int) {
	for _, p := range packets {
		if _, err := s.conn.WriteToUDPAddrPort(p.Data, p.Peer); err != nil {
			dropped++
		}
	}
	return dropped
}
