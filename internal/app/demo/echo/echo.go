// Package echo is a stand-in pod for the demo and the tests: a real server that
// answers with its own name.
package echo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// Header carries the pod's name in every HTTP response, as the body does.
const Header = "X-Pod"

// Handler answers with name. A WebSocket gets name in answer to each message. The
// query parameters set-header and set-cookie come back as the header X-Session
// and the cookie sid, as from an application that hands out sessions.
func Handler(name string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(Header, name)
		if r.Header.Get("Upgrade") != "" {
			serveWebSocket(w, r, name)
			return
		}
		query := r.URL.Query()
		if v := query.Get("set-header"); v != "" {
			w.Header().Set("X-Session", v)
		}
		if v := query.Get("set-cookie"); v != "" {
			http.SetCookie(w, &http.Cookie{Name: "sid", Value: v, Path: "/", HttpOnly: true})
		}
		w.Header().Set("X-Request-Uri", r.RequestURI)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprintln(w, name)
	})
}

func serveWebSocket(w http.ResponseWriter, r *http.Request, name string) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	for err == nil {
		if _, _, err = conn.Read(r.Context()); err == nil {
			err = conn.Write(r.Context(), websocket.MessageText, []byte(name))
		}
	}
}

// A Pod serves [Handler] over HTTP/1.1 and h2c, and answers UDP datagrams with its name.
type Pod struct {
	Name string
	// TCP and UDP are where the pod listens, in the order of the ports given.
	TCP, UDP []netip.AddrPort

	server  *http.Server
	sockets []io.Closer
	cancel  context.CancelFunc
	done    sync.WaitGroup
}

// Start listens on each port of addr, for TCP and UDP. Port zero takes a free one.
func Start(name string, addr netip.Addr, ports ...uint16) (*Pod, error) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &Pod{Name: name, cancel: cancel, server: &http.Server{
		Handler:           Handler(name),
		ReadHeaderTimeout: time.Minute,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		Protocols:         new(http.Protocols),
	}}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	for _, port := range ports {
		if err := p.listen(netip.AddrPortFrom(addr, port)); err != nil {
			p.Close()
			return nil, fmt.Errorf("starting pod %s: %w", name, err)
		}
	}
	return p, nil
}

func (p *Pod) listen(addr netip.AddrPort) error {
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return err
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return errors.Join(err, tcp.Close())
	}
	p.sockets = append(p.sockets, tcp, udp)
	p.TCP = append(p.TCP, netip.MustParseAddrPort(tcp.Addr().String()))
	p.UDP = append(p.UDP, netip.MustParseAddrPort(udp.LocalAddr().String()))
	p.done.Go(func() { _ = p.server.Serve(tcp) })
	p.done.Go(func() {
		buf := make([]byte, 2048)
		for {
			_, from, err := udp.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			_, _ = udp.WriteToUDPAddrPort([]byte(p.Name), from)
		}
	})
	return nil
}

// Close ends the pod and its connections at once, as a crash does.
func (p *Pod) Close() {
	p.cancel()
	_ = p.server.Close()
	for _, s := range p.sockets {
		_ = s.Close()
	}
	p.done.Wait()
}
