package httpgw

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/relay"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const (
	maxRefusing   = 64
	refuseTimeout = 250 * time.Millisecond

	answerHead = "Content-Type: text/plain; charset=utf-8\r\nConnection: close\r\n"
	answerFull = "HTTP/1.1 503 Service Unavailable\r\n" + answerHead +
		"Limpet-Error: too-many-connections\r\nRetry-After: 1\r\nContent-Length: 29\r\n\r\nlimpet: too many connections\n"
	answerNotTLS = "HTTP/1.1 400 Bad Request\r\n" + answerHead +
		"Limpet-Error: bad-request\r\nContent-Length: 31\r\n\r\nlimpet: this port speaks HTTPS\n"
)

// errTaken means that the connection now belongs to Options.Intercept.
var errTaken = errors.New("intercepted")

// admit finds a new connection a slot, and a goroutine for its handshakes.
func (d *Door) admit(l *listener, conn net.Conn) {
	accepted := eventloop.Now()
	slot := d.takeSlot(l, accepted, func(bool) { _ = conn.Close() })
	if slot == nil {
		d.refuse(l, conn)
		return
	}
	if l.tls && !d.weigh(slot, d.limits.handshakeWeight) {
		slot.Leave()
		_ = conn.Close()
		return
	}
	d.tasks.Go(func() {
		defer panics.HTTP.Recover(func() { slot.Leave(); _ = conn.Close() })
		client := relay.Client{Router: &l.site.router, Slot: slot}
		g := greeting{conn: &eventloop.Conn{Conn: conn}, info: &client.Conn}
		_ = conn.SetDeadline(time.Now().Add(d.limits.worker.Head))
		if err := d.greet(l, &g); err != nil {
			if slot.Leave(); !errors.Is(err, errTaken) {
				_ = conn.Close()
			}
			return
		}
		_ = conn.SetDeadline(time.Time{})
		weight := 1
		if g.http2 {
			weight = d.limits.http2Weight
		}
		if l.tls && !d.weigh(slot, weight) {
			slot.Leave()
			_ = conn.Close()
			return
		}
		d.nextWorker().Serve(client, g.conn, g.secure, g.http2, accepted)
	})
}

// takeSlot returns nil if the door is full.
func (d *Door) takeSlot(l *listener, now time.Duration, evict func(force bool)) *connlimit.Slot {
	slot, shed := d.slots.Take(&l.site.clients, now, evict)
	if d.countShed(shed); slot == nil {
		d.refused.WithLabelValues(reasonFull).Inc()
	}
	return slot
}

// weigh reports whether there is room for a connection of that weight.
func (d *Door) weigh(slot *connlimit.Slot, weight int) bool {
	ok, shed := slot.Weigh(weight, eventloop.Now())
	if d.countShed(shed); !ok {
		d.refused.WithLabelValues(reasonFull).Inc()
	}
	return ok
}

func (d *Door) admitHTTP2(slot *connlimit.Slot) bool { return d.weigh(slot, d.limits.http2Weight) }

func (d *Door) countShed(n int) {
	if n > 0 {
		d.refused.WithLabelValues(reasonShed).Add(float64(n))
	}
}

// refuse says that the door is full, where that costs no handshake.
func (d *Door) refuse(l *listener, conn net.Conn) {
	if !l.tls {
		select {
		case d.refusing <- struct{}{}:
			d.tasks.Go(func() {
				answerAndClose(conn, answerFull)
				<-d.refusing
			})
			return
		default: // a new socket takes this much at once; a reset may still overtake it
			_, _ = io.WriteString(conn, answerFull)
		}
	}
	_ = conn.Close()
}

// answerAndClose reads on for a moment, since unread input would reset the answer away.
func answerAndClose(conn net.Conn, answer string) {
	_ = conn.SetDeadline(time.Now().Add(refuseTimeout))
	_, _ = io.WriteString(conn, answer)
	if half, ok := conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
	_ = conn.Close()
}

// A greeting is a connection's way from accept to its first request.
type greeting struct {
	conn   *eventloop.Conn
	info   *message.Conn
	secure *tls.Conn
	http2  bool
}

func (d *Door) greet(l *listener, g *greeting) error {
	raw := g.conn.Conn
	g.info.Peer, g.info.Local = clientaddr.AddrOf(raw.RemoteAddr()), clientaddr.AddrOf(raw.LocalAddr())
	if peer := g.info.Peer.Addr(); l.proxied && d.opts.Trusted.Contains(peer) || l.site.router.Load().ExpectsProxyHeader(peer) {
		header, err := clientaddr.ReadProxy(raw)
		if err != nil {
			return d.badGreeting(reasonProxyHeader, g, err)
		}
		if g.conn.Unread = header.Rest; header.Client.IsValid() {
			g.info.Peer, g.info.Local, g.info.Named = header.Client, header.Local, true
		}
	}
	if !l.tls {
		return nil
	}
	if l.intercept {
		var taken bool
		if g.conn.Unread, taken = d.opts.Intercept(raw, g.conn.Unread, g.info.Peer, g.info.Local); taken {
			return errTaken
		}
	}
	g.secure = tls.Server(g.conn, l.site.tls)
	if err := g.secure.HandshakeContext(context.WithValue(context.Background(), connKey{}, g.info)); err != nil {
		if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
			answerAndClose(raw, answerNotTLS)
		}
		return d.badGreeting(reasonHandshake, g, err)
	}
	g.info.TLS, g.http2 = true, g.secure.ConnectionState().NegotiatedProtocol == "h2"
	return nil
}

// badGreeting counts a failed handshake. A peer that only connects is a health check.
func (d *Door) badGreeting(reason string, g *greeting, err error) error {
	if !errors.Is(err, io.EOF) {
		d.refused.WithLabelValues(reason).Inc()
		d.opts.Log.Debug("connection refused", "reason", reason, "peer", g.info.Peer, "error", err)
	}
	return err
}
