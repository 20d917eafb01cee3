//go:build !linux

package eventloop

import (
	"errors"
	"net"
	"net/netip"

	"limpet.dev/limpet/internal/netio/datagram"
)

func newPoller(Options) poller { return nil }

func (l *Loop) kernelLink(net.Conn, *Socket) (link, error) { return nil, nil }

func (l *Loop) kernelListen(*net.TCPListener, func(Accepted), func(error)) (stop func(), err error) {
	return nil, errors.ErrUnsupported
}

func (l *Loop) kernelOpen(int) (*Socket, error) { return nil, errors.ErrUnsupported }

func resetFD(int) {}

// KeepAlive has nothing to do: package net has made every socket.
func (s *Socket) KeepAlive() {}

// DelayAcks does nothing: only Linux lets a program choose.
func DelayAcks(*net.TCPListener) {}

// AckNow undoes [DelayAcks].
func (s *Socket) AckNow() {}

func ackNow(int) {}

// Dial returns [errors.ErrUnsupported]: dial on a goroutine, and use [Loop.Adopt].
func (l *Loop) Dial(netip.AddrPort, bool) (*Socket, error) { return nil, errors.ErrUnsupported }

func (l *Loop) kernelServeUDP(*datagram.Socket, func([]datagram.Packet)) (UDPServer, error) {
	return nil, errors.ErrUnsupported
}

func (l *Loop) kernelDialUDP(netip.AddrPort, UDPHandler) (UDPClient, error) {
	return nil, errors.ErrUnsupported
}

type kernelPipe struct{}

// Splice moves nothing: only Linux can move bytes between sockets without copying them.
func (s *Socket) Splice(*Socket, int64) int { return 0 }

func (s *Socket) spliceBulk(*Socket) int { return 0 }

func (s *Socket) mute(bool) {}

func (s *Socket) flushSpliced() bool { return true }

func (s *Socket) dropSpliced() {}
