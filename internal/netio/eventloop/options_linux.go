package eventloop

import (
	"net"

	"golang.org/x/sys/unix"
)

// A peer that has vanished is noticed after these seconds and probes, as in package net.
const keepAliveEvery, keepAliveProbes = 15, 9

func keepAlive(fd int) {
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveEvery)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveEvery)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes)
	setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
}

// KeepAlive has a socket from [Loop.Dial] probe a silent peer, as all others do.
func (s *Socket) KeepAlive() {
	if k, ok := s.link.(*fdLink); ok {
		keepAlive(k.fd)
	}
}

// DelayAcks lets the answer to a connection's first bytes carry their ACK, which saves a packet.
// If more must come first, call [Socket.AckNow]: a client with Nagle's algorithm would wait 40 ms.
// Any goroutine may call it.
func DelayAcks(l *net.TCPListener) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { setOption(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) })
	}
}

// AckNow undoes [DelayAcks].
func (s *Socket) AckNow() {
	if k, ok := s.link.(*fdLink); ok {
		ackNow(k.fd)
	}
}

func ackNow(fd int) { setOption(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }
