package httpgw

import (
	"crypto/tls"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/resume"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// CodeListenFailed is a listener of the snapshot whose socket cannot be opened.
const CodeListenFailed finding.Code = "listen-failed"

// A site is the hosts behind some listeners, and the clients that came through those.
type site struct {
	router  atomic.Pointer[rules.Router]
	tls     *tls.Config
	clients connlimit.Group
}

func newSite(r *rules.Rules, hosts *snapshot.Site) *site {
	s := &site{}
	s.router.Store(r.Compile(hosts))
	tickets := resume.New(r.Keys(), func(name string) []*tls.Certificate { return s.router.Load().Certificates(name) })
	s.tls = &tls.Config{
		MinVersion:  tls.VersionTLS12,
		NextProtos:  []string{"h2", "http/1.1"},
		WrapSession: tickets.Wrap, UnwrapSession: tickets.Unwrap,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.router.Load().Certificate(hello)
		},
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			conn := hello.Context().Value(connKey{}).(*message.Conn)
			conn.ServerName = strings.ToLower(strings.TrimSuffix(hello.ServerName, "."))
			return s.router.Load().AskForCertificate(s.tls, conn), nil
		},
	}
	return s
}

// connKey finds the [message.Conn] in a handshake's context.
type connKey struct{}

type listener struct {
	net.Listener
	site                    *site
	tls, proxied, intercept bool
	stop                    func() // closes the socket; call it once
}

func (l *listener) close() {
	l.site.clients.Close()
	l.stop()
}

// applyListeners leaves the routers of open listeners alone unless changed.
func (d *Door) applyListeners(wanted []snapshot.Listener, changed bool) (findings []finding.Finding) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closing {
		return nil
	}
	secure := map[netip.AddrPort]bool{}
	for _, w := range wanted {
		secure[w.Addr] = w.TLS
	}
	for addr, l := range d.extra {
		if tls, ok := secure[addr]; !ok || tls != l.tls {
			l.close()
			delete(d.extra, addr)
			d.slots.Dismiss(false, eventloop.Now())
		}
	}
	for i := range wanted {
		w := &wanted[i]
		if l := d.extra[w.Addr]; l != nil {
			if changed {
				l.site.router.Store(l.site.router.Load().Next(&w.Site))
			}
		} else if err := d.open(w); err != nil {
			findings = append(findings, finding.Finding{
				Code: CodeListenFailed, Severity: finding.Error, Place: finding.Place{Object: w.Owner},
				Cause: err.Error(), Fix: "give the listener a free port, or free this one",
			})
		}
	}
	return findings
}

func (d *Door) open(w *snapshot.Listener) error {
	addr := w.Addr.String()
	if !w.Addr.Addr().IsValid() {
		addr = ":" + strconv.Itoa(int(w.Addr.Port()))
	}
	socket, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	l := &listener{Listener: socket, site: newSite(d.opts.Rules, &w.Site), tls: w.TLS, proxied: d.opts.ProxyHTTP}
	if w.TLS {
		l.proxied = d.opts.ProxyHTTPS
	}
	d.extra[w.Addr] = l
	d.opts.Log.Info("listening", "door", "gateway", "addr", socket.Addr().String(), "tls", w.TLS)
	wait := d.start(l)
	d.tasks.Go(func() {
		if err := wait(); err != nil {
			d.opts.Log.Error("listener failed", "addr", addr, "error", err)
		}
	})
	return nil
}
