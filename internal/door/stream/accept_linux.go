package stream

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/upstream/connect"
)

const (
	// acceptBatch lets open connections have their turn during a flood of new ones.
	acceptBatch = 32
	// earlySize is how much of a client's first bytes is read before its pod is dialled.
	earlySize = 2048
	// A client that has vanished is noticed after these seconds and probes, as in package net.
	keepAliveEvery  = 15
	keepAliveProbes = 9
)

type acceptor struct {
	engine *loops
	loop   *loop
	port   *port
	fd     int
}

func (e *loops) serveTCP(listener *net.TCPListener, p *port) (func(), error) {
	return e.listen(listener, func(l *loop, fd int) handler {
		// Accepted sockets inherit these.
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveEvery)
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveEvery)
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes)
		return &acceptor{e, l, p, fd}
	})
}

func (a *acceptor) ready(uint32) {
	for range min(backlog(a.fd), acceptBatch) {
		fd, client, errno := accept(a.fd)
		switch errno {
		case 0:
		case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
			a.rest(errno)
			return
		default:
			return
		}
		var c *call
		panics.Stream.Catch(func() { c = a.engine.door.admit(a.port.route.Load(), client) })
		if c == nil {
			resetFD(fd)
		} else if l := a.engine.next(); l == a.loop {
			l.begin(c, fd)
		} else {
			l.post(func() { l.begin(c, fd) })
		}
	}
}

func (a *acceptor) rest(err error) {
	a.port.route.Load().fail(overloaded, os.NewSyscallError("accept", err))
	a.loop.listenFor(a.fd, 0)
	time.AfterFunc(acceptPause, func() {
		a.loop.post(func() {
			if a.fd >= 0 {
				a.loop.listenFor(a.fd, unix.EPOLLIN)
			}
		})
	})
}

func (a *acceptor) abort() {
	a.loop.forget(a.fd)
	closeFD(a.fd)
	a.fd = -1
}

// begin dials the client's pod, if that takes no waiting and no PROXY header.
func (l *loop) begin(c *call, client int) {
	t := newTunnel(l, c, client, -1)
	defer panics.Stream.Recover(t.abort)
	if c.door.proxies(c.client.Addr()) || c.door.ctx.Err() != nil {
		t.handOver()
		return
	}
	var err error
	c.request = c.Policy.ForClient(c.client.Addr())
	if c.choice, err = c.pool.TryPick(c.request); errors.Is(err, affinity.ErrWouldBlock) {
		t.handOver()
		return
	} else if err != nil {
		c.failPick(err)
		t.abort()
		return
	}
	addr, ok := c.choice.Member.Pod().Addr(c.Port)
	if !ok {
		c.dialErr = connect.ErrNoPort
		t.handOver()
		return
	}
	n, errno := receive(client, l.buf[:earlySize], 0)
	if errno != 0 && errno != unix.EAGAIN {
		t.close(closeFD)
		return
	}
	c.early = append([]byte(nil), l.buf[:n]...)
	t.pod.fd, err = dial(unix.SOCK_STREAM, addr, n > 0 || c.proxyVersion != 0)
	if t.addr, t.pod.nagle = addr, true; err == nil {
		err = l.add(t.pod.fd, streamEvents, &t.pod)
	}
	if err != nil {
		t.dialFailed(err)
		return
	}
	l.dialing[t] = time.Now().Add(dialTimeout)
	l.timeDials()
}

// handOver gives a call to a goroutine, which may wait. It comes back through relay.
func (t *tunnel) handOver() {
	c, client := t.call, t.client.fd
	t.closed = true
	c.door.work.Go(func() {
		defer panics.Stream.Recover(c.end)
		conn, err := asConn(client)
		if err != nil {
			c.fail(overloaded, err)
			c.end()
			return
		}
		c.serve(conn)
	})
}

// timeDials keeps one timer for all the dials of a loop.
func (l *loop) timeDials() {
	const every = 250 * time.Millisecond
	if l.timing || len(l.dialing) == 0 {
		return
	}
	l.timing = true
	time.AfterFunc(every, func() { l.post(l.expireDials) })
}

func (l *loop) expireDials() {
	now := time.Now()
	for t, deadline := range l.dialing {
		if now.After(deadline) || t.choice.Member.Context().Err() != nil {
			t.dialFailed(os.ErrDeadlineExceeded)
		}
	}
	l.timing = false
	l.timeDials()
}

// dialed is told the first events of a pod's socket, and reports whether it is connected.
func (t *tunnel) dialed(events uint32) bool {
	if events&unix.EPOLLERR != 0 {
		// A reset comes from a pod that did accept, and may have sent something.
		if errno := socketError(t.pod.fd); errno != unix.ECONNRESET && errno != unix.EPIPE {
			t.dialFailed(errno)
			return false
		}
	}
	delete(t.loop.dialing, t)
	t.choice.Member.Reached()
	if t.proxyVersion != 0 {
		t.local = localAddr(t.client.fd)
	}
	t.start()
	return !t.closed
}

func (t *tunnel) dialFailed(err error) {
	delete(t.loop.dialing, t)
	t.loop.forget(t.pod.fd)
	closeFD(t.pod.fd)
	t.dialErr = &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(t.addr), Err: err}
	t.handOver()
}
