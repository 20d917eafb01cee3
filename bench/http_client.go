//go:build linux

package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"limpet.dev/limpet/bench/rig"
)

// An httpConn is an HTTP/1.1 client for the pods' one-line answers. net/http would take
// several times a proxy's CPU, and wrk can neither keep connections from one trial to the
// next nor say whether a handshake was resumed.
type httpConn struct {
	net.Conn
	reader *bufio.Reader
}

func newHTTPConn() *httpConn { return &httpConn{reader: bufio.NewReader(nil)} }

// dial connects as a client. With TLS, it fails unless the terms are the same as for every proxy.
func (c *httpConn) dial(f *httpFront, client int, config *tls.Config) (resumed bool, err error) {
	if c.Conn, err = dialAs(client, "tcp", f.addr); err != nil {
		return false, err
	}
	if f.tls {
		secure := tls.Client(c.Conn, config)
		err := secure.Handshake()
		state := secure.ConnectionState()
		if err == nil && (state.CipherSuite != tls.TLS_AES_128_GCM_SHA256 || state.CurveID != tls.X25519) {
			err = fmt.Errorf("the proxy chose %s and %v", tls.CipherSuiteName(state.CipherSuite), state.CurveID)
		}
		if err != nil {
			return false, errors.Join(err, c.Close())
		}
		c.Conn, resumed = secure, state.DidResume
	}
	c.reader.Reset(c.Conn)
	return resumed, nil
}

// ask returns the name of the pod that answered, which is valid until the next read.
func (c *httpConn) ask(request []byte) (pod []byte, err error) {
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	line, err := c.reader.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return nil, fmt.Errorf("a request reached the wrong pod or was refused: %q", line)
	}
	for err == nil && len(line) > len("\r\n") {
		line, err = c.reader.ReadSlice('\n')
	}
	if err == nil {
		line, err = c.reader.ReadSlice('\n')
	}
	if err == nil && !bytes.HasPrefix(line, []byte("pod-")) {
		err = fmt.Errorf("the body %q is no pod's name", line)
	}
	return bytes.TrimSpace(line), err
}

// keep returns a connection that stays open until b ends.
func (f *httpFront) keep(b *rig.B, client int) *httpConn {
	c := newHTTPConn()
	_, err := c.dial(f, client, f.clientTLS())
	b.Check(err)
	b.Cleanup(func() { _ = c.Close() })
	return c
}

// requests returns each session's request, with more lines in its head. Any pod but the session's refuses it.
func (f *httpFront) requests(lines string) (all [][]byte) {
	for _, s := range f.sessions {
		all = append(all, []byte(strings.Replace(s.request("/"), "\r\n", "\r\n"+lines, 1)))
	}
	return all
}

// keptConnections opens its connections before the first trial, so no request waits for
// a handshake or to be accepted.
func keptConnections(connections int) httpLoad {
	return func(b *rig.B, f *httpFront) rig.Trial {
		requests := f.requests("")
		return closedLoop(b, f.Proxy, connections, func(session int) step {
			c := f.keep(b, session)
			return func() error {
				session = (session + connections) % len(requests)
				_, err := c.ask(requests[session])
				return err
			}
		})
	}
}

// afterOneUse lets each session make its second request first, which Limpet writes to its store.
func afterOneUse(load httpLoad) httpLoad {
	return func(b *rig.B, f *httpFront) rig.Trial {
		b.Scope(func(b *rig.B) {
			trial := keptConnections(loadWorkers)(b, f)
			for done, d := 0.0, 200*time.Millisecond; done < 1.1*float64(len(f.sessions)); {
				done += trial(d).Rate * d.Seconds()
			}
		})
		return load(b, f)
	}
}

// A ticketHolder keeps the last session ticket. A client that will not resume has one too,
// since Go's server sends tickets only to clients that could use them.
type ticketHolder struct {
	ticket *tls.ClientSessionState
	resume bool
}

func (h *ticketHolder) Put(_ string, ticket *tls.ClientSessionState) { h.ticket = ticket }

func (h *ticketHolder) Get(string) (*tls.ClientSessionState, bool) {
	return h.ticket, h.resume && h.ticket != nil
}

// newConnections connects for each request, and waits for the proxy to close.
func newConnections(resume bool) httpLoad {
	return func(b *rig.B, f *httpFront) rig.Trial {
		requests := f.requests("Connection: close\r\n")
		return closedLoop(b, f.Proxy, loadWorkers, func(session int) step {
			c, config := newHTTPConn(), f.clientTLS()
			config.ClientSessionCache = &ticketHolder{resume: resume}
			visit := func(wantResumed bool) error {
				session = (session + loadWorkers) % len(requests)
				resumed, err := c.dial(f, session, config)
				if err != nil {
					return err
				}
				defer c.Close()
				if resumed != wantResumed {
					return fmt.Errorf("a handshake was resumed: %v, want %v", resumed, wantResumed)
				}
				if _, err := c.ask(requests[session]); err != nil {
					return err
				}
				if _, err := c.reader.ReadByte(); err == nil {
					return errors.New("more came after the response")
				}
				return nil
			}
			b.Check(visit(false)) // for the first ticket
			return func() error { return visit(resume) }
		})
	}
}
