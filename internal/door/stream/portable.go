package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/datagram"
)

// portable is the engine that needs only package net: a goroutine reads each socket.
type portable struct{ *Door }

func (portable) close() {}

func (e portable) serveTCP(l *net.TCPListener, p *port) (func(), error) {
	e.work.Go(func() {
		for {
			conn, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				p.route.Load().fail(overloaded, err)
				time.Sleep(acceptPause)
			} else if c := e.admit(p.route.Load(), clientaddr.AddrOf(conn.RemoteAddr())); c != nil {
				e.work.Go(func() { c.serve(conn) })
			} else {
				reset(conn)
			}
		}
	})
	return func() { _ = l.Close() }, nil
}

func (e portable) relay(c *call, client net.Conn, pod *net.TCPConn) {
	defer c.end()
	cut := func() { reset(client); reset(pod) }
	defer panics.Stream.Recover(cut)
	c.bind(cut)
	defer context.AfterFunc(e.ctx, cut)()
	var up sync.WaitGroup
	up.Go(func() {
		defer panics.Stream.Recover(cut)
		if _, err := pod.Write(c.preamble()); err != nil || copyAndClose(pod, client, c.received) != nil {
			cut()
		}
	})
	if copyAndClose(client, pod, c.sent) != nil {
		cut()
	}
	up.Wait()
	_, _ = client.Close(), pod.Close()
}

// copyAndClose passes on src's bytes and then its half-close.
func copyAndClose(dst, src net.Conn, bytes prometheus.Counter) error {
	if _, err := io.Copy(countingWriter{dst, bytes}, src); err != nil {
		return err
	}
	if half, ok := dst.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // if dst has gone, its reader finds out
		return nil
	}
	return dst.Close()
}

type countingWriter struct {
	io.Writer
	bytes prometheus.Counter
}

func (w countingWriter) Write(b []byte) (int, error) {
	w.bytes.Add(float64(len(b)))
	return w.Writer.Write(b)
}

// A lockedCarrier takes turns at a flow table by a mutex.
type lockedCarrier struct {
	*Door
	socket *datagram.Socket
	mu     sync.Mutex
}

func (e portable) serveUDP(s *datagram.Socket, t *flowTable) (func(), error) {
	c := &lockedCarrier{Door: e.Door, socket: s}
	t.carrier = c
	var reading sync.WaitGroup
	reading.Go(func() {
		defer c.do(t.endAll)
		for reader := datagram.NewReader(1, datagram.MaxSize); ; {
			packets, err := reader.Read(s)
			if err != nil {
				return
			}
			c.do(func() { t.receive(packets) })
		}
	})
	return func() { _ = s.Close(); reading.Wait() }, nil
}

func (c *lockedCarrier) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	panics.Stream.Catch(f)
}

func (c *lockedCarrier) post(f func()) { go c.do(f) }

func (c *lockedCarrier) open(f *flow, pod netip.AddrPort) (link, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(pod))
	if err != nil {
		return nil, err
	}
	c.work.Go(func() {
		buf, writer := make([]byte, datagram.MaxSize), new(datagram.Writer)
		for {
			n, err := conn.Read(buf)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				c.do(f.refused)
				continue
			}
			reply := []datagram.Packet{{Path: f.path, Data: buf[:n]}}
			c.do(func() {
				defer panics.Stream.Recover(f.end)
				f.replied(reply, writer.Write(c.socket, reply...))
			})
		}
	})
	return connLink{conn}, nil
}

type connLink struct{ conn *net.UDPConn }

func (l connLink) send(data []byte) error {
	_, err := l.conn.Write(data)
	return err
}

func (l connLink) close() { _ = l.conn.Close() }
