package eventloop

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A Conn is a connection on its way to a loop. Until [Loop.Adopt] it blocks like
// any other, so a goroutine can do a TLS handshake over it.
type Conn struct {
	net.Conn
	// Unread is input that was read ahead, and is read again first.
	Unread []byte
	socket *Socket
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.Unread) > 0 {
		n := copy(p, c.Unread)
		if c.Unread = c.Unread[n:]; len(c.Unread) == 0 {
			c.Unread = nil
		}
		return n, nil
	}
	switch s := c.socket; {
	case s == nil:
		return c.Conn.Read(p)
	case s.readable:
		return s.link.read(p)
	}
	return 0, ErrAgain
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.socket == nil {
		return c.Conn.Write(p)
	}
	c.socket.send(p)
	return len(p), nil
}

// SetWriteDeadline does nothing on a loop, where writes do not wait.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if c.socket != nil {
		return nil
	}
	return c.Conn.SetWriteDeadline(t)
}

// Adopt moves c to the loop. If secure is set, it is a finished TLS session over
// c. The caller sets a handler before the turn ends. On failure c is closed.
func (l *Loop) Adopt(c *Conn, secure *tls.Conn) (*Socket, error) {
	s := &Socket{loop: l, tls: secure, readable: true, writable: true}
	var err error
	if s.link, err = l.kernelLink(c.Conn, s); err != nil {
		_ = c.Close()
		return nil, err
	}
	if s.link == nil {
		s.link = newConnLink(c.Conn, s)
		l.sockets[s] = struct{}{}
	}
	if secure != nil {
		c.socket = s
	} else {
		s.kept.Add(l, c.Unread)
		s.in = s.kept.Bytes()
	}
	return s, nil
}

// A connLink serves any net.Conn, with a goroutine for each direction.
type connLink struct {
	conn    net.Conn
	socket  *Socket
	in, out *Pipe
	sent    chan struct{}
	unsent  atomic.Int64
	awaited atomic.Bool // the loop waits for unsent to be zero
}

func newConnLink(conn net.Conn, s *Socket) *connLink {
	k := &connLink{conn: conn, socket: s, sent: make(chan struct{})}
	k.in = NewPipe(s.loop, func() {
		s.readable, s.hungUp = true, k.in.Err() != nil
		s.Notify()
	})
	k.out = NewPipe(s.loop, s.roomMade)
	go func() { k.in.End(k.in.Gather(conn)) }()
	go k.send()
	return k
}

func (k *connLink) send() {
	defer close(k.sent)
	for {
		data, err := k.out.Take()
		if half, ok := k.conn.(interface{ CloseWrite() error }); ok && errors.Is(err, io.EOF) {
			_ = half.CloseWrite()
		}
		if err != nil {
			return
		}
		if _, err := k.conn.Write(data); err != nil {
			k.out.End(err)
			k.socket.loop.Post(func() { k.socket.fail(err) })
			return
		}
		if k.unsent.Add(-int64(len(data))) == 0 && k.awaited.Swap(false) {
			k.socket.loop.Post(k.socket.Notify)
		}
	}
}

func (k *connLink) read(p []byte) (int, error) {
	n, err := k.in.TryRead(p)
	k.socket.readable = !IsAgain(err)
	return n, err
}

func (k *connLink) write(p []byte) (int, error) {
	if k.out.Full() {
		return 0, ErrAgain
	}
	k.unsent.Add(int64(len(p)))
	k.out.Put(p)
	return len(p), nil
}

func (*connLink) undelivered() int64 { return 0 }

func (*connLink) sinceDelivery() (time.Duration, bool) { return 0, false }

func (k *connLink) busy() bool {
	k.awaited.Store(true)
	return k.unsent.Load() > 0
}

func (k *connLink) local() netip.AddrPort { return clientaddr.AddrOf(k.conn.LocalAddr()) }

func (k *connLink) closeWrite() { k.out.End(nil) }

// close lets the output drain, as the kernel does with what it has accepted.
func (k *connLink) close(reset bool) {
	k.in.End(net.ErrClosed)
	patience := lingerTimeout
	if reset {
		resetOnClose(k.conn)
		k.out.End(net.ErrClosed)
		patience = resetTimeout
	}
	k.out.End(nil)
	_ = k.conn.SetWriteDeadline(time.Now().Add(patience))
	go func() {
		<-k.sent
		_ = k.conn.Close()
	}()
}

func resetOnClose(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
}
