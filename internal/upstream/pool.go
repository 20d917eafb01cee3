// Package upstream is the HTTP door's side of TLS with pods and auth services, and
// keeps those of its connections that net/http speaks on.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	// IdleTimeout is the longest that a connection waits for its next request.
	IdleTimeout = 60 * time.Second
	// MaxResends bounds how often callers send a request again after [ErrUnprocessed].
	MaxResends = 3

	// maxKept bounds the connections for one key. Further ones serve one request.
	maxKept = 256
	maxHead = 64 << 10
	// streamWindow is how far a server may run ahead of a slow client, per stream.
	streamWindow = 256 << 10
)

// ErrUnprocessed marks the failure of a request that the server cannot have acted on.
var ErrUnprocessed = errors.New("the request was not taken")

// A DialError is a failure before any of the request was sent.
type DialError struct{ Err error }

func (e DialError) Error() string { return e.Err.Error() }
func (e DialError) Unwrap() error { return e.Err }

// A Pool keeps connections by a key, which must tell apart all that may not share one.
// It exists because an [http.Transport] sends failed requests again, some of them without
// end; a Pool sends each once. The zero value is ready, and safe for concurrent use.
type Pool[K comparable] struct {
	mu    sync.Mutex
	conns map[K][]*conn
	sweep *time.Timer // runs while there are connections
}

type conn struct {
	*http.ClientConn
	multiplexed bool
	used        bool // since the last sweep
}

// RoundTrip sends the request on a connection that has room, or else on one from dial,
// which does any TLS handshake too. A request with Close set gets a connection to itself.
func (p *Pool[K]) RoundTrip(key K, req *http.Request, protocol snapshot.BackendProtocol, dial func(context.Context) (net.Conn, error)) (*http.Response, error) {
	var sent atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}))
	var c *conn
	if !req.Close {
		c = p.reserve(key)
	}
	if c == nil {
		nc, err := dial(req.Context())
		if err == nil {
			c, err = open(req.Context(), nc, protocol)
		}
		if err != nil {
			return nil, DialError{err}
		}
		c = p.adopt(key, c, req)
	}
	resp, err := c.RoundTrip(req)
	if err != nil && req.Close {
		_ = c.Close()
	}
	// With HTTP/1.1 another goroutine may still be writing the head.
	if err != nil && c.multiplexed && req.Context().Err() == nil && (isRefusal(err) || !sent.Load() && c.Available() == 0) {
		return nil, fmt.Errorf("%w: %w", ErrUnprocessed, err)
	}
	return resp, err
}

// isRefusal reports whether the server has said that it did not process the request.
func isRefusal(err error) bool {
	var reset http2.StreamError
	// net/http has no exported error for a stream that lies past a GOAWAY.
	return errors.As(err, &reset) && reset.Code == http2.ErrCodeRefusedStream || strings.HasSuffix(err.Error(), "graceful shutdown GOAWAY")
}

// open returns a connection with room reserved for one request.
func open(ctx context.Context, nc net.Conn, protocol snapshot.BackendProtocol) (*conn, error) {
	secure, _ := nc.(*tls.Conn)
	multiplexed := protocol == snapshot.H2C || secure != nil && secure.ConnectionState().NegotiatedProtocol == "h2"
	t := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return nc, nil },
		Protocols:   new(http.Protocols), DisableCompression: true, MaxResponseHeaderBytes: maxHead, IdleConnTimeout: IdleTimeout,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
	}
	t.Protocols.SetHTTP1(!multiplexed)
	t.Protocols.SetUnencryptedHTTP2(multiplexed) // any TLS is in nc already
	c, err := t.NewClientConn(ctx, "http", "upstream:80")
	if err == nil {
		err = c.Reserve()
	}
	if err != nil {
		_ = nc.Close()
		return nil, err
	}
	return &conn{c, multiplexed, true}, nil
}

func (p *Pool[K]) reserve(key K) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reserveLocked(key)
}

// reserveLocked takes the oldest that has room, so that spare ones go idle.
func (p *Pool[K]) reserveLocked(key K) *conn {
	for _, c := range p.conns[key] {
		if c.Reserve() == nil {
			c.used = true
			return c
		}
	}
	return nil
}

// adopt returns the connection for req, which has just dialled c. If that is not kept, it sets req.Close.
func (p *Pool[K]) adopt(key K, c *conn, req *http.Request) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if req.Close = req.Close || req.Context().Err() != nil; req.Close {
		return c
	}
	if other := p.reserveLocked(key); other != nil { // a burst of requests dials many, and needs few
		go c.Close()
		return other
	}
	if p.conns == nil {
		p.conns = map[K][]*conn{}
	}
	p.conns[key] = slices.DeleteFunc(p.conns[key], func(c *conn) bool { return c.Err() != nil })
	if req.Close = len(p.conns[key]) == maxKept; !req.Close {
		p.conns[key] = append(p.conns[key], c)
	}
	if p.sweep == nil {
		p.sweep = time.AfterFunc(IdleTimeout/2, p.closeUnused)
	}
	return c
}

func (p *Pool[K]) closeUnused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key := range p.conns {
		p.drop(key, func(c *conn) bool {
			unused := !c.used
			c.used = c.InFlight() > 0
			return unused && !c.used
		})
	}
	if p.sweep != nil {
		p.sweep.Reset(IdleTimeout / 2)
	}
}

// CloseIdle closes the connections that have no request, of the keys that match.
func (p *Pool[K]) CloseIdle(match func(K) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key := range p.conns {
		if match(key) {
			p.drop(key, func(c *conn) bool { return c.InFlight() == 0 })
		}
	}
}

func (p *Pool[K]) drop(key K, unwanted func(*conn) bool) {
	kept := slices.DeleteFunc(p.conns[key], func(c *conn) bool {
		if c.Err() == nil && !unwanted(c) {
			return false
		}
		go c.Close() // TLS writes as it closes
		return true
	})
	if len(kept) > 0 {
		p.conns[key] = kept
	} else if delete(p.conns, key); len(p.conns) == 0 && p.sweep != nil {
		p.sweep.Stop()
		p.sweep = nil
	}
}
