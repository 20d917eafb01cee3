package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

const (
	// idleTimeout is the time that a client has to send a query, or to take a response.
	idleTimeout = 10 * time.Second
	// maxPipelined bounds the queries of one connection that wait at once.
	maxPipelined = 16
	acceptPause  = 50 * time.Millisecond
)

func (d *Door) serveTCP() {
	for {
		conn, err := d.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors
			d.metrics.overloaded.Inc()
			time.Sleep(acceptPause)
			continue
		}
		e, evicted := d.conns.Add(conn, netip.Addr{}) // as one client: a resolver speaks for many
		if evicted != nil {
			d.metrics.overloaded.Inc()
		}
		d.work.Go(func() {
			defer e.Remove()
			d.serveConn(conn, e)
		})
	}
}

// serveConn answers in any order, so a query that waits holds up no other.
func (d *Door) serveConn(conn net.Conn, e *connlimit.Entry) {
	defer conn.Close()
	defer context.AfterFunc(d.ctx, func() { _ = conn.Close() })()
	from, pipeline := clientaddr.AddrOf(conn.RemoteAddr()).Addr(), make(chan struct{}, maxPipelined)
	send := func(reply []byte) {
		defer func() { <-pipeline }()
		_ = conn.SetWriteDeadline(time.Now().Add(idleTimeout))
		framed := append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)
		if _, err := conn.Write(framed); err != nil {
			d.metrics.unsent.Inc()
			_ = conn.Close()
		}
	}
	for {
		// Before the read: a query may hold a slot upstream, and must not wait here with it.
		pipeline <- struct{}{}
		x := d.readQuery(conn, from)
		if x == nil {
			break
		}
		if e.Used(); x.rest == nil {
			send(d.pack(x, nil))
		} else {
			d.later(x, send)
		}
	}
	for range maxPipelined - 1 { // a client that has closed its half still gets its answers
		pipeline <- struct{}{}
	}
}

// readQuery returns nil when the connection has no more.
func (d *Door) readQuery(conn net.Conn, from netip.Addr) *exchange {
	_ = conn.SetReadDeadline(time.Now().Add(idleTimeout))
	var prefix [2]byte
	if _, err := io.ReadFull(conn, prefix[:]); err != nil {
		return nil
	}
	if size := binary.BigEndian.Uint16(prefix[:]); size <= maxQuery {
		packet := make([]byte, size)
		if _, err := io.ReadFull(conn, packet); err == nil {
			if x := new(exchange); d.begin(x, packet, from, true) {
				return x
			}
			return nil
		}
	}
	d.metrics.malformed.Inc()
	return nil
}
