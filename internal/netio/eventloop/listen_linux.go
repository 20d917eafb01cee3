package eventloop

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// acceptBatch lets open connections have their turn during a flood of new ones.
const acceptBatch = 32

func (l *Loop) kernelListen(listener *net.TCPListener, accepted func(Accepted), failed func(error)) (stop func(), err error) {
	e, hasEpoll := l.poller.(*epoll)
	if !hasEpoll {
		return nil, errors.ErrUnsupported
	}
	fd, err := takeOver(listener)
	if err != nil {
		return nil, err
	}
	// Accepted sockets inherit these.
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	keepAlive(fd)

	pause := new(Timer)
	pause.Init(l, func() { e.modify(fd, unix.EPOLLIN) })
	stop = func() { pause.Stop(); e.remove(fd) }
	return stop, e.add(fd, unix.EPOLLIN, watch{notice: func(uint32) {
		for range min(backlog(fd), acceptBatch) {
			switch client, peer, errno := accept(fd); errno {
			case 0:
				accepted(Accepted{Peer: peer, fd: client})
			case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
				e.modify(fd, 0)
				pause.Set(l.now + acceptPause)
				failed(os.NewSyscallError("accept", errno))
				return
			default:
				return
			}
		}
	}})
}

func (l *Loop) kernelOpen(fd int) (*Socket, error) {
	e, hasEpoll := l.poller.(*epoll)
	if !hasEpoll { // the process ran out of descriptors as its loops started
		resetFD(fd)
		return nil, errors.ErrUnsupported
	}
	e.pacer.Accepted()
	return e.open(&Socket{loop: l, readable: true, writable: true}, &fdLink{fd: fd})
}
