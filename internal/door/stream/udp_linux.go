package stream

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/datagram"
)

const datagramBatch = 32

// A loopCarrier keeps a listening socket and all its flows on one loop.
type loopCarrier struct {
	*loop
	table *flowTable
	fd    int
}

func (e *loops) serveUDP(s *datagram.Socket, t *flowTable) (func(), error) {
	return e.listen(s, func(l *loop, fd int) handler {
		c := &loopCarrier{l, t, fd}
		t.carrier = c
		return c
	})
}

func (c *loopCarrier) ready(uint32) {
	if c.reader == nil {
		c.reader = datagram.NewReader(datagramBatch, datagram.MaxSize)
	}
	c.table.receive(c.reader.Receive(c.fd))
}

func (c *loopCarrier) abort() {
	c.table.endAll()
	c.forget(c.fd)
	closeFD(c.fd)
	c.fd = -1
}

func (c *loopCarrier) open(f *flow, pod netip.AddrPort) (link, error) {
	fd, err := dial(unix.SOCK_DGRAM, pod, false)
	if err != nil {
		return nil, err
	}
	l := &loopLink{c, f, fd}
	if err := c.add(fd, unix.EPOLLIN, l); err != nil {
		closeFD(fd)
		return nil, err
	}
	return l, nil
}

type loopLink struct {
	carrier *loopCarrier
	flow    *flow
	fd      int
}

func (l *loopLink) ready(events uint32) {
	c := l.carrier
	if events&unix.EPOLLERR != 0 {
		// A send since the poll may have taken the error.
		if errno := socketError(l.fd); errno != 0 && errno != unix.EMSGSIZE {
			l.flow.refused()
		}
		return
	}
	packets := c.reader.Receive(l.fd)
	for i := range packets {
		packets[i].Path = l.flow.path
	}
	l.flow.replied(packets, c.writer.Send(c.fd, packets))
}

func (l *loopLink) send(data []byte) error {
	if _, errno := send(l.fd, data, 0); errno != 0 {
		return errno
	}
	return nil
}

func (l *loopLink) abort() { l.flow.end() }

func (l *loopLink) close() {
	l.carrier.forget(l.fd)
	closeFD(l.fd)
}
