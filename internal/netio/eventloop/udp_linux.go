package eventloop

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/datagram"
)

const datagramBatch = 32

func (e *epoll) receive(fd int) []datagram.Packet {
	if e.reader == nil {
		e.reader = datagram.NewReader(datagramBatch, datagram.MaxSize)
	}
	return e.reader.Receive(fd)
}

type kernelServer struct {
	epoll *epoll
	fd    int
}

func (l *Loop) kernelServeUDP(s *datagram.Socket, received func([]datagram.Packet)) (UDPServer, error) {
	e, hasEpoll := l.poller.(*epoll)
	if !hasEpoll {
		return nil, errors.ErrUnsupported
	}
	fd, err := takeOver(s)
	if err != nil {
		return nil, err
	}
	return kernelServer{e, fd}, e.add(fd, unix.EPOLLIN, watch{notice: func(uint32) { received(e.receive(fd)) }})
}

func (s kernelServer) Send(packets []datagram.Packet) int { return s.epoll.writer.Send(s.fd, packets) }

func (s kernelServer) Close() { s.epoll.remove(s.fd) }

type kernelClient kernelServer

func (l *Loop) kernelDialUDP(to netip.AddrPort, h UDPHandler) (UDPClient, error) {
	e, hasEpoll := l.poller.(*epoll)
	if !hasEpoll {
		return nil, errors.ErrUnsupported
	}
	fd, err := dial(unix.SOCK_DGRAM, to, false)
	if err != nil {
		return nil, err
	}
	err = e.add(fd, unix.EPOLLIN, watch{notice: func(events uint32) {
		if events&unix.EPOLLERR == 0 {
			h.Received(e.receive(fd))
		} else if errno := socketError(fd); errno != 0 && errno != unix.EMSGSIZE { // a send since the poll may have taken it
			h.Refused()
		}
	}})
	if err != nil {
		return nil, err
	}
	return kernelClient{e, fd}, nil
}

func (c kernelClient) Send(data []byte) error {
	if _, errno := transfer(unix.SYS_SENDTO, c.fd, data, 0); errno != 0 {
		return errno
	}
	return nil
}

func (c kernelClient) Close() { c.epoll.remove(c.fd) }
